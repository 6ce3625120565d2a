package door

import (
	"sync"
	"time"
)

const (
	// checksPerProcessor is a few milliseconds of work, and a few megabytes.
	checksPerProcessor = 1000
	// longestTurn is how long a check counts against the room. One that takes longer is waiting for
	// a store, and must not hold up the others.
	longestTurn = 100 * time.Millisecond
)

// turnstile bounds the checks that are being decided at once. Without it every call that gRPC has read
// would take its working memory and then wait for a lock, where the shedder cannot see the wait.
type turnstile struct {
	room int
	// line is held by the call that is next. Go serves a channel's senders in order.
	line chan struct{}
	left chan struct{}

	mu sync.Mutex
	// inside counts the checks that entered in this round and have not left.
	inside, waiting int
	round           uint64
	roundBegan      time.Time
}

// turn is what a call gives back as it leaves.
type turn struct {
	round  uint64
	checks int
}

func newTurnstile(room int) *turnstile {
	return &turnstile{room: room, line: make(chan struct{}, 1), left: make(chan struct{}, 1)}
}

// enter waits for room for a call that arrived now, and returns the time at which it had it.
func (t *turnstile) enter(checks int, now time.Time) (turn, time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waiting > 0 || !t.fits(checks, now) {
		now = t.wait(checks)
	}
	if t.inside == 0 {
		t.roundBegan = now
	}
	t.inside += checks
	return turn{t.round, checks}, now
}

// fits starts a new round if the room is full and this one is over.
func (t *turnstile) fits(checks int, now time.Time) bool {
	if t.inside+checks > t.room && now.Sub(t.roundBegan) >= longestTurn {
		t.round, t.inside = t.round+1, 0
	}
	return t.inside == 0 || t.inside+checks <= t.room
}

// wait is called with the lock, and returns with it.
func (t *turnstile) wait(checks int) time.Time {
	t.waiting++
	t.mu.Unlock()
	t.line <- struct{}{}
	t.mu.Lock()
	now := time.Now()
	for ; !t.fits(checks, now); now = time.Now() {
		roundEnd := time.NewTimer(longestTurn - now.Sub(t.roundBegan))
		t.mu.Unlock()
		select {
		case <-t.left:
			roundEnd.Stop()
		case <-roundEnd.C:
		}
		t.mu.Lock()
	}
	t.waiting--
	<-t.line
	return now
}

func (t *turnstile) leave(turn turn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if turn.round != t.round {
		return
	}
	if t.inside -= turn.checks; t.waiting > 0 {
		select {
		case t.left <- struct{}{}:
		default:
		}
	}
}
