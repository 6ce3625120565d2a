package release

import (
	"context"
	"time"

	"quotaledger/policy"
)

// hearEvery is the longest that a follower goes without asking the log where it ends.
const hearEvery = 5 * time.Second

// Stale reports whether the follower has had no word from the log within the TTL of the release in
// force. A restart does not renew that time. It takes no lock.
func (f *Follower) Stale() bool { return f.stale.Load() }

// hear catches up with both topics.
func (f *Follower) hear(ctx context.Context) error {
	asked := time.Now()
	for _, feed := range []*feed{f.tenants, f.releases} {
		if err := feed.catchUp(ctx); err != nil {
			return err
		}
	}
	f.mu.Lock()
	if asked.After(f.heard) {
		f.heard = asked
	}
	f.mu.Unlock()
	f.judgeStaleness(time.Now())
	if f.folder != nil {
		_ = f.folder.saveHeard(asked) // An older time only makes the next start stale sooner.
	}
	return nil
}

func (f *Follower) keepHearing(ctx context.Context) {
	var failing bool
	for {
		err := f.hear(ctx)
		if ctx.Err() != nil {
			return
		}
		if err != nil && !failing {
			f.options.Logger.Warn("cannot follow releases; the last good one stays in force", "error", err)
		} else if err == nil && failing {
			f.options.Logger.Info("following releases again")
		}
		failing = err != nil
		wait := hearEvery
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

// ttl returns that of the release in force, or 0 without one.
func (f *Follower) ttl(now time.Time) time.Duration {
	current := f.history.At(policy.InstantOf(now))
	if current == nil {
		return 0
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.ttls[current.Version]
}

func (f *Follower) judgeStaleness(now time.Time) {
	ttl := f.ttl(now)
	f.mu.Lock()
	defer f.mu.Unlock()
	stale := ttl > 0 && now.Sub(f.heard) > ttl
	if was := f.stale.Swap(stale); stale && !was {
		f.options.Logger.Error("the policy is stale: no word from the releases topic within its TTL", "ttl", ttl, "heard", f.heard)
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
