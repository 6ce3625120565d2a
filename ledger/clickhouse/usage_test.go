package clickhouse_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/google/go-cmp/cmp"

	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

func (b testLedger) fold(want int) {
	b.t.Helper()
	must(b.t, b.RaiseWatermark(b.t.Context(), "default", policy.InstantOf(time.Now())))
	days, err := b.Fold(b.t.Context(), 0)
	if err != nil || days != want {
		b.t.Fatalf("folded %d days, want %d: %v", days, want, err)
	}
}

func TestTotalsAreByRegionAndEpoch(t *testing.T) {
	t.Parallel()
	b := newTestLedger(t)
	acme := monthly("it's \\ {a}")
	here, there := newStream("here"), newStream("there")
	there.region = "far"
	first := here.spend(acme, 10)
	here.epoch = 2
	grant := there.named(ledger.ByAdjustment, "top-up", acme, 0)
	grant.Charges[0].Granted = 7
	b.record(first, here.spend(acme, 3), there.spend(acme, 100), grant)

	got, err := b.Totals(t.Context(), "default", []clickhouse.CounterEpoch{{AccountWindow: monthly("idle")}, {AccountWindow: acme, Epoch: 2}})
	must(t, err)
	if diff := cmp.Diff([]clickhouse.Total{{}, {Outside: 10, Inside: 3, Granted: 7}}, got); diff != "" {
		t.Error(diff)
	}
	usage, err := b.Usage(t.Context(), []ledger.AccountWindow{acme})
	must(t, err)
	if diff := cmp.Diff([][]ledger.Usage{{{Terms: terms, Used: 113, Granted: 7}}}, usage); diff != "" {
		t.Error(diff)
	}
	touched, cursor, err := b.Touched(t.Context(), 0, march)
	if err != nil || !slices.Equal(touched, []clickhouse.Touch{{AccountWindow: acme, Unseen: true, Repays: terms.Repay}}) {
		t.Errorf("touched %v, %v", touched, err)
	}
	if touched, _, err = b.Touched(t.Context(), cursor+clickhouse.Cursor(time.Minute.Microseconds()), march); err != nil || len(touched) != 0 {
		t.Errorf("touched after a later cursor: %v, %v", touched, err)
	}
	for at, want := range map[policy.Instant]int{march: 1, acme.Window.End: 0} {
		if open, err := b.OpenWindows(t.Context(), at); err != nil || len(open) != want {
			t.Errorf("open at %s: %v, %v", at, open, err)
		}
	}

	must(t, b.RaiseWatermark(t.Context(), "default", march+5))
	must(t, b.RaiseWatermark(t.Context(), "default", march))
	marks, err := b.Watermarks(t.Context())
	must(t, err)
	if diff := cmp.Diff([]clickhouse.RegionWatermark{{Region: "default", Time: march + 5}, {Region: "far"}}, marks); diff != "" {
		t.Error(diff)
	}
}

