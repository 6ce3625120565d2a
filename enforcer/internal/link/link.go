// Package link is an enforcer's way to Redis, in its own region and in the others. It bounds how long a
// check waits, stops asking a Redis that does not answer, and never sends a call twice.
//
// It knows nothing of accounts or claims: the caller says what to send.
package link

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"quotaledger/enforcer/internal/clock"
	"quotaledger/internal/skew"
	"quotaledger/ledger/counter"
)

// These become the detail of an `unavailable` answer, so they name no address.
var (
	ErrAway  = errors.New("no answer from Redis")
	ErrLate  = errors.New("no answer from Redis before the caller's deadline")
	ErrClock = errors.New("a Redis whose clock is not believed")
)

// Link is the way to one Redis. It is safe for concurrent use.
type Link struct {
	counters counter.Counters
	clock    *clock.Clock
	// wait is the longest that any call waits.
	wait     time.Duration
	log      *slog.Logger
	breaker  breaker
	timeouts timeouts
	// open says that checks may use the link. That of the enforcer's own region opens with the first
	// renewal, since units taken by a stream that Redis does not know of could be granted again.
	open atomic.Bool
	// disbelieved says that the latest renewal had a time that no other clock bore out. Checks stay away until one has.
	disbelieved atomic.Bool
	// proven is what Redis last said of itself.
	proven          atomic.Bool
	calls, failures atomic.Uint64
	// detached counts the calls that may outlive their checks.
	detached sync.WaitGroup
}

// Op is one call to the counters.
type Op func(context.Context, counter.Counters) error

// New returns the link to an enforcer's own Redis. It admits no check until a renewal has succeeded.
func New(counters counter.Counters, clock *clock.Clock, wait time.Duration, log *slog.Logger) *Link {
	return &Link{counters: counters, clock: clock, wait: wait, log: log}
}

// Budget is how long one check may wait for Redis, over all its calls. The zero value has not started.
type Budget struct {
	started bool
	// until is the clock's Elapsed at which the budget is spent.
	until time.Duration
	// hurried says that the caller's deadline made it shorter than the link's wait.
	hurried bool
}

// Spent is why a check got no answer within its budget.
func (b Budget) Spent() error {
	if b.hurried {
		return ErrLate
	}
	return ErrAway
}

// ForReturn is the budget for giving units back. That gets the whole wait afresh, because what is not
// returned leaks until a true up. Only the caller's deadline cuts it short.
func (b Budget) ForReturn() Budget {
	if b.hurried {
		return b
	}
	return Budget{}
}

// Left is the time that remains of a budget. It starts the budget if need be.
func (l *Link) Left(ctx context.Context, b *Budget) time.Duration {
	if b.started {
		return b.until - l.clock.Elapsed()
	}
	left := l.wait
	// A caller whose deadline has passed gains nothing from haste.
	if most, limited := clock.TimeToAnswer(ctx); limited && most > 0 && most < left {
		left, b.hurried = most, true
	}
	b.started, b.until = true, l.clock.Elapsed()+left
	return left
}

// Admits returns why a check should not call Redis now, or nil.
func (l *Link) Admits(ctx context.Context, b *Budget) error {
	switch {
	case l.Left(ctx, b) <= 0:
		return b.Spent()
	case l.disbelieved.Load():
		return ErrClock
	case !l.open.Load(), !l.breaker.allows(l.clock.Elapsed()):
		return ErrAway
	}
	return nil
}

// Call runs op for a check. A check with a short deadline may leave first, with ErrLate. Then op still
// gets the whole wait, so that the deadline neither leaks units nor opens the breaker, and if op
// succeeds, orphaned runs to deal with what it took. orphaned may be nil.
func (l *Link) Call(ctx context.Context, b *Budget, op Op, orphaned func()) error {
	l.calls.Add(1)
	left := l.Left(ctx, b)
	if !b.hurried {
		return l.run(ctx, left, op)
	}
	// Whichever of the two sides sets settled first decides whether the check gets the result.
	var settled atomic.Bool
	done := make(chan error, 1)
	l.detached.Go(func() {
		err := l.run(ctx, l.wait, op)
		if !settled.Swap(true) {
			done <- err
		} else if err == nil && orphaned != nil {
			orphaned()
		}
	})
	timer := time.NewTimer(left)
	defer timer.Stop()
	select {
	case err := <-done:
		return err
	case <-timer.C:
		if settled.Swap(true) {
			return <-done
		}
		return ErrLate
	}
}

// Run runs op with the whole wait, for work that has no caller's deadline to keep.
func (l *Link) Run(ctx context.Context, op Op) error { return l.run(ctx, l.wait, op) }

// GiveBack returns units with the whole wait. What Redis does not get drains, expires or is trued up.
func (l *Link) GiveBack(ctx context.Context, changes []counter.Change) {
	if len(changes) > 0 {
		l.calls.Add(1)
		_ = l.Run(ctx, func(ctx context.Context, counters counter.Counters) error { return counters.GiveBack(ctx, changes) })
	}
}

// run never retries: the script may have run, and a second run would take the units twice.
func (l *Link) run(ctx context.Context, wait time.Duration, op Op) error {
	bounded := l.timeouts.begin(ctx, wait)
	defer l.timeouts.end(bounded)
	began := l.clock.Elapsed()
	err := op(bounded, l.counters)
	if err == nil {
		if l.breaker.succeeded() {
			l.log.Info("Redis answers again")
		}
		return nil
	}
	l.failures.Add(1)
	// A call that had only the last of a check's budget says little about Redis.
	if wait >= l.wait/2 && l.breaker.failed(began, l.clock.Elapsed()) {
		l.log.Warn("Redis is not answering; deciding by local allowances", "error", err)
	}
	return ErrAway
}

// Renew registers the enforcer's streams. If Redis's time is believed, it corrects the clock and opens the link to checks.
func (l *Link) Renew(ctx context.Context, renewal counter.Renewal) (pulse counter.Pulse, err error) {
	sent := l.clock.Elapsed()
	var doubt error
	err = l.Run(ctx, func(ctx context.Context, counters counter.Counters) (err error) {
		if pulse, err = l.clock.Guard.Renew(ctx, counters, renewal); errors.Is(err, skew.ErrDisbelieved) {
			doubt, err = err, nil
		}
		return err
	})
	switch {
	case err != nil:
		return pulse, err
	case doubt != nil:
		if !l.disbelieved.Swap(true) {
			l.log.Warn("deciding by local allowances", "cause", doubt)
		}
		return pulse, ErrClock
	}
	l.clock.Observe(sent, l.clock.Elapsed(), pulse.Now)
	l.proven.Store(pulse.Proven)
	l.open.Store(true)
	if l.disbelieved.Swap(false) {
		l.log.Info("Redis's clock is believed again")
	}
	return pulse, nil
}

// Renewed reports whether a renewal has ever succeeded.
func (l *Link) Renewed() bool { return l.open.Load() }

// Proven is what Redis last said of itself.
func (l *Link) Proven() bool { return l.proven.Load() }

// SawUnproven notes that a take found Redis unproven. The next renewal asks again.
func (l *Link) SawUnproven() { l.proven.Store(false) }

// BreakerOpen reports whether Redis is taken to be away.
func (l *Link) BreakerOpen() bool { return l.breaker.isOpen() }

// Calls counts the uses of Call and GiveBack.
func (l *Link) Calls() uint64 { return l.calls.Load() }

// Failures counts the calls of any kind that got no answer in time.
func (l *Link) Failures() uint64 { return l.failures.Load() }
