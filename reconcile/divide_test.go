package reconcile_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	"quotaledger/reconcile"
)

func TestReconcilersDivideTheBucketsAndTakeOver(t *testing.T) {
	t.Parallel()
	const tenants = 40
	b, ctx := newBulk(t), t.Context()
	var later time.Duration
	var reconcilers [2]*reconcile.Reconciler
	for i := range reconcilers {
		config := b.config()
		config.Lead, config.NewToken, config.SealEvery = b.counters.Lead, func() string { return fmt.Sprint(i) }, time.Hour
		config.History = policy.NewHistory(policy.PrivateKey{})
		config.Join = func(ctx context.Context, m counter.Member) ([]string, error) {
			m.Now = m.Now.Add(later)
			return b.counters.Join(ctx, m)
		}
		reconcilers[i] = reconcile.New(config)
	}
	first, second := reconcilers[0], reconcilers[1]
	accounts, names := make([]ledger.AccountWindow, tenants), make([]ledger.Account, tenants)
	for i := range accounts {
		accounts[i] = acme
		accounts[i].Tenant = fmt.Sprint(i)
		names[i] = accounts[i].Account
	}
	holding := func(units int64) (n int) {
		states, err := b.counters.Read(ctx, accounts)
		b.check(err)
		for _, s := range states {
			if s.Used() == units {
				n++
			}
		}
		return n
	}

	// The second has joined, and has yet to make a pass.
	now, err := b.counters.Time(ctx)
	b.check(err)
	_, err = b.counters.Join(ctx, counter.Member{Job: "reconciler", Name: "reconciler-1", Now: now, Life: time.Hour, Renew: true})
	b.check(err)
	b.settle(tenants, "toString(number % 40)", time.Hour)
	b.check(first.Pass(ctx))
	firsts := holding(1)
	positions, err := b.counters.ReadPositions(ctx, names)
	b.check(err)
	restored := 0
	for _, p := range positions {
		if p.Restored {
			restored++
		}
	}
	if firsts < tenants/4 || firsts > tenants*3/4 || restored != firsts {
		t.Errorf("one of two has raised %d of %d accounts, and marked the positions of %d as written", firsts, tenants, restored)
	}
	b.check(second.Pass(ctx))
	if holding(1) != tenants || first.Stats().Buckets+second.Stats().Buckets != counter.Buckets {
		t.Errorf("%d accounts are raised, by %+v and %+v", holding(1), first.Stats(), second.Stats())
	}
	if leader, err := b.counters.Leader(ctx, "reconciler"); err != nil || leader == strings.ToUpper(leader) {
		t.Errorf("the first release's reconcilers stand by for %q: %v", leader, err)
	}

	// The second pauses, and the first's cursor passes the usage of its accounts.
	b.settle(tenants, "toString(number % 40)", 0)
	b.check(first.Pass(ctx))
	if holding(2) != firsts {
		t.Errorf("while the second may be live, %d accounts are raised, want %d", holding(2), firsts)
	}
	b.check(b.store.Conn().Exec(ctx, "ALTER TABLE tallies UPDATE inserted_at = inserted_at - 60 WHERE true SETTINGS mutations_sync = 1"))
	b.check(first.Pass(ctx))
	later = 3 * time.Hour
	b.check(first.Pass(ctx))
	if holding(2) != tenants || first.Stats().Buckets != counter.Buckets {
		t.Errorf("after the takeover, %d accounts are raised, by %+v", holding(2), first.Stats())
	}
}