func TestRepaidFollowsTheChainOfUnclosedWindows(t *testing.T) {
	t.Parallel()
	b := newTestLedger(t)
	s := newStream("one")
	// Each day uses one unit more than its quota, and so borrows one more than the day before.
	var entries []*ledgerv1.Entry
	for n := 1; n <= 5; n++ {
		entries = append(entries, s.spend(daily("acme", n), 101))
	}
	b.record(entries...)
	must(t, b.RaiseWatermark(t.Context(), "default", dayOfMarch(6)))
	check := func(want ...clickhouse.Repayment) {
		t.Helper()
		got, err := b.Repaid(t.Context(), []ledger.AccountWindow{daily("acme", 6), daily("acme", 7), daily("idle", 6)})
		must(t, err)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
	check(clickhouse.Repayment{Units: 5, Known: true}, clickhouse.Repayment{}, clickhouse.Repayment{Known: true})

	closed := ledger.Statement{AccountWindow: daily("acme", 3)}
	must(t, b.InsertRevisions(t.Context(), []clickhouse.Revision{
		{Statement: closed, Number: 1, RepayUnits: 1, RepayWindowStart: dayOfMarch(4)},
		{Statement: closed, Number: 2, RepayUnits: 2, RepayWindowStart: dayOfMarch(7)},
	}))
	check(clickhouse.Repayment{Units: 3, Known: true}, clickhouse.Repayment{Units: 2}, clickhouse.Repayment{Known: true})
}

func TestFoldingChangesNoFigure(t *testing.T) {
	t.Parallel()
	b := newTestLedger(t)
	s, acme := newStream("one"), monthly("acme")
	var entries []*ledgerv1.Entry
	for n := 1; n <= 3; n++ {
		s.now = dayOfMarch(n)
		for s.epoch = range uint64(3) {
			entries = append(entries, s.spend(acme, 10), s.spend(monthly("other"), 1))
		}
	}
	s.epoch = 0
	entries = append(entries, s.named(ledger.ByRow, "row", acme, 4))
	b.record(entries...)
	before := b.allViews()
	b.fold(4)
	b.fold(0)
	if diff := cmp.Diff(before, b.allViews()); diff != "" {
		t.Error(diff)
	}
	got, err := b.Totals(t.Context(), "default", []clickhouse.CounterEpoch{{AccountWindow: acme, Epoch: 2}})
	if err != nil || got[0] != (clickhouse.Total{Outside: 64, Inside: 30}) {
		t.Errorf("a counter whose epoch is days old: %v, %v", got, err)
	}

	// Late usage on a folded day, and an earlier copy of the row, which takes its place.
	late := newStream("late")
	b.record(append(entries, late.spend(acme, 5), late.named(ledger.ByRow, "row", acme, 6))...)
	const query, want = "SELECT toDayOfMonth(day), used FROM daily_usage WHERE tenant = 'acme' ORDER BY 1", "1 41; 2 30; 3 30"
	b.want(query, want)
	b.fold(4)
	b.want(query, want)
	b.exec("TRUNCATE TABLE tallies")
	b.want(query, want)
}

// rowsRead counts the rows that the server reads for whatever is done under the context.
func rowsRead(t testing.TB, do func(context.Context)) (rows uint64) {
	do(ch.Context(t.Context(), ch.WithProgress(func(p *ch.Progress) { rows += p.Rows })))
	return rows
}

func TestFiltersPrune(t *testing.T) {
	t.Parallel()
	b := newTestLedger(t)
	s := newStream("one")
	const tenants, days = 30_000, 3
	var revisions []clickhouse.Revision
	for n := range days {
		var entries []*ledgerv1.Entry
		// Months apart, as in a ledger with a history.
		s.now = dayOfMarch(1 + 31*n)
		for i := range tenants {
			of := daily(fmt.Sprintf("t%05d", i), 1+31*n)
			entries = append(entries, s.spend(of, 1))
			revisions = append(revisions, clickhouse.Revision{Statement: ledger.Statement{AccountWindow: of}, Number: 1, RepayUnits: 1, RepayWindowStart: of.Window.End})
		}
		b.record(entries...)
	}
	must(t, b.InsertRevisions(t.Context(), revisions))
	check := func() {
		for _, c := range [][2]string{
			{"decisions", "tenant = 't00007'"}, {"decisions", "time >= '2024-05-01'"},
			{"usage_entries", "tenant = 't00007'"}, {"usage_entries", "time >= '2024-05-01'"},
			{"statements", "tenant = 't00007'"}, {"statements", "window_start >= '2024-05-01'"},
			{"daily_usage", "tenant = 't00007'"}, {"daily_usage", "day >= '2024-05-01'"},
		} {
			read := func(where string) uint64 {
				return rowsRead(t, func(ctx context.Context) {
					must(t, b.Conn().Exec(ctx, "SELECT * FROM "+c[0]+" WHERE "+where+" FORMAT Null"))
				})
			}
			if some, all := read(c[1]), read("true"); some == 0 || some > all/2 {
				t.Errorf("%s WHERE %s reads %d rows of %d", c[0], c[1], some, all)
			}
		}
		read := rowsRead(t, func(ctx context.Context) {
			_, err := b.Totals(ctx, "default", []clickhouse.CounterEpoch{{AccountWindow: daily("t00007", 63)}})
			must(t, err)
		})
		if read > tenants/4 {
			t.Errorf("one counter's total reads %d rows", read)
		}
	}
	check()
	b.fold(days)
	check()
}
