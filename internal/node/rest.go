package node

import (
	"context"
	"time"

	"quotaledger/internal/loop"
	"quotaledger/ledger/counter"
)

const (
	// longestRest keeps an idle region's watermark younger than the 30 s at which `status` fails.
	longestRest = 24 * time.Second
	// wakeEvery is how soon a process's work ends a rest.
	wakeEvery = 500 * time.Millisecond
)

// rest returns the time between an idle enforcer's heartbeats, or 0 if the region never rests. One of
// several does not, because the others wait for its watermark and cannot wake it.
func (n *Node) rest() time.Duration {
	if len(n.config.Regions) > 0 {
		return 0
	}
	return min(longestRest, n.config.Recorder.AbandonAfter/2)
}

// wakeWhile returns the task that keeps the region awake while busy says so.
func wakeWhile(counters *counter.Redis, busy func() bool) func(context.Context) error {
	job := loop.Job{
		Pass: func(ctx context.Context) error {
			if !busy() {
				return nil
			}
			return counters.Wake(ctx)
		},
		Timeout: connectWait, Pause: loop.Every(wakeEvery),
		// The role reports a Redis that is away, and enforcers do not rest without one.
		Failing: func(error) {}, Recovered: func() {},
	}
	return task(job)
}

// KeepAwake keeps the region from resting until stop is called, for a command that waits for the watermark.
// One that has no Redis, or may not write to it, only waits longer.
func (s *Stores) KeepAwake(ctx context.Context) (stop func()) {
	counters, err := s.countersUnchecked()
	if err != nil {
		return func() {}
	}
	ctx, stop = context.WithCancel(ctx)
	go func() { _ = wakeWhile(counters, func() bool { return true })(ctx) }() // It returns no error.
	return stop
}

// growing returns a function that reports whether the count has changed since its last call.
func growing(count func() uint64) func() bool {
	var last uint64
	return func() bool {
		before := last
		last = count()
		return last != before
	}
}
