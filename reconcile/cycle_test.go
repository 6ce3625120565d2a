package reconcile_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	"quotaledger/reconcile"
)

// askedLedger is the real ledger, with a watermark and a cost of totals that the test sets. It notes what it is asked.
type askedLedger struct {
	*clickhouse.Store
	now *policy.Instant
	// ranges holds the first and last tenant of each read of totals.
	ranges          [][2]string
	repaid, touches int
}

func (l *askedLedger) Watermark(context.Context, string) (policy.Instant, error) { return *l.now, nil }

func (l *askedLedger) Totals(ctx context.Context, region string, counters []clickhouse.CounterEpoch) ([]clickhouse.Total, error) {
	*l.now = l.now.Add(50 * time.Millisecond)
	l.ranges = append(l.ranges, [2]string{counters[0].Tenant, counters[len(counters)-1].Tenant})
	return l.Store.Totals(ctx, region, counters)
}

func (l *askedLedger) Repaid(ctx context.Context, accounts []ledger.AccountWindow) ([]clickhouse.Repayment, error) {
	l.repaid++
	return l.Store.Repaid(ctx, accounts)
}

func (l *askedLedger) Touches(ctx context.Context, since clickhouse.Cursor, filter clickhouse.TouchFilter) ([]clickhouse.Touch, clickhouse.Cursor, error) {
	l.touches++
	return l.Store.Touches(ctx, since, filter)
}

func TestManyTrueUpsGoInOrderAndGatherAndThenPassesAreShort(t *testing.T) {
	t.Parallel()
	const tenants = 5000
	b, ctx := newBulk(t), t.Context()
	now := policy.InstantOf(time.Now().Truncate(time.Minute))
	memory, asked := counter.NewMemory(func() policy.Instant { return now }, rand.Uint64), &askedLedger{Store: b.store, now: &now}
	p, err := policy.Parse("policy.yaml", []byte("plans: {free: {limits: {total: {quota: 100/lifetime}}}}\ndefault_plan: free"))
	b.check(err)
	config := b.config()
	config.Counters, config.Ledger, config.History = memory, asked, policy.NewHistory(policy.PrivateKey{})
	config.CatchUp = func(context.Context) error { return nil }
	b.check(config.History.AddRelease(policy.Release{Version: 1, Effective: 1, Policy: p}))
	r := reconcile.New(config)
	passAfter := func(wait time.Duration) {
		now = now.Add(wait)
		b.check(r.Pass(ctx))
	}
	leak := func(tenant string) {
		of := acme
		of.Tenant = tenant
		_, err := memory.Take(ctx, counter.Take{Claims: []counter.Claim{{AccountWindow: of, Terms: terms, Need: 1}}})
		b.check(err)
	}
	wantTrueUps := func(when string, want uint64) {
		t.Helper()
		if got := r.Stats().TrueUps; got != want {
			t.Fatalf("%s, there have been %d true ups, want %d", when, got, want)
		}
	}

	for i := range tenants {
		leak(fmt.Sprint(i))
	}
	passAfter(2 * time.Second)
	leak("later")
	leak("degraded")
	passAfter(59 * time.Second)
	passAfter(2 * time.Second)
	wantTrueUps("a minute on", tenants)
	if len(asked.ranges) != 2 || asked.ranges[0][1] >= asked.ranges[1][0] || asked.repaid > 0 {
		t.Errorf("the ledger was asked for the totals of %v, and %d times what limits repay that never lend", asked.ranges, asked.repaid)
	}

	// Those took 100 ms, so the next gather for 10 s. Degraded usage brings an early seal, whose true up does not wait.
	b.settle(1, "'degraded'", 0)
	b.check(b.store.Conn().Exec(ctx, "ALTER TABLE tallies UPDATE approximate = true, spent = 0 WHERE true SETTINGS mutations_sync = 1"))
	for range 3 {
		passAfter(2 * time.Second)
	}
	wantTrueUps("while they gather", tenants+1)
	b.check(b.store.Conn().Exec(ctx, "TRUNCATE TABLE tallies"))
	passAfter(5 * time.Second)
	wantTrueUps("after that", tenants+2)

	passAfter(2 * time.Second)
	before := asked.touches
	if passAfter(2 * time.Second); asked.touches != before {
		t.Error("with nothing new and nothing due, a pass listed the new tallies")
	}
	b.settle(7, "'acme'", 0)
	passAfter(2 * time.Second)
	if states, _ := memory.Read(ctx, []ledger.AccountWindow{acme}); states[0].Used() != 7 {
		t.Errorf("after a rest, new usage left the counter at %+v", states[0])
	}
}

func TestEveryRegionKeepsTheCountOfAHomeQuota(t *testing.T) {
	t.Parallel()
	b, ctx := newBulk(t), t.Context()
	p, err := policy.Parse("policy.yaml", []byte("regions: [default, next]\ndefault_plan: p\nplans: {p: {limits: {total: {quota: 100/lifetime, scope: home}}}}"))
	b.check(err)
	history := policy.NewHistory(policy.PrivateKey{})
	b.check(history.AddRelease(policy.Release{Version: 1, Effective: 1, Policy: p}))
	config := b.config()
	config.Region, config.Homes = "next", &reconcile.Homes{History: history, CompleteUpTo: b.store.CompleteUpTo}
	r := reconcile.New(config)
	b.check(r.Pass(ctx))

	// The present home's Redis granted these, so nothing else tells the next home of them.
	b.check(b.store.Conn().Exec(ctx, fmt.Sprintf(`
		INSERT INTO tallies (fold_day, day, tenant, limit_name, window_start, window_end, stream, time, epoch, precedence, region, spent, quota)
		SELECT today(), today(), 'acme', 'total', toDateTime64(0, 6, 'UTC'), fromUnixTimestamp64Micro(toInt64(%d)), 's', now64(6) + 60, 1, 1, 'default', 7, 100`,
		policy.Forever)))
	b.check(r.Pass(ctx))
	if states, err := b.counters.Read(ctx, []ledger.AccountWindow{acme}); err != nil || states[0].Used() != 7 {
		t.Errorf("the counter that would serve if the home moved is %+v, %v", states, err)
	}
}
