package clickhouse_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"quotaledger/internal/credit"
	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

var (
	sumsSeed  = flag.Uint64("sums.seed", 1, "the seed of the test of running sums")
	sumsSteps = flag.Int("sums.steps", 0, "how many rounds of random steps follow its fixed ones")
)

// randomLedger records entries of every kind for a few accounts, with repeats, late and out of order.
type randomLedger struct {
	testLedger
	*rand.Rand
	accounts []ledger.AccountWindow
	streams  []*stream
	sent     []*ledgerv1.Entry
	names    int
}

func (l *randomLedger) entry() *ledgerv1.Entry {
	s, to := l.streams[l.IntN(len(l.streams))], l.accounts[l.IntN(len(l.accounts))]
	if l.IntN(6) == 0 {
		s.epoch = []uint64{0, 1, 2, 3, uint64(ledger.UnconfirmedUntil(march.Add(time.Duration(l.IntN(9)) * time.Second)))}[l.IntN(5)]
	}
	kind := l.IntN(5)
	if kind == 0 {
		return s.spend(to, l.Int64N(50)-10)
	}
	// A name comes again from any stream, and so with an earlier or a later time, on the same day or another.
	name := l.IntN(l.names + 1)
	if l.IntN(12) > 0 {
		l.names++
		name = l.names
	}
	e := s.next()
	c := ledger.NewCharge(to, policy.DayOf(s.now.Time()), "requests", terms)
	c.Units, c.Epoch, c.Approximate = l.Int64N(100)-40, s.epoch, s.epoch == 0
	c.Tally = ledger.NamedTally([]ledger.TallyKind{ledger.ByTicket, ledger.ByKey, ledger.ByRow, ledger.ByAdjustment}[name%4], fmt.Sprint(name), c.Units)
	if name%4 >= 2 {
		c.Epoch, c.Approximate, c.Granted = 0, false, l.Int64N(2)
	}
	e.Tenant, e.Charges, e.Body = to.Tenant, []*ledgerv1.Charge{c}, &ledgerv1.Entry_Decision{Decision: &ledgerv1.Decision{Allowed: true, Reason: "ok"}}
	return e
}

// insert stores a batch as an insert does that took that long.
func (l *randomLedger) insert(took time.Duration) {
	var batch []*ledgerv1.Entry
	for range 12 {
		if batch = append(batch, l.entry()); len(l.sent) > 0 && l.IntN(20) == 0 {
			batch = append(batch, l.sent[l.IntN(len(l.sent))])
		}
	}
	l.sent = append(l.sent, batch...)
	stamp := time.Now().Add(-took)
	must(l.t, l.InsertTallies(l.t.Context(), batch, stamp))
	must(l.t, (*chsql.DB)(l.Store).WriteReceipt(l.t.Context(), stamp))
}

