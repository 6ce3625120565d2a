package release

import (
	"context"
	"time"

	"quotaledger/policy"
)

// catchUpEvery is the longest that a follower goes without asking the log where it ends.
const catchUpEvery = 5 * time.Second

// Stale reports whether the follower last caught up with the log longer ago than the TTL of the release
// in force. A restart does not renew that time. It takes no lock.
func (f *Follower) Stale() bool { return f.stale.Load() }

// catchUp reads both topics to their ends, and notes the time, from which staleness is counted.
func (f *Follower) catchUp(ctx context.Context, wait time.Duration) error {
	asked := time.Now()
	topicID, err := f.tenants.catchUp(ctx, wait)
	if err != nil {
		return err
	}
	if f.snapshot != nil {
		f.saved(f.snapshot.settle(topicID))
	}
	if _, err := f.releases.catchUp(ctx, wait); err != nil {
		return err
	}
	f.mu.Lock()
	if asked.After(f.caughtUpAt) {
		f.caughtUpAt = asked
	}
	f.mu.Unlock()
	f.updateStale(time.Now())
	if f.folder != nil {
		_ = f.folder.saveCaughtUpAt(asked) // An older time only makes the next start stale sooner.
	}
	return nil
}

func (f *Follower) keepCatchingUp(ctx context.Context) {
	var failing bool
	for {
		err := f.catchUp(ctx, catchUpTimeout)
		if ctx.Err() != nil {
			return
		}
		if err != nil && !failing {
			f.options.Logger.Warn("cannot follow releases; the last good one stays in force", "error", err)
		} else if err == nil && failing {
			f.options.Logger.Info("following releases again")
		}
		failing = err != nil
		wait := catchUpEvery
		if ttl := f.ttl(time.Now()); ttl > 0 {
			wait = min(wait, ttl/4)
		}
		if failing {
			wait = min(wait, time.Second)
		}
		if !pause(ctx, wait) {
			return
		}
	}
}

// ttl returns the TTL of the release in force, or 0 without one.
func (f *Follower) ttl(now time.Time) time.Duration {
	current := f.history.At(policy.InstantOf(now))
	if current == nil {
		return 0
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.ttls[current.Version]
}

func (f *Follower) updateStale(now time.Time) {
	ttl := f.ttl(now)
	f.mu.Lock()
	defer f.mu.Unlock()
	stale := ttl > 0 && now.Sub(f.caughtUpAt) > ttl
	if was := f.stale.Swap(stale); stale && !was {
		f.options.Logger.Error("the policy is stale: no word from the releases topic within its TTL", "ttl", ttl, "heard", f.caughtUpAt)
	} else if was && !stale {
		f.options.Logger.Info("the policy is current again")
	}
}

// pause waits, and reports whether ctx is still alive.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
