// Package billingtest gives a test a ledger on real stores, with a clock and a watermark that the test moves.
package billingtest

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/billing"
	"quotaledger/billing/books"
	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/event"
	"quotaledger/ledger/kafka"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/ledgertest"
	"quotaledger/test/storetest"
)

// Ledger is one test's stores and policy history.
type Ledger struct {
	t       testing.TB
	Store   *clickhouse.Store
	Books   *books.Books
	Log     *kafka.Log
	History *policy.History
	// Config is what NewBiller passes on.
	Config billing.Config

	now    atomic.Int64
	biller *billing.Biller
	// recent is set while some row has been recorded since the last Age.
	recent atomic.Bool
	// records counts the tenant records stored.
	records int64
}

// New returns an empty ledger whose first release takes effect at the given time.
func New(t testing.TB, effective, document string) *Ledger {
	t.Helper()
	store := ledgertest.Store(t)
	broker := storetest.Kafka(t)
	log, err := kafka.Open(t.Context(), kafka.Config{Brokers: broker.Brokers, Prefix: broker.Prefix, Partitions: 2})
	Must(t, err)
	t.Cleanup(log.Close)
	l := &Ledger{t: t, Store: store, Books: books.New(store), Log: log, History: policy.NewHistory(policy.PrivateKey{})}
	l.Config = billing.Config{
		Store: store, Kafka: log.Config(), History: l.History, CatchUp: func(context.Context) error { return nil },
		Now: l.Now, Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
	l.Release(effective, document)
	l.SetClock(effective)
	return l
}

// Must ends the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// At reads a date, a date with hours and minutes, or RFC 3339. The first two are in UTC.
func At(text string) policy.Instant {
	for _, layout := range []string{time.DateOnly, "2006-01-02 15:04", time.RFC3339Nano} {
		if at, err := time.Parse(layout, text); err == nil {
			return policy.InstantOf(at)
		}
	}
	panic("not a time: " + text)
}

// Release adds the next release.
func (l *Ledger) Release(effective, document string) {
	l.t.Helper()
	parsed, err := policy.Parse("policy.yaml", []byte(document))
	Must(l.t, err)
	release := policy.Release{Version: 1, Effective: At(effective), Policy: parsed}
	if latest := l.History.Latest(); latest != nil {
		release.Version = latest.Version + 1
	}
	Must(l.t, l.History.AddRelease(release))
	Must(l.t, tables.Of(l.Store).InsertMoneyMeters(l.t.Context(), release))
}

// Now is the ledger's clock.
func (l *Ledger) Now() time.Time { return policy.Instant(l.now.Load()).Time() }

// SetClock moves the clock alone.
func (l *Ledger) SetClock(to string) { l.now.Store(int64(At(to))) }

// Advance moves the clock and the watermark.
func (l *Ledger) Advance(to string) {
	l.t.Helper()
	l.SetClock(to)
	Must(l.t, l.Store.RaiseWatermark(l.t.Context(), "default", At(to)))
}

// NewBiller returns a biller that knows nothing of any other.
func (l *Ledger) NewBiller() *billing.Biller {
	l.t.Helper()
	biller, err := billing.New(l.Config)
	Must(l.t, err)
	return biller
}

// Close advances, and has one long-lived biller close what is due.
//
// A biller reads the rows of ClickHouse's last few seconds again in its next pass. Close ages the
// rows afterwards, so that what the next pass reads does not depend on how soon it comes.
func (l *Ledger) Close(at string) billing.Emitted {
	l.t.Helper()
	l.Advance(at)
	if l.biller == nil {
		l.biller = l.NewBiller()
	}
	emitted, err := l.biller.Close(l.t.Context())
	Must(l.t, err)
	if l.recent.Load() {
		l.Age()
	}
	return emitted
}

// Age makes everything recorded so far look old to a biller, as if time had passed.
func (l *Ledger) Age() {
	l.t.Helper()
	l.restamp(`inserted_at - INTERVAL 1 HOUR`)
}

// KeepNew makes everything recorded so far look new to every later pass.
func (l *Ledger) KeepNew() {
	l.t.Helper()
	l.restamp(`inserted_at + INTERVAL 1 YEAR`)
}

func (l *Ledger) restamp(insertedAt string) {
	l.t.Helper()
	l.recent.Store(false)
	for _, table := range []string{"tallies", "adjustment_entries", "entries"} {
		l.Exec(`ALTER TABLE ` + table + ` UPDATE inserted_at = ` + insertedAt + ` WHERE true SETTINGS mutations_sync = 1`)
	}
	// In these the stamp is the rows' version, which no mutation may change.
	for _, table := range []string{"tenant_records", "price_correction_records", "grant_records"} {
		if l.SQL(`SELECT count() FROM `+table) != "0" {
			l.Exec(`CREATE OR REPLACE TABLE restamped ENGINE = Memory AS SELECT * REPLACE (` + insertedAt + ` AS inserted_at) FROM ` + table)
			l.Exec(`TRUNCATE TABLE ` + table)
			l.Exec(`INSERT INTO ` + table + ` SELECT * FROM restamped`)
			l.Exec(`DROP TABLE restamped`)
		}
	}
}

// Exec runs a statement.
func (l *Ledger) Exec(statement string) {
	l.t.Helper()
	Must(l.t, l.Store.Conn().Exec(l.t.Context(), statement))
}

// SQL returns a query's rows, with spaces between values and semicolons between rows.
func (l *Ledger) SQL(query string) string {
	l.t.Helper()
	rows, err := l.Store.Query(l.t.Context(), query)
	Must(l.t, err)
	var lines []string
	for row, ok := rows.Next(); ok; row, ok = rows.Next() {
		lines = append(lines, strings.Join(strings.Fields(fmt.Sprintln(row...)), " "))
	}
	Must(l.t, rows.Close())
	return strings.Join(lines, "; ")
}

// Want checks a query's rows.
func (l *Ledger) Want(query, want string) {
	l.t.Helper()
	if got := l.SQL(query); got != want {
		l.t.Errorf("%s\n got: %s\nwant: %s", query, got, want)
	}
}

// Await waits until a query gives these rows.
func (l *Ledger) Await(query, want string) {
	l.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); l.SQL(query) != want; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			l.t.Fatalf("%s\n got: %s\nwant: %s", query, l.SQL(query), want)
		}
	}
}