func TestRunningSumsEqualTheFullRead(t *testing.T) {
	t.Parallel()
	// The tables are tiny, so more threads only cost more.
	ctx := chsql.WithSettings(t.Context(), chsql.Settings{"max_threads": 1})
	// The keys and writes of a window that is still open are never folded.
	future := policy.Window{Start: march, End: policy.InstantOf(time.Now().AddDate(0, 1, 0))}
	l := &randomLedger{testLedger: newTestLedger(t), Rand: rand.New(rand.NewPCG(*sumsSeed, 0))}
	var counters []clickhouse.CounterEpoch
	for i := range 6 {
		a := monthly(fmt.Sprint("t", i/2))
		if i%2 == 1 {
			a.Window = future
		}
		l.accounts, counters = append(l.accounts, a), append(counters, clickhouse.CounterEpoch{AccountWindow: a})
	}
	lives := []ledger.Account{l.accounts[0].Account}
	for i := range 4 {
		s := newStream(fmt.Sprint("s", i))
		s.region, s.now = []string{"default", "far"}[i%2], dayOfMarch(1+i/3).Add(time.Duration(l.IntN(50))*time.Millisecond)
		l.streams = append(l.streams, s)
	}
	const little = 16 << 10
	readers := map[string]*clickhouse.RunningSums{
		"with every tally recent": clickhouse.NewRunningSums(l.Store).Tighten(time.Hour, 1<<20),
		"with every tally old":    clickhouse.NewRunningSums(l.Store).Tighten(-time.Duration(chsql.PollOverlap), 1<<20),
		"with little memory":      clickhouse.NewRunningSums(l.Store).Tighten(time.Hour, little),
	}
	dayOrder := cmpopts.SortSlices(func(a, b credit.Day) bool { return fmt.Sprint(a) < fmt.Sprint(b) })
	steps := []func(){
		func() { l.insert(0) },
		func() { l.insert(0); l.insert(0); l.exec("OPTIMIZE TABLE tallies") },
		func() { l.insert(time.Duration(1+l.IntN(120)) * time.Minute) },
		func() {
			must(t, l.RaiseWatermark(ctx, "default", policy.InstantOf(time.Now())))
			_, err := l.Fold(ctx, 0)
			must(t, err)
		},
		func() { // The database is restored from a copy that lacks a stream.
			l.exec("ALTER TABLE tallies DELETE WHERE stream = 's0' SETTINGS mutations_sync = 1")
			l.exec("TRUNCATE TABLE insert_receipts")
			l.exec("TRUNCATE TABLE fold_days")
			l.exec("TRUNCATE TABLE daily_totals")
		},
	}
	l.insert(3 * time.Hour)
	// An account's first read is in full.
	for _, r := range readers {
		_, err := r.Totals(ctx, "far", counters)
		must(t, err)
		_, err = r.Recorded(ctx, "far", lives)
		must(t, err)
	}
	order := []int{0, 1, 2, 3, 0, 4}
	for range *sumsSteps {
		order = append(order, 2, l.IntN(len(steps)), l.IntN(2))
	}
	for n, step := range order {
		steps[step]()
		// A fold keeps only the last epoch apart, so once there has been one, only the epochs of unfolded days can be compared.
		region, folded := []string{"default", "far", clickhouse.Everywhere}[n%3], n >= 3
		for i, a := range l.accounts {
			if counters[i] = (clickhouse.CounterEpoch{AccountWindow: a}); !folded {
				counters[i].Epoch, counters[i].Span = ledger.Epoch(l.IntN(4)), policy.Window{Start: march.Add(2 * time.Second), End: march.Add(7 * time.Second)}
			}
		}
		wantTotals, err := l.Totals(ctx, region, counters)
		must(t, err)
		wantLives, err := l.Recorded(ctx, "far", lives)
		must(t, err)
		for name, r := range readers {
			totals, err := r.Totals(ctx, region, counters)
			must(t, err)
			recorded, err := r.Recorded(ctx, "far", lives)
			must(t, err)
			for i := 0; folded && i < len(totals); i += 2 {
				totals[i].Written = wantTotals[i].Written // A fold drops it from a window that has ended.
			}
			if diff := cmp.Diff(wantTotals, totals) + cmp.Diff(wantLives, recorded, dayOrder); diff != "" {
				t.Fatalf("seed %d, step %d, %s: -in full +summed\n%s", *sumsSeed, n, name, diff)
			}
			if accounts, bytes := r.Summed(); name == "with little memory" && bytes > little || name != "with little memory" && accounts < 5 {
				t.Fatalf("step %d, %s: %d accounts have sums, in %d bytes", n, name, accounts, bytes)
			}
		}
		// By now it has run out of memory. What it still sums, the first reader does too.
		if n == 2 && *sumsSteps == 0 {
			delete(readers, "with little memory")
		}
	}

	// The first release's recorders write no receipts.
	write := l.streams[0].named(ledger.ByRow, "slow", l.accounts[3], 7)
	must(t, l.InsertTallies(ctx, []*ledgerv1.Entry{write}, time.Now().Add(-3*time.Minute)))
	counters = []clickhouse.CounterEpoch{{AccountWindow: l.accounts[3]}}
	want, err := l.Totals(ctx, clickhouse.Everywhere, counters)
	must(t, err)
	got, err := readers["with every tally recent"].Totals(ctx, clickhouse.Everywhere, counters)
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("after a slow insert with no receipt: %v\n%s", err, diff)
	}
}

func TestRoutineTalliesAreLeftOutAndNothingNewIsKnown(t *testing.T) {
	t.Parallel()
	b, ctx := newTestLedger(t), t.Context()
	plain := policy.Terms{Quota: 100}
	one, late, gone, degraded := newStream("one"), newStream("late"), newStream("gone"), newStream("degraded")
	one.now, gone.now, degraded.now, degraded.epoch = dayOfMarch(2), dayOfMarch(2), dayOfMarch(2), 0
	must(t, b.RecordOperations(ctx, []*ledgerv1.Operation{{Id: "a", Body: &ledgerv1.Operation_Abandonment{Abandonment: &ledgerv1.Abandonment{Stream: "gone"}}}}))
	_, cursor, err := b.Touched(ctx, 0, march)
	must(t, err)
	wantNothingNew := func(want bool) {
		t.Helper()
		if nothing, err := b.NothingNew(ctx, cursor); err != nil || nothing != want {
			t.Errorf("nothing is new: %t, %v", nothing, err)
		}
	}
	wantNothingNew(true)
	must(t, (*chsql.DB)(b.Store).WriteReceipt(ctx, time.Now().Add(-time.Minute)))
	wantNothingNew(false)
	_, cursor, err = b.Touched(ctx, cursor, march)
	must(t, err)
	b.record(one.spendUnder(plain, monthly("routine"), 1), one.spend(monthly("repays"), 1), late.spendUnder(plain, monthly("late"), 1),
		gone.spendUnder(plain, monthly("abandoned"), 1), degraded.spendUnder(plain, monthly("degraded"), 1))
	wantNothingNew(false)
	for withRoutine, want := range map[bool]string{
		false: "abandoned false, degraded false, late false, repays false, ",
		true:  "abandoned false, degraded false, late false, repays false, routine true, ",
	} {
		touches, _, err := b.Touches(ctx, 0, clickhouse.TouchFilter{RoutineAfter: dayOfMarch(2), WithRoutine: withRoutine})
		must(t, err)
		var got string
		for _, touch := range touches {
			got += fmt.Sprintf("%s %t, ", touch.Tenant, touch.Routine)
		}
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
