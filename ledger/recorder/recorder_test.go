package recorder_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/recorder"
	"quotaledger/ledger/watermark"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/ledgertest"
	"quotaledger/test/storetest"
)

var quiet = slog.New(slog.DiscardHandler)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until " + what)
		}
	}
}

func openLog(t testing.TB, brokers []string, prefix string) *kafka.Log {
	log, err := kafka.Open(t.Context(), kafka.Config{Brokers: brokers, Prefix: prefix, Partitions: 3})
	must(t, err)
	t.Cleanup(log.Close)
	return log
}

func newLog(t testing.TB) *kafka.Log {
	server := storetest.Kafka(t)
	return openLog(t, server.Brokers, server.Prefix)
}

// projection is an empty ledger, and a recorder of the log into it.
type projection struct {
	*recorder.Recorder
	t     testing.TB
	store *clickhouse.Store
}

func newProjection(t testing.TB, log *kafka.Log, handlers map[kafka.Topic]recorder.Handler) projection {
	store := ledgertest.Store(t)
	r, err := recorder.New(t.Context(), recorder.Config{Kafka: log.Config(), Store: store, Handlers: handlers, Linger: time.Millisecond, Log: quiet})
	must(t, err)
	t.Cleanup(r.Close)
	return projection{r, t, store}
}

func (p projection) catchUp() {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), 2*time.Minute)
	defer cancel()
	must(p.t, p.CatchUp(ctx, func(int64) {}))
}

// start runs the recorder until the test ends, or the returned function is called.
func (p projection) start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := p.Run(ctx); err != nil {
			p.t.Error(err)
		}
	}()
	stop = func() { cancel(); <-done }
	p.t.Cleanup(stop)
	return stop
}

func (p projection) sql(query string) string {
	p.t.Helper()
	rows, err := p.store.Query(p.t.Context(), query)
	must(p.t, err)
	var lines []string
	for row, ok := rows.Next(); ok; row, ok = rows.Next() {
		lines = append(lines, strings.TrimSuffix(fmt.Sprintln(row...), "\n"))
	}
	must(p.t, rows.Close())
	return strings.Join(lines, "; ")
}

func (p projection) want(query, want string) {
	p.t.Helper()
	if got := p.sql(query); got != want {
		p.t.Errorf("%s\n got: %s\nwant: %s", query, got, want)
	}
}

func (p projection) await(query, want string) {
	p.t.Helper()
	eventually(p.t, query+" gives "+want, func() bool { return p.sql(query) == want })
}

var march = policy.InstantOf(time.Date(2024, 3, 1, 0, 0, 0, 0, time.UTC))

// enforcer makes a stream of allowed checks, each of a rate and a daily quota. It starts new tallies
// each minute, as a seal makes a real one do.
type enforcer struct {
	stream  string
	seq     uint64
	now     policy.Instant
	random  *rand.Rand
	tallies map[int]*ledgerv1.Charge
}

func newEnforcer(stream string) *enforcer {
	return &enforcer{stream: stream, now: march, random: rand.New(rand.NewPCG(1, uint64(stream[0]))), tallies: map[int]*ledgerv1.Charge{}}
}

func (e *enforcer) encode(entry *ledgerv1.Entry) []byte {
	entry.Format, entry.Stream, entry.Seq, entry.TimeUs = ledger.Format, e.stream, e.seq, int64(e.now)
	entry.Region, entry.Enforcer = "default", "host-"+e.stream
	value, _ := entry.MarshalVT()
	return value
}

func (e *enforcer) mark(kind ledgerv1.MarkerKind) [][]byte {
	e.seq++
	return [][]byte{e.encode(&ledgerv1.Entry{Body: &ledgerv1.Entry_Marker{Marker: &ledgerv1.Marker{Kind: kind, StreamKind: ledgerv1.StreamKind_STREAM_KIND_ENFORCER}}})}
}

// check spreads checks evenly at random over the tenants, at about 10,000 a second.
func (e *enforcer) check(count, tenants int) [][]byte {
	values := make([][]byte, count)
	for i := range values {
		e.seq++
		e.now += policy.Instant(e.random.IntN(200))
		tenant := e.random.IntN(tenants)
		c := e.tallies[tenant]
		if c == nil || e.seq-c.Tally.FirstSeq > 600_000 {
			of := ledger.AccountWindow{Account: ledger.Account{Tenant: fmt.Sprint("tenant-", tenant), Limit: "daily"}, Window: policy.Window{Start: march, End: march.Add(24 * time.Hour)}}
			c = ledger.NewCharge(of, policy.DayOf(march.Time()), "requests", policy.Terms{Since: march, PolicyVersion: 1, Plan: "pro", Quota: 1_000_000})
			c.Units, c.Epoch, c.Tally = 1, e.random.Uint64(), &ledgerv1.Tally{FirstSeq: e.seq}
			e.tallies[tenant] = c
		}
		c.Tally.Spent++
		values[i] = e.encode(&ledgerv1.Entry{Tenant: c.Tenant, Charges: []*ledgerv1.Charge{c}, Body: &ledgerv1.Entry_Decision{Decision: &ledgerv1.Decision{
			Allowed: true, Reason: "ok", CounterSource: ledgerv1.CounterSource_COUNTER_SOURCE_LEASE, PolicyVersion: 1, Calls: 1,
			App: "web", Endpoint: []string{"search", "create-invoice", "list-invoices"}[e.random.IntN(3)], Method: "GET", Plan: "pro",
			Limits: []string{"rps", "daily"}, Usage: []*ledgerv1.Amount{{Meter: "requests", Units: 1}},
		}}})
	}
	return values
}

