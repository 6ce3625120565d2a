package link_test

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"quotaledger/enforcer/internal/claimtest"
	"quotaledger/enforcer/internal/clock"
	"quotaledger/enforcer/internal/link"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

func newLink(t *testing.T, now *policy.Instant, wait time.Duration) *link.Link {
	t.Helper()
	counters := counter.NewMemory(func() policy.Instant { return *now }, rand.Uint64)
	l := link.New(counters, clock.New(func() time.Time { return now.Time() }), wait, slog.New(slog.DiscardHandler))
	claimtest.Want(t, "before the first renewal", l.Admits(t.Context(), new(link.Budget)), link.ErrAway)
	if _, err := l.Renew(t.Context(), counter.Renewal{Enforcer: "e", Live: "s"}); err != nil {
		t.Fatal(err)
	}
	return l
}

func TestThreeFailuresOpenTheBreakerAndATrialClosesIt(t *testing.T) {
	now := claimtest.Noon
	l := newLink(t, &now, time.Second)
	admits := func() error { return l.Admits(t.Context(), new(link.Budget)) }
	for range 3 {
		claimtest.Want(t, "while closed", admits(), nil)
		_ = l.Run(t.Context(), func(context.Context, counter.Counters) error { return errors.New("refused") })
	}
	claimtest.Want(t, "once open", admits(), link.ErrAway)
	now = now.Add(time.Second)
	claimtest.Want(t, "the trial", admits(), nil)
	claimtest.Want(t, "beside the trial", admits(), link.ErrAway)
	_ = l.Run(t.Context(), func(context.Context, counter.Counters) error { return nil })
	claimtest.Want(t, "after a success", admits(), nil)
}

func TestABudgetCoversAllOfAChecksCalls(t *testing.T) {
	now := claimtest.Noon
	l := newLink(t, &now, time.Second)
	var budget link.Budget
	claimtest.Want(t, "at first", l.Left(t.Context(), &budget), time.Second)
	now = now.Add(time.Second)
	claimtest.Want(t, "once spent", l.Admits(t.Context(), &budget), link.ErrAway)
	budget = budget.ForReturn()
	claimtest.Want(t, "for giving back", l.Left(t.Context(), &budget), time.Second)
}

func TestACallOutlivesAHurriedCheck(t *testing.T) {
	now := claimtest.Noon
	l := newLink(t, &now, 2*time.Hour)
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	var budget link.Budget
	now = now.Add(l.Left(ctx, &budget))
	reply, orphaned := make(chan error), make(chan struct{})
	err := l.Call(ctx, &budget, func(context.Context, counter.Counters) error { return <-reply }, func() { close(orphaned) })
	claimtest.Want(t, "the check's error", err, link.ErrLate)
	reply <- nil
	<-orphaned
	claimtest.Want(t, "failures", l.Failures(), 0)
}

func TestCallsThatShareATimeoutEndAtItAndNotWithEachOtherOrTheirCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type key struct{}
		now := claimtest.Noon
		l := newLink(t, &now, time.Second)
		var calls sync.WaitGroup
		calls.Go(func() {
			_ = l.Run(t.Context(), func(context.Context, counter.Counters) error { time.Sleep(20 * time.Millisecond); return nil })
		})
		for after, waits := range map[time.Duration]time.Duration{10 * time.Millisecond: 990 * time.Millisecond, 100 * time.Millisecond: time.Second} {
			calls.Go(func() {
				time.Sleep(after)
				caller, leave := context.WithCancel(context.WithValue(t.Context(), key{}, after))
				leave()
				_ = l.Run(caller, func(ctx context.Context, _ counter.Counters) error {
					began := time.Now()
					<-ctx.Done()
					claimtest.Want(t, "the wait", time.Since(began), waits)
					claimtest.Want(t, "the cause", context.Cause(ctx), context.DeadlineExceeded)
					claimtest.Want(t, "the caller's value", ctx.Value(key{}), any(after))
					return ctx.Err()
				})
			})
		}
		calls.Wait()
	})
}
