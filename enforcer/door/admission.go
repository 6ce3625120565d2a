package door

import (
	"context"
	"sync"
	"time"
)

const (
	// checksPerProcessor is how many checks are admitted at once for each processor. That is a few
	// milliseconds of work, and a few megabytes.
	checksPerProcessor = 1000
	// longestRound is how long admitted checks can keep others out. A check that takes longer is
	// waiting for a store and not using a processor, so it stops being counted.
	longestRound = 100 * time.Millisecond
)

// admission is a semaphore that bounds the checks being decided at once, and admits calls in the order
// of their arrival. Without it every call that gRPC has read would take its working memory and then
// wait for a lock, where the shedder cannot see the wait.
type admission struct {
	// capacity is the most checks admitted at once. A batch that is larger is admitted alone.
	capacity int
	// queue orders the waiting calls: the first has sent to it, and the others block in their send.
	// Go serves a channel's senders in order.
	queue chan struct{}
	// released wakes the first waiting call when a permit is given back.
	released chan struct{}

	mu sync.Mutex
	// admitted counts the checks whose permits are of this round and have not been released.
	admitted int
	// waiting counts the calls in the queue. While it is above 0, a new call must join them.
	waiting int
	// round rises each time that admitted is reset, which voids the permits of earlier rounds.
	round uint64
	// roundBegan is when admitted last rose from 0.
	roundBegan time.Time
}

// permit is what an admitted call holds. It must be released exactly once.
type permit struct {
	round  uint64
	checks int
}

// split moves one check to a permit of its own.
func (p *permit) split() permit {
	one := permit{p.round, min(1, p.checks)}
	p.checks -= one.checks
	return one
}

func newAdmission(capacity int) *admission {
	return &admission{capacity: capacity, queue: make(chan struct{}, 1), released: make(chan struct{}, 1)}
}

// acquire waits until the checks of a call that arrived now can be admitted, and returns when that was.
// If ctx ends first, the call leaves the queue with a permit for nothing: all that is left to do for it is
// to drop its checks, or to record usage that has happened.
func (a *admission) acquire(ctx context.Context, checks int, now time.Time) (permit, time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.waiting > 0 || !a.fits(checks, now) {
		if now = a.wait(ctx, checks); ctx.Err() != nil {
			return permit{}, now
		}
	}
	if a.admitted == 0 {
		a.roundBegan = now
	}
	a.admitted += checks
	return permit{a.round, checks}, now
}

// fits reports whether the checks can be admitted. If they would exceed the capacity and the round
// has lasted longestRound, it starts a new round, in which they can.
func (a *admission) fits(checks int, now time.Time) bool {
	if a.admitted+checks > a.capacity && now.Sub(a.roundBegan) >= longestRound {
		a.round, a.admitted = a.round+1, 0
	}
	return a.admitted == 0 || a.admitted+checks <= a.capacity
}

// wait queues until the checks fit or ctx ends, and returns the time. It is called with the lock, and returns with it.
func (a *admission) wait(ctx context.Context, checks int) time.Time {
	a.waiting++
	defer func() { a.waiting-- }()
	a.mu.Unlock()
	select {
	case a.queue <- struct{}{}:
		a.mu.Lock()
	case <-ctx.Done():
		a.mu.Lock()
		return time.Now()
	}
	now := time.Now()
	for ; ctx.Err() == nil && !a.fits(checks, now); now = time.Now() {
		roundEnd := time.NewTimer(longestRound - now.Sub(a.roundBegan))
		a.mu.Unlock()
		select {
		case <-a.released:
		case <-ctx.Done():
		case <-roundEnd.C:
		}
		roundEnd.Stop()
		a.mu.Lock()
	}
	<-a.queue
	return now
}

func (a *admission) release(p permit) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if p.round != a.round {
		return
	}
	if a.admitted -= p.checks; a.waiting > 0 {
		select {
		case a.released <- struct{}{}:
		default:
		}
	}
}