const totals = "SELECT (SELECT count() FROM decisions), (SELECT sum(used) FROM statements)"

func TestARecorderStoppedBeforeItsCommitCountsOnce(t *testing.T) {
	t.Parallel()
	log := newLog(t)
	must(t, log.Ship(t.Context(), "a", newEnforcer("a").check(1000, 3)))
	p := newProjection(t, log, nil)
	// The last insert of a batch fails, so the rows are stored and neither progress nor offsets are.
	must(t, p.store.Conn().Exec(t.Context(), "RENAME TABLE stream_runs TO away"))
	stop := p.start()
	eventually(t, "a write fails twice", func() bool { return p.Stats().Failures >= 2 })
	stop()
	p.want("SELECT count() FROM streams", "0")
	if lag, err := p.Offsets().Lag(t.Context()); err != nil || lag != 1000 {
		t.Errorf("lag %d, %v", lag, err)
	}
	must(t, p.store.Conn().Exec(t.Context(), "RENAME TABLE away TO stream_runs"))
	p.catchUp()
	p.want(totals, "1000 1000")
	p.want("SELECT complete_seq FROM streams", "1000")
}

func TestRecordingGoesOnAfterOutagesOfBothStores(t *testing.T) {
	t.Parallel()
	server := storetest.PrivateKafka(t)
	log, e := openLog(t, server.Brokers, server.Prefix), newEnforcer("a")
	p := newProjection(t, log, nil)
	must(t, p.store.Conn().Exec(t.Context(), "RENAME TABLE entry_charges TO away"))
	// Shipped first, so that all ten are in the recorder's first fetch.
	must(t, log.Ship(t.Context(), "a", e.check(10, 1)))
	p.start()
	eventually(t, "a write fails", func() bool { return p.Stats().Failures > 0 })
	// The write succeeds while Kafka is down, so its commit fails.
	server.Stop()
	must(t, p.store.Conn().Exec(t.Context(), "RENAME TABLE away TO entry_charges"))
	p.await("SELECT complete_seq FROM streams", "10")
	server.Start()
	eventually(t, "the offsets are committed", func() bool { lag, err := p.Offsets().Lag(t.Context()); return err == nil && lag == 0 })
	more := e.check(5, 1)
	eventually(t, "Kafka takes writes", func() bool { return log.Ship(t.Context(), "a", more) == nil })
	p.await(totals, "15 15")
}

func TestCorruptRecordsAreSetAsideAndANewerFormatStops(t *testing.T) {
	t.Parallel()
	log, e := newLog(t), newEnforcer("a")
	good := e.check(2, 1)
	timeless, _ := (&ledgerv1.Entry{Format: 1, Stream: "b", Seq: 1, TimeUs: -1, Body: &ledgerv1.Entry_Decision{}}).MarshalVT()
	must(t, log.Ship(t.Context(), "a", [][]byte{good[0], []byte("\xffnot protobuf"), nil, good[1][:20], timeless, good[1]}))
	p := newProjection(t, log, nil)
	p.catchUp()
	p.want(totals, "2 2")
	p.want("SELECT offset FROM set_aside ORDER BY 1", "1; 2; 3; 4")

	must(t, log.Ship(t.Context(), "a", [][]byte{[]byte("\x08\x02\xff a later encoding")}))
	for range 2 {
		if err := p.Run(t.Context()); !errors.Is(err, recorder.ErrNewerFormat) || !strings.Contains(err.Error(), "offset 6") {
			t.Fatalf("got %v", err)
		}
	}
}

func TestHandlersGetOnlyCommittedRecords(t *testing.T) {
	t.Parallel()
	log := newLog(t)
	producer, err := log.Config().NewClient(kgo.TransactionalID(log.Config().Topic("test")), kgo.DefaultProduceTopic(log.Config().Topic(kafka.Billing)))
	must(t, err)
	defer producer.Close()
	for _, end := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
		must(t, producer.BeginTransaction())
		must(t, producer.ProduceSync(t.Context(), kgo.KeyStringRecord("acme", fmt.Sprint(end))).FirstErr())
		must(t, producer.EndTransaction(t.Context(), end))
	}
	eventually(t, "both transactions have ended", func() bool {
		ends, err := kadm.NewClient(producer).ListCommittedOffsets(t.Context(), log.Config().Topic(kafka.Billing))
		var sum int64
		ends.Each(func(o kadm.ListedOffset) { sum += o.Offset })
		return err == nil && sum == 4
	})
	var got []string
	newProjection(t, log, map[kafka.Topic]recorder.Handler{
		kafka.Billing: func(_ context.Context, records []*kgo.Record, _ func(*kgo.Record, error)) error {
			for _, r := range records {
				got = append(got, string(r.Value))
			}
			return nil
		},
	}).catchUp()
	// A handler may be given a record again.
	if fmt.Sprint(slices.Compact(got)) != "[true]" {
		t.Errorf("handled %q", got)
	}
}