// Eventually waits until something holds.
func (l *Ledger) Eventually(what string, holds func() bool) {
	l.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			l.t.Fatalf("waited in vain until %s", what)
		}
	}
}

// Verified checks that none of billing.Verify, Unposted and Outdated finds anything.
func (l *Ledger) Verified() {
	l.t.Helper()
	differences, err := billing.Verify(l.t.Context(), l.Store)
	Must(l.t, err)
	unposted, err := l.NewBiller().Unposted(l.t.Context())
	Must(l.t, err)
	outdated, err := l.NewBiller().Outdated(l.t.Context())
	Must(l.t, err)
	for _, difference := range slices.Concat(differences, unposted, outdated) {
		l.t.Error(difference)
	}
}

// Records returns all that a read-committed consumer gets from a topic.
func (l *Ledger) Records(topic kafka.Topic) []*kgo.Record {
	l.t.Helper()
	name := l.Log.Config().Topic(topic)
	client, err := l.Log.Config().NewClient(kgo.ConsumeTopics(name), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(), kgo.FetchMaxWait(50*time.Millisecond))
	Must(l.t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(l.t.Context(), 2*time.Minute)
	defer cancel()
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, name)
	Must(l.t, err)
	var records []*kgo.Record
	next := map[int32]int64{}
	for partition, end := range ends[name] {
		for next[partition] < end.Offset {
			fetches := client.PollFetches(ctx)
			Must(l.t, fetches.Err())
			for r := range fetches.RecordsAll() {
				if next[r.Partition] = r.Offset + 1; !r.Attrs.IsControl() {
					records = append(records, r)
				}
			}
		}
	}
	return records
}

// Events returns the events in Kafka by id, and fails the test if any is there twice.
func (l *Ledger) Events() map[string]event.Event {
	l.t.Helper()
	events := map[string]event.Event{}
	for _, r := range l.Records(kafka.Billing) {
		e, err := event.Decode(r.Value)
		Must(l.t, err)
		if _, twice := events[e.ID()]; twice || string(r.Key) != e.Tenant() {
			l.t.Errorf("emitted twice or under the wrong key %q: %s", r.Key, r.Value)
		}
		events[e.ID()] = e
	}
	return events
}

// Adjust makes an adjustment, and records what it wrote to the log.
func (l *Ledger) Adjust(a books.Adjustment) (repeat bool, err error) {
	l.t.Helper()
	a.Actor, a.Reason = "finance", "agreed with the customer"
	if a.At == 0 {
		a.At = policy.InstantOf(l.Now())
	}
	_, repeat, err = l.NewBiller().Adjust(l.t.Context(), l.Log, billing.Adjustment{Adjustment: a, Region: "default"})
	var deliveries []clickhouse.Delivery
	for _, r := range l.Records(kafka.Entries) {
		d := clickhouse.Delivery{Entry: &ledgerv1.Entry{}, SentAt: l.Now()}
		Must(l.t, d.UnmarshalVT(r.Value))
		Must(l.t, ledger.CheckEntry(d.Entry))
		deliveries = append(deliveries, d)
	}
	l.store(deliveries)
	return repeat, err
}

func (l *Ledger) store(deliveries []clickhouse.Delivery) {
	l.t.Helper()
	Must(l.t, l.Store.Record(l.t.Context(), deliveries))
	l.recent.Store(true)
}
