package enforcer

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// These are the details of an `unavailable` answer, so they name no address.
var (
	errAway     = errors.New("no answer from Redis")
	errLate     = errors.New("no answer from Redis before the caller's deadline")
	errUnproven = errors.New("an unproven Redis, which waits for a reconciler")
	errSkewed   = errors.New("no grant from Redis that could be recorded before it expired")
)

// link is the way to Redis: its deadline, its breaker, and what was last heard from it.
type link struct {
	clock   *Clock
	wait    time.Duration
	log     *slog.Logger
	breaker breaker
	// tried and registered say that a renewal has ended, and that one has succeeded.
	tried, registered, proven atomic.Bool
	calls, failures           atomic.Uint64
	// detached counts the calls that may outlive their callers.
	detached sync.WaitGroup
}

// patience is how long one check may wait for Redis, over all its calls.
type patience struct {
	// until is a Clock.elapsed, and 0 before the first call.
	until int64
	// hurried says that the caller's deadline set it.
	hurried bool
}

// left starts the patience if need be.
func (l *link) left(ctx context.Context, p *patience) time.Duration {
	if p.until != 0 {
		return -l.clock.since(p.until)
	}
	left := l.wait
	// A caller whose deadline has passed gains nothing from haste, and its decision is still recorded.
	if most, limited := timeToAnswer(ctx); limited && most > 0 && most < left {
		left, p.hurried = most, true
	}
	p.until = l.clock.elapsed() + left.Microseconds()
	return left
}

// timeToAnswer is the time to the caller's deadline, less a margin for the journal and the way back.
func timeToAnswer(ctx context.Context) (time.Duration, bool) {
	deadline, limited := ctx.Deadline()
	if !limited {
		return 0, false
	}
	left := time.Until(deadline)
	return left - min(left/4, 50*time.Millisecond), true
}

// admits returns why a check should not call Redis now, or nil.
func (l *link) admits(ctx context.Context, p *patience) error {
	switch {
	case l.left(ctx, p) <= 0 && p.hurried:
		return errLate
	case l.left(ctx, p) <= 0, !l.registered.Load(), !l.breaker.allows(l.clock.elapsed()):
		return errAway
	}
	return nil
}

// call runs op for a check. A hurried check may leave first: op still gets the whole wait, so that a
// short deadline neither leaks units nor trips the breaker, and then orphaned runs if op succeeded.
func (l *link) call(ctx context.Context, p *patience, op func(context.Context) error, orphaned func()) error {
	left := l.left(ctx, p)
	if !p.hurried {
		return l.run(ctx, left, op)
	}
	var claimed atomic.Bool
	done := make(chan error, 1)
	l.detached.Go(func() {
		err := l.run(ctx, l.wait, op)
		if !claimed.Swap(true) {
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
		if claimed.Swap(true) {
			return <-done
		}
		return errLate
	}
}

// run never retries: the script may have run, and a second run would take the units twice.
func (l *link) run(ctx context.Context, wait time.Duration, op func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), wait)
	defer cancel()
	began := l.clock.elapsed()
	err := op(ctx)
	if err == nil {
		if l.breaker.succeeded() {
			l.log.Info("Redis answers again")
		}
		return nil
	}
	l.failures.Add(1)
	if hadItsChance := wait >= l.wait/2; hadItsChance && l.breaker.failed(began, l.clock.elapsed()) {
		l.log.Warn("Redis is not answering; deciding by local allowances", "error", err)
	}
	return errAway
}
