package door

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"quotaledger/enforcer"
	"quotaledger/enforcer/internal/clock"
)

const (
	// overloadAfter is how long most calls must be late before any is shed, so that one pause sheds none.
	overloadAfter = 300 * time.Millisecond
	// calmAfter is how long an overload lasts once most calls are on time again.
	calmAfter = 500 * time.Millisecond
	// recentCalls bounds lateSurplus both ways, so that it describes the recent calls.
	recentCalls = 1000
	// A call of priority 0 may wait for one of this many shares of its timeout. The others are for its waits in
	// sockets, which the enforcer cannot see. With none left, every answer of an overload would come just too late.
	deadlineShares = 4
	// leastWait keeps callers with tiny timeouts from looking like an overload.
	leastWait = 4 * time.Millisecond
)

// shedder refuses calls that have waited too long for a processor, which empties the queue that they
// waited in. A higher priority may wait longer, so shedding the lowest keeps the queue short enough for the rest.
type shedder struct {
	// maxWait is the longest wait at priority 0, for a caller with time to spare. If it is 0, nothing is shed.
	maxWait time.Duration

	// lateSurplus is how many more calls were late than on time since firstLate. If it falls to 0
	// before an overload has begun, the late calls were a pause, and firstLate starts again. While it is
	// not above 0, late calls do not prolong an overload: with short deadlines, a few are late at any load.
	lateSurplus atomic.Int64
	// overloaded is what the latest late call found.
	overloaded atomic.Bool
	mu         sync.Mutex
	// firstLate and lastLate bound the present run of late calls. It is an overload once it has lasted overloadAfter.
	firstLate, lastLate time.Time
}

// lateness is a call's wait as a multiple of its longest wait at priority 0, or 0 if the enforcer is not overloaded.
type lateness float64

// leastLateness is the lateness above which the lowest priority is shed. The highest is shed above its inverse.
const leastLateness = 0.25

// lateness counts from the arrival of a gRPC call, and from the start of any other's handler. It is 0 for
// a caller that has gone, whose check the enforcer drops.
func (s *shedder) lateness(ctx context.Context, start, now time.Time) lateness {
	if call := arrivalOf(ctx); call != nil {
		start = call.at
	}
	deadline, _ := ctx.Deadline()
	if late := s.latenessBetween(start, now, deadline); late > 0 && !clock.CallerGone(ctx) {
		return late
	}
	return 0
}

// latenessBetween is that of a call that waited from start until now. deadline is zero if it has none.
func (s *shedder) latenessBetween(start, now, deadline time.Time) lateness {
	if s.maxWait == 0 {
		return 0
	}
	longest := s.maxWait
	if !deadline.IsZero() {
		longest = min(longest, max(leastWait, deadline.Sub(start)/deadlineShares))
	}
	// A short deadline makes ordinary waits look long, so it takes longer ones to begin an overload than to prolong it.
	onTime := longest
	if s.overloaded.Load() {
		onTime /= 2
	}
	waited := now.Sub(start)
	if waited <= min(onTime, time.Duration(leastLateness*float64(s.maxWait))) {
		if s.lateSurplus.Load() > -recentCalls {
			s.lateSurplus.Add(-1)
		}
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	begun := s.lastLate.Sub(s.firstLate) >= overloadAfter
	if now.Sub(s.lastLate) > calmAfter || !begun && s.lateSurplus.Load() <= 0 {
		s.firstLate = now
		s.lateSurplus.Store(0)
	}
	if s.lateSurplus.Load() >= recentCalls || s.lateSurplus.Add(1) > 0 {
		s.lastLate = now
	}
	overloaded := now.Sub(s.firstLate) >= overloadAfter
	if s.overloaded.Store(overloaded); !overloaded {
		return 0
	}
	return lateness(waited) / lateness(longest)
}

// sheds reports whether a check this late is refused. It never refuses usage that has happened, since that is always recorded.
func (l lateness) sheds(o *enforcer.Options) bool {
	if l == 0 || o.Happened {
		return false
	}
	p := float64(o.Priority)
	return float64(l) > math.Pow(1/leastLateness, p/(math.Abs(p)+1))
}

// shed fills the answer of a refusal that has no entry.
func shed(a *enforcer.Answer, parts int) {
	*a = enforcer.Answer{
		Reason: enforcer.ReasonUnavailable, Detail: "the enforcer is overloaded", RetryAfter: time.Second,
		Limits: a.Limits[:0], Parts: slices.Grow(a.Parts[:0], parts)[:parts],
	}
	for i := range a.Parts {
		a.Parts[i] = enforcer.PartStatus{Reason: enforcer.ReasonUnavailable, Limit: -1}
	}
}

// decideBatch decides the checks that are not shed, and leaves every answer at its check's index.
func (d *Doors) decideBatch(ctx context.Context, late lateness, checks []enforcer.Check, answers []enforcer.Answer) error {
	if late == 0 {
		return d.enforcer.CheckBatch(ctx, checks, answers)
	}
	kept := slices.DeleteFunc(slices.Clone(checks), func(c enforcer.Check) bool { return late.sheds(&c.Options) })
	if err := d.enforcer.CheckBatch(ctx, kept, answers); err != nil {
		// Nothing was decided. The whole batch fails too, and names the check by its place in the request.
		return d.enforcer.CheckBatch(ctx, checks, answers)
	}
	next := len(kept)
	for i := range slices.Backward(checks) {
		if late.sheds(&checks[i].Options) {
			shed(&answers[i], 0)
		} else {
			next--
			answers[i], answers[next] = answers[next], answers[i]
		}
	}
	return nil
}
