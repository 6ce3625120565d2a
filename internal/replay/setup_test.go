package replay_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"quotaledger/enforcer"
	"quotaledger/internal/replay"
	"quotaledger/internal/restate"
	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/journal"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/storetest"
)

var start = policy.InstantOf(time.Date(2026, 3, 10, 23, 50, 0, 0, time.UTC))

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func parse(t testing.TB, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("policy.yaml", []byte(text))
	must(t, err)
	return p
}

func historyOf(t testing.TB, text string) *policy.History {
	h := policy.NewHistory(policy.PrivateKey{ID: "k", Secret: []byte("a secret for private attributes")})
	must(t, h.AddRelease(policy.Release{Version: 1, Effective: start.Add(-time.Hour), Policy: parse(t, text)}))
	return h
}

// world is a real enforcer on a virtual clock, whose journal is a list.
type world struct {
	enforcer.Journal
	t        testing.TB
	now      policy.Instant
	history  *policy.History
	enforcer *enforcer.Enforcer
	stream   string
	entries  []clickhouse.Delivery
}

func newWorld(t testing.TB, history *policy.History) *world {
	w := &world{t: t, now: start, history: history, stream: ledger.NewStreamName()}
	var err error
	w.enforcer, err = enforcer.New(enforcer.Config{
		History: history, Journal: w, Counters: counter.NewMemory(func() policy.Instant { return w.now }, rand.Uint64), Dir: t.TempDir(),
		TicketKeys: []enforcer.TicketKey{{ID: "k", Secret: []byte("a secret for tickets")}}, Clock: enforcer.NewClock(func() time.Time { return w.now.Time() }),
	})
	must(t, err)
	return w
}

func (w *world) Stream() string                   { return w.stream }
func (*world) Unshipped() []journal.Pending       { return nil }
func (*world) NearFull() bool                     { return false }
func (*world) Err() error                         { return nil }
func (*world) Wait(context.Context, uint64) error { return nil }

func (w *world) Append(now policy.Instant, build func(uint64, policy.Instant) (*ledgerv1.Entry, error)) (uint64, error) {
	seq := uint64(len(w.entries) + 1)
	built, err := build(seq, now)
	if err != nil {
		return 0, err
	}
	encoded, err := built.MarshalVT()
	must(w.t, err)
	entry := new(ledgerv1.Entry)
	must(w.t, entry.UnmarshalVT(encoded))
	entry.Format, entry.Stream, entry.Seq, entry.TimeUs, entry.Enforcer = ledger.Format, w.stream, seq, int64(now), "one"
	w.entries = append(w.entries, clickhouse.Delivery{Entry: entry, SentAt: now.Time()})
	return seq, nil
}

// check makes a call, a millisecond after the last.
func (w *world) check(c enforcer.Check) enforcer.Answer {
	w.now = w.now.Add(time.Millisecond)
	var answer enforcer.Answer
	must(w.t, w.enforcer.Check(w.t.Context(), &c, &answer))
	return answer
}

func (w *world) calls(n int, r policy.Request) {
	for range n {
		w.check(enforcer.Check{Request: r})
	}
}

// enter adds an entry that no enforcer made, in a stream of its own.
func (w *world) enter(e *ledgerv1.Entry) error {
	e.Format, e.Stream, e.Seq = ledger.Format, ledger.NewStreamName(), 1
	w.entries = append(w.entries, clickhouse.Delivery{Entry: e, SentAt: w.now.Time()})
	return nil
}

