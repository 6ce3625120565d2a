package sim

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"runtime/debug"
	"slices"
	"time"

	"quotaledger/policy"
)

// actor is a goroutine of the product, run as a coroutine that yields wherever it would wait.
type actor struct {
	// process is nil for the simulator's own actors, which no fault touches.
	process *process
	wake    policy.Instant
	resume  func() (struct{}, bool)
	stop    func()
	yield   func(struct{}) bool
}

// scheduler runs one actor at a time, in the order of their waking.
type scheduler struct {
	// now is true time. Redis's clock shows it too, unless a fault has moved that.
	now policy.Instant
	// sleeping is sorted so that the next to wake is last.
	sleeping []*actor
	current  *actor
	stopped  bool
}

// errKilled unwinds an actor whose process has died.
var errKilled = errors.New("killed")

func (s *scheduler) spawn(p *process, body func()) {
	a := &actor{process: p}
	a.resume, a.stop = iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			if cause := recover(); cause != nil && cause != errKilled { //nolint:errorlint // It is never wrapped.
				panic(fmt.Sprintf("%v\n%s", cause, debug.Stack())) // iter.Pull would lose the stack.
			}
		}()
		a.yield = yield
		body()
	})
	s.enqueue(a, s.now)
}

// after runs an event later, whatever has happened to its cause.
func (s *scheduler) after(d time.Duration, event func()) {
	s.spawn(nil, func() {
		s.sleep(d)
		event()
	})
}

func (s *scheduler) enqueue(a *actor, wake policy.Instant) {
	a.wake = wake
	i, _ := slices.BinarySearchFunc(s.sleeping, wake, func(other *actor, wake policy.Instant) int { return cmp.Compare(wake, other.wake) })
	s.sleeping = slices.Insert(s.sleeping, i, a)
}

func (s *scheduler) sleep(d time.Duration) {
	a := s.current
	s.enqueue(a, s.now.Add(d))
	if !a.yield(struct{}{}) {
		panic(errKilled)
	}
}

func (s *scheduler) run() {
	for len(s.sleeping) > 0 {
		last := len(s.sleeping) - 1
		a := s.sleeping[last]
		s.sleeping, s.current = s.sleeping[:last], a
		switch p := a.process; {
		case s.stopped || p != nil && p.dead:
			a.stop()
		case p != nil && p.pausedUntil > a.wake:
			// The remainder shuffles the order in which a process's actors wake from a pause.
			s.enqueue(a, p.pausedUntil+a.wake%997)
		default:
			s.now = a.wake
			a.resume()
		}
	}
}
