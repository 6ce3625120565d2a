package verify

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

const (
	// ledgerWait is how long a comparison waits for the entries that were still on their way when it read Redis.
	ledgerWait = 10 * time.Second
	// Without --wait, an account that got a tally this recently may still have a lease out, or a raise
	// to come, and is read up to busyRounds times.
	busyWithin = 10 * time.Second
	busyRounds = 4
	// looksAtOnce share a trip to Redis.
	looksAtOnce = 512
)

// reading is one counter beside the ledger.
type reading struct {
	ledger.AccountWindow
	redis, ledger int64
	exists        bool
}

func (v *verifier) checkCounters(ctx context.Context) error {
	now, err := v.Counters.Time(ctx)
	if err != nil {
		return err
	}
	accounts, err := v.Store.OpenWindows(ctx, now)
	if v.report.Counters = len(accounts); err != nil || len(accounts) == 0 {
		return err
	}
	if proven, err := v.awaitProof(ctx); err != nil || !proven {
		v.differ(Difference{Kind: Counter}, "Redis is unproven: it restarted, failed over or was flushed, and no reconciler has trued it up yet")
		return err
	}
	var wrong []reading
	for round := 1; len(accounts) > 0; round++ {
		differing, err := v.compare(ctx, accounts)
		if err != nil {
			return err
		}
		again := func(ledger.AccountWindow) bool { return time.Now().Before(v.deadline) }
		if v.Wait == 0 && round < busyRounds && len(differing) > 0 {
			if again, err = v.busy(ctx, now); err != nil {
				return err
			}
		}
		var leased []ledger.AccountWindow
		accounts = nil
		for _, r := range differing {
			if round > 1 && !again(r.AccountWindow) {
				wrong = append(wrong, r)
			} else if accounts = append(accounts, r.AccountWindow); r.redis > r.ledger {
				leased = append(leased, r.AccountWindow)
			}
		}
		if err := v.recall(ctx, leased); err != nil {
			return err
		}
	}
	for _, r := range wrong[:min(len(wrong), clickhouse.MaxDifferences)] {
		if d := (Difference{Kind: Counter, Account: r.AccountWindow}); r.exists {
			v.differ(d, "%s: Redis counts %d units, and the ledger %d", r.AccountWindow, r.redis, r.ledger)
		} else {
			v.differ(d, "%s: Redis has no counter, and the ledger counts %d units", r.AccountWindow, r.ledger)
		}
	}
	return nil
}

// recall waits until the accounts' lasting leases are back. A look at a counter recalls them.
func (v *verifier) recall(ctx context.Context, accounts []ledger.AccountWindow) error {
	if len(accounts) == 0 {
		return nil
	}
	var looks errgroup.Group
	looks.SetLimit(looksAtOnce)
	for _, a := range accounts {
		looks.Go(func() error {
			_, err := v.Counters.Take(ctx, counter.Take{Look: true, Claims: []counter.Claim{{AccountWindow: a}}})
			return err
		})
	}
	if err := looks.Wait(); err != nil {
		return err
	}
	return pause(ctx, counter.GrantLife)
}

func (v *verifier) awaitProof(ctx context.Context) (bool, error) {
	for {
		if proven, err := v.Counters.Proven(ctx); proven || err != nil || time.Now().After(v.deadline) {
			return proven, err
		}
		if err := pause(ctx, pollEvery); err != nil {
			return false, err
		}
	}
}

func (v *verifier) busy(ctx context.Context, now policy.Instant) (func(ledger.AccountWindow) bool, error) {
	accounts, err := v.Store.Recently(ctx, busyWithin, now)
	busy := make(map[ledger.AccountWindow]bool, len(accounts))
	for _, a := range accounts {
		busy[a] = true
	}
	return func(a ledger.AccountWindow) bool { return busy[a] }, err
}

// compare returns the counters that differ from the ledger by more than what was on its way to it.
//
// It reads the ledger, then Redis, and then the ledger again once that is complete up to the reading
// of Redis. An idle counter must equal both totals. A moving one may lie beyond them by as much as
// twice what moved, which covers its leases, since they follow a second's demand for a while after a recall.
func (v *verifier) compare(ctx context.Context, accounts []ledger.AccountWindow) ([]reading, error) {
	before, err := v.totals(ctx, accounts)
	if err != nil {
		return nil, err
	}
	states, err := v.Counters.Read(ctx, accounts)
	if err != nil {
		return nil, err
	}
	var unequal []reading
	for i, state := range states {
		if r := (reading{accounts[i], max(0, state.Used()), before[i], state.Exists}); r.redis != r.ledger {
			unequal = append(unequal, r)
		}
	}
	if len(unequal) == 0 {
		return nil, nil
	}
	read, err := v.Counters.Time(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := v.await(ctx, read, time.Now().Add(ledgerWait)); err != nil {
		return nil, err
	}
	// A counter may expire with its window.
	unequal = slices.DeleteFunc(unequal, func(r reading) bool { return r.Window.End <= read })
	accounts = make([]ledger.AccountWindow, len(unequal))
	for i, r := range unequal {
		accounts[i] = r.AccountWindow
	}
	after, err := v.totals(ctx, accounts)
	if err != nil {
		return nil, err
	}
	var differing []reading
	for i, r := range unequal {
		low, high := min(r.ledger, after[i]), max(r.ledger, after[i])
		if slack := 2 * (high - low); r.redis < low-slack || r.redis > high+slack {
			r.ledger = after[i]
			differing = append(differing, r)
		}
	}
	return differing, nil
}

func (v *verifier) totals(ctx context.Context, accounts []ledger.AccountWindow) ([]int64, error) {
	counters := make([]clickhouse.CounterEpoch, len(accounts))
	for i, a := range accounts {
		counters[i].AccountWindow = a
	}
	totals, err := v.Homes.Totals(ctx, v.Store, v.Region, counters, policy.InstantOf(time.Now()))
	used := make([]int64, len(totals))
	for i, t := range totals {
		used[i] = max(0, t.Outside)
	}
	return used, err
}