// importRow adds a row that is charged under the history as it now stands.
func (w *world) importRow(id string, at policy.Instant, r policy.Request) *ledgerv1.Entry {
	var m policy.Match
	must(w.t, w.history.Match(&r, at, &m))
	row := &ledgerv1.ImportedUsage{Id: id, Plan: m.Plan, PolicyVersion: m.Version}
	for _, a := range m.Attributes {
		row.Attributes = append(row.Attributes, &ledgerv1.Attribute{Key: a.Key, Value: a.Value})
	}
	for _, a := range m.Usage {
		row.Usage = append(row.Usage, &ledgerv1.Amount{Meter: a.Meter, Units: a.Units})
	}
	e := &ledgerv1.Entry{TimeUs: int64(at), Tenant: m.Tenant, Basis: m.Basis, Name: string(ledger.ByRow) + ":" + id, Body: &ledgerv1.Entry_Imported{Imported: row}}
	for _, a := range m.Limits {
		c := ledger.NewCharge(ledger.AccountWindow{Account: ledger.Account{Tenant: a.Tenant, Limit: a.Limit.Name}, Window: a.Window}, a.Day, a.Limit.Meter, a.Terms)
		c.Units, c.Priced, c.Tally = a.Units, ledger.PricedOf(a.Priced), ledger.NamedTally(ledger.ByRow, id, a.Units)
		e.Charges = append(e.Charges, c)
	}
	must(w.t, w.enter(e))
	return e
}

func (w *world) void(store *clickhouse.Store, tenant, id string) {
	recorded := len(w.entries)
	must(w.t, tables.Restating(tables.Of(store)).Rows(w.t.Context(), restate.Rows{Tenant: tenant, IDs: []string{id}}, func(row *restate.Entry) error {
		return w.enter(restate.VoidOf(row, "ann", "a mistake"))
	}))
	must(w.t, store.Record(w.t.Context(), w.entries[recorded:]))
}

func (w *world) restate(store *clickhouse.Store, tenants ...string) {
	recorded, restater := len(w.entries), restate.Restater{History: w.history, Ledger: tables.Restating(tables.Of(store))}
	for _, tenant := range tenants {
		outcome, err := restater.Run(w.t.Context(), restate.Scope{Tenant: tenant, Span: policy.Window{End: w.now}}, w.enter)
		if must(w.t, err); outcome.Refused != nil {
			w.t.Fatal(outcome.Refused)
		}
	}
	must(w.t, store.Record(w.t.Context(), w.entries[recorded:]))
}

// record puts the entries in a new ledger, and some of them twice.
func (w *world) record() *clickhouse.Store {
	store, err := clickhouse.Open(w.t.Context(), clickhouse.Config{URL: storetest.ClickHouse(w.t).URL})
	must(w.t, err)
	w.t.Cleanup(func() { store.Close() })
	must(w.t, store.Migrate(w.t.Context()))
	must(w.t, store.Conn().Exec(w.t.Context(), "SYSTEM STOP MERGES entries"))
	must(w.t, store.Record(w.t.Context(), w.entries))
	must(w.t, store.Record(w.t.Context(), w.entries[len(w.entries)-min(len(w.entries), 500):]))
	return store
}

func (w *world) replay(store *clickhouse.Store, text string, since policy.Instant, tenants ...string) *replay.Report {
	w.t.Helper()
	report, err := replay.Recorded(w.t.Context(), store, w.history, replay.Options{
		Policy: parse(w.t, text), Span: policy.Window{Start: since, End: w.now + 1}, Tenants: tenants,
	})
	must(w.t, err)
	return report
}

func expect(t testing.TB, r *replay.Report, want ...string) {
	t.Helper()
	got := []string{fmt.Sprint(r.Calls, " calls")}
	for _, d := range r.Denials {
		got = append(got, fmt.Sprintf("%s %s: %d to %d, +%d -%d", d.Tenant, d.Limit, d.Before, d.After, d.NewlyDenied, d.NewlyAllowed))
	}
	for _, b := range r.Bills {
		got = append(got, fmt.Sprintf("%s %s: %s to %s %s", b.Tenant, b.PeriodStart.Time().Format(time.DateOnly), b.Before, b.After, b.Currency))
	}
	if got, want := strings.Join(got, "\n"), strings.Join(want, "\n"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
