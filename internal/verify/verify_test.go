package verify_test

import (
	"context"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"quotaledger/internal/verify"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/watermark"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/ledgertest"
)

var (
	march = policy.InstantOf(time.Date(2024, 3, 1, 0, 0, 0, 0, time.UTC))
	now   = march.Add(10 * 24 * time.Hour)
	acme  = ledger.AccountWindow{Account: ledger.Account{Tenant: "acme", Limit: "monthly"}, Window: policy.Window{Start: march, End: now.Add(time.Hour)}}
	terms = policy.Terms{Quota: 1000}
)

const account = `tenant "acme", limit "monthly", window from 2024-03-01T00:00:00Z: `

// system is a ledger and counters that agree: one stream, whose entry n spends one unit, but for a marker and a denial.
type system struct {
	t        *testing.T
	store    *clickhouse.Store
	counters *counter.Memory
	seq      uint64
	spent    int64
}

func (s *system) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func newSystem(t *testing.T) *system {
	s := &system{t: t, counters: counter.NewMemory(func() policy.Instant { return now }, rand.Uint64)}
	s.store = ledgertest.Store(t)
	s.must(s.store.RaiseWatermark(t.Context(), "default", now))
	marker := s.entry()
	marker.Body = &ledgerv1.Entry_Marker{Marker: &ledgerv1.Marker{}}
	s.record(marker, s.spend(), s.entry(), s.spend(), s.spend())
	return s
}

func (s *system) entry() *ledgerv1.Entry {
	s.seq++
	return &ledgerv1.Entry{Stream: "one", Seq: s.seq, TimeUs: int64(march), Region: "default", Body: &ledgerv1.Entry_Decision{Decision: &ledgerv1.Decision{}}}
}

func (s *system) take(units int64) {
	_, err := s.counters.Take(s.t.Context(), counter.Take{Claims: []counter.Claim{{Kind: counter.Quota, AccountWindow: acme, Need: units, Terms: terms}}})
	s.must(err)
}

func (s *system) spend() *ledgerv1.Entry {
	s.take(1)
	s.spent++
	e, c := s.entry(), ledger.NewCharge(acme, policy.DayOf(march.Time()), "requests", terms)
	c.Units, c.Tally = 1, &ledgerv1.Tally{FirstSeq: 2, Spent: s.spent}
	e.Charges = []*ledgerv1.Charge{c}
	return e
}

func (s *system) record(entries ...*ledgerv1.Entry) {
	var deliveries []clickhouse.Delivery
	for _, e := range entries {
		deliveries = append(deliveries, clickhouse.Delivery{Entry: e, SentAt: now.Time()})
	}
	s.must(s.store.Record(s.t.Context(), deliveries))
}

func (s *system) alter(query string) {
	s.must(s.store.Conn().Exec(s.t.Context(), "ALTER TABLE "+query+" SETTINGS mutations_sync = 1"))
}

func (s *system) verify(counters verify.Counters, wait time.Duration, want ...string) verify.Report {
	s.t.Helper()
	// The machine's clock agrees with that of the counters.
	own, err := counters.Time(s.t.Context())
	s.must(err)
	report, err := verify.Run(s.t.Context(), verify.Config{Store: s.store, Counters: counters, Region: "default", Wait: wait, Now: own.Time})
	s.must(err)
	var got []string
	for _, d := range report.Differences {
		got = append(got, d.Message)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		s.t.Error(diff)
	}
	return report
}

func TestAPlantedCounterIsNamed(t *testing.T) {
	t.Parallel()
	s := newSystem(t)
	if report := s.verify(s.counters, 0); report.Entries != 5 || report.Counters != 1 {
		t.Errorf("looked at %s", report.Summary())
	}
	s.take(1)
	s.verify(s.counters, 0, account+"Redis counts 4 units, and the ledger 3")
	s.verify(counter.NewMemory(func() policy.Instant { return now }, rand.Uint64), 0, account+"Redis has no counter, and the ledger counts 3 units")
	s.verify(counter.NewMemory(func() policy.Instant { return acme.Window.End }, rand.Uint64), time.Millisecond,
		`after 1ms the ledger is complete only up to 2024-03-11T00:00:00Z: stream one of enforcer "" is complete up to 2024-03-01T00:00:00Z`)
}

func TestRemovedRowsAreNamed(t *testing.T) {
	t.Parallel()
	s := newSystem(t)
	s.alter("entries DELETE WHERE seq IN (3, 5)")
	s.alter("entry_charges DELETE WHERE seq = 4")
	s.verify(s.counters, 0,
		"stream one had entry 3, and ClickHouse no longer does",
		"stream one had entry 5, and ClickHouse no longer does",
		account+"the tally of stream one, entries 2 to 5, has 3 units, and the entries sum to 2")
}

func TestAnEditedDailyTotalIsNamed(t *testing.T) {
	t.Parallel()
	s := newSystem(t)
	_, err := s.store.Fold(t.Context(), 0)
	s.must(err)
	s.verify(s.counters, 0)
	s.alter("daily_totals UPDATE totals = arrayConcat(totals, totals) WHERE true")
	s.take(3)
	s.verify(s.counters, 0, account+"the total for 2024-03-01 is 6 units, and its tallies sum to 3")
}

func TestAGapIsADifferenceUntilItIsAbandoned(t *testing.T) {
	t.Parallel()
	s := newSystem(t)
	s.spend()
	s.spend()
	s.record(s.spend())
	s.verify(s.counters, 0, "stream one lacks entries 6 to 7", account+"the tally of stream one, entries 2 to 8, has 6 units, and the entries sum to 4")

	streams, err := s.store.Streams(t.Context())
	s.must(err)
	s.must(s.store.RecordOperations(t.Context(), []*ledgerv1.Operation{watermark.Abandon(streams[0], now, "ana", "")}))
	if notes := strings.Join(s.verify(s.counters, 0).Notes, "\n"); !strings.Contains(notes, "abandoned without entries 6 to 7") {
		t.Errorf("notes: %s", notes)
	}
}

// busy counters see a check just before each reading, and another that is recorded just after it.
type busy struct {
	*counter.Memory
	s *system
}

func (b busy) Read(ctx context.Context, accounts []ledger.AccountWindow) ([]counter.State, error) {
	defer b.s.record(b.s.spend(), b.s.spend())
	return b.Memory.Read(ctx, accounts)
}

func TestTrafficExcusesOnlyWhatCanBeInFlight(t *testing.T) {
	t.Parallel()
	s := newSystem(t)
	s.take(2)
	s.verify(busy{s.counters, s}, 0)
	s.take(100)
	s.verify(busy{s.counters, s}, 0, account+"Redis counts 115 units, and the ledger 13")
}