func TestARebuildGivesTheSameViewsEvenAfterEntriesExpire(t *testing.T) {
	t.Parallel()
	log, a, b := newLog(t), newEnforcer("a"), newEnforcer("b")
	must(t, log.Ship(t.Context(), "a", a.check(50, 3)))
	must(t, log.Ship(t.Context(), "b", append(b.check(20, 3), b.mark(ledgerv1.MarkerKind_MARKER_KIND_CLOSE)...)))
	credit := newEnforcer("c")
	credit.seq = 1
	must(t, log.Ship(t.Context(), "c", [][]byte{credit.encode(&ledgerv1.Entry{Tenant: "acme", Body: &ledgerv1.Entry_Adjustment{
		Adjustment: &ledgerv1.Adjustment{Id: "goodwill", Amount: "-5.00", Currency: "USD"},
	}})}))
	first, second := newProjection(t, log, nil), newProjection(t, log, nil)
	first.catchUp()
	second.catchUp()
	same := func(other projection, views ...string) {
		t.Helper()
		for _, view := range views {
			query := "SELECT * FROM " + view + " ORDER BY toString(tuple(*))"
			other.want(query, first.sql(query))
		}
	}
	same(second, "decisions", "usage_entries", "statements", "daily_usage", "streams", "adjustments")

	must(t, first.Checkpoint(t.Context()))
	expireEntries(t, log)
	// These go on with tallies that began in expired entries.
	must(t, log.Ship(t.Context(), "a", a.check(30, 4)))
	first.catchUp()

	third := newProjection(t, log, nil)
	third.catchUp()
	third.want(totals, "30 100")
	same(third, "statements", "daily_usage", "streams", "adjustments")
	audit, err := third.store.Audit(t.Context())
	must(t, err)
	removed, err := audit.Removed(t.Context())
	must(t, err)
	differences, err := audit.Tallies(t.Context())
	if err != nil || len(differences)+len(removed) > 0 || audit.Expired() != 72 {
		t.Errorf("the audit found %v and %v, with %d expired: %v", differences, removed, audit.Expired(), err)
	}
}

func TestTheWatermarkWaitsForTheRecorder(t *testing.T) {
	t.Parallel()
	log, e := newLog(t), newEnforcer("a")
	p := newProjection(t, log, nil)
	now := march
	keeper := watermark.NewKeeper(watermark.Config{
		Region: "default", Registry: counter.NewMemory(func() policy.Instant { return now }, rand.Uint64),
		Offsets: p.Offsets(), Ledger: p.store, Publisher: log, Log: quiet,
	})
	tick := func(after time.Duration, want policy.Instant) {
		t.Helper()
		now = now.Add(after)
		must(t, keeper.Tick(t.Context()))
		if got, err := p.store.Watermark(t.Context(), "default"); err != nil || got != want {
			t.Fatalf("watermark %s, want %s: %v", got, want, err)
		}
	}
	must(t, log.Ship(t.Context(), "a", e.check(5, 1)))
	tick(0, 0)
	tick(10*time.Second, 0)
	p.catchUp()
	tick(time.Second, e.now)

	tick(2*time.Minute, e.now)
	p.catchUp()
	p.want("SELECT state, complete_seq FROM streams", "abandoned 5")
	tick(time.Second, now.Add(time.Second))
}

// BenchmarkCatchUp reports the recorder's rate, and what a decision then takes on disk in all tables.
func BenchmarkCatchUp(b *testing.B) {
	for _, tenants := range []int{1, 10_000} {
		b.Run(fmt.Sprint(tenants, "-tenants"), func(b *testing.B) {
			const entries = 2_000_000
			log, e := newLog(b), newEnforcer(ledger.NewStreamName())
			for range entries / 5000 {
				must(b, log.Ship(b.Context(), e.stream, e.check(5000, tenants)))
			}
			var p projection
			for b.Loop() {
				p = newProjection(b, log, nil)
				p.catchUp()
			}
			b.ReportMetric(float64(entries*b.N)/b.Elapsed().Seconds(), "entries/s")
			must(b, tables.Of(p.store).CopyByTenant(b.Context(), 0))
			for _, table := range []string{"entries", "entry_charges", "tallies", "tenant_entries"} {
				must(b, p.store.Conn().Exec(b.Context(), "OPTIMIZE TABLE "+table+" FINAL"))
			}
			var bytes uint64
			must(b, p.store.Conn().QueryRow(b.Context(), "SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND database = currentDatabase()").Scan(&bytes))
			b.ReportMetric(float64(bytes)/entries, "bytes/decision")
		})
	}
}
