package counter

import (
	"math"
	"slices"
	"time"

	"quotaledger/policy"
)

// slidingSlices bounds a sliding window's size: units taken in the same sixteenth of the period are
// kept as one mark, at the latest of their times. That may hold them a little long, and never admits more.
const slidingSlices = 16

// longestWait keeps an overdrawn bucket's instants in range.
const longestWait = 10 * 365 * 24 * time.Hour

// mark is a number of units that count against a rate, and the instant from which they do.
type mark struct {
	at    policy.Instant
	units int64
}

// marks is a rate's state, oldest first. A token bucket or a fixed window has at most one mark.
//
// A token bucket's mark holds GCRA's arrival time, at + units × period ÷ max, in two parts. That is
// exact for any rate, and keeps what was used when the rate changes.
//
// Slots are described by one mark too: the first expiry, and the number held.
type marks []mark

func (m marks) used() int64 {
	var units int64
	for _, k := range m {
		units += k.units
	}
	return units
}

func (c *Claim) period() policy.Instant { return policy.Instant(c.Period.Microseconds()) }

// drainTime is how long a bucket takes to regain units.
func (c *Claim) drainTime(units int64) policy.Instant {
	if c.Max == 0 {
		return c.period()
	}
	micros := math.Ceil(float64(units) * float64(c.period()) / float64(c.Max))
	return policy.Instant(min(micros, float64(longestWait.Microseconds())))
}

// aged returns a copy without what no longer counts.
func (m marks) aged(c *Claim, now policy.Instant) marks {
	var kept marks
	for _, k := range m {
		if datedAhead(k.at, now) {
			continue
		}
		if c.Kind == Bucket {
			drained := math.Floor(float64(max(0, now-k.at)) * float64(c.Max) / float64(c.period()))
			if drained >= float64(k.units) {
				continue
			}
			if drained > 0 {
				k = mark{k.at + c.drainTime(int64(drained)), k.units - int64(drained)}
			}
		} else if !c.counts(k.at, now) {
			continue
		}
		kept = append(kept, k)
	}
	return kept
}

// counts reports whether a window still holds what was taken at an instant.
func (c *Claim) counts(at, now policy.Instant) bool {
	if c.Kind == Fixed {
		return at >= now-now%c.period()
	}
	return c.Kind == Bucket || at > now-c.period()
}

// spend adds units to aged marks.
func (m marks) spend(c *Claim, units int64, now policy.Instant) marks {
	units = min(units, policy.Unbounded-m.used())
	if len(m) == 0 {
		return marks{{now, units}}
	}
	last := &m[len(m)-1]
	if c.Kind == Sliding {
		slice := max(1, c.period()/slidingSlices)
		if last.at < now-now%slice {
			return append(m, mark{now, units})
		}
	}
	last.units += units
	if c.Kind != Bucket {
		last.at = max(last.at, now)
	}
	return m
}

// refund takes up to units out of aged marks, and returns how many it took. It starts at the mark that
// holds what was taken at the given instant, and goes on to older ones.
func (m marks) refund(units int64, at policy.Instant) (marks, int64) {
	from := slices.IndexFunc(m, func(k mark) bool { return k.at >= at })
	if from < 0 {
		from = len(m) - 1
	}
	left := units
	for i := from; i >= 0; i-- {
		part := min(left, m[i].units)
		m[i].units -= part
		left -= part
	}
	return slices.DeleteFunc(m, func(k mark) bool { return k.units == 0 }), units - left
}

// freed returns when units of aged marks will have stopped counting.
func (m marks) freed(c *Claim, units int64, now policy.Instant) policy.Instant {
	switch {
	case c.Kind == Fixed:
		return now - now%c.period() + c.period()
	case len(m) == 0:
		return now
	case c.Kind == Slots:
		return m[0].at
	case c.Kind == Bucket:
		return m[0].at + c.drainTime(units)
	}
	for len(m) > 1 && units > m[0].units {
		units, m = units-m[0].units, m[1:]
	}
	return m[0].at + c.period()
}

// result returns the usage, cap and reset time that aged marks amount to under a claim.
func (m marks) result(c *Claim, now policy.Instant) Result {
	r := Result{Cap: c.Max, Used: m.used()}
	if c.Kind == Bucket {
		r.Cap = c.Burst
	}
	r.Reset = m.freed(c, r.Used, now)
	return r
}

// finish fills in what follows from an account's numbers after a take. Redis and Memory share it,
// so the script computes only what it needs to decide.
func (r *Result) finish(c *Claim, m marks, fits bool, taken int64, o *Outcome) {
	r.Fits, r.Taken, r.Remaining = fits, taken, max(0, r.Cap-r.Used)
	r.Expires, r.Share = o.Now.Add(GrantLife), c.Share
	if o.Repeat {
		r.Epoch = 0
	}
	// A lease must not be spent in the next window. A quota needs no such cut, because its key names
	// the window.
	if c.Kind == Fixed && taken > c.Need {
		r.Expires = min(r.Expires, r.Reset-1)
	}
	need := c.need()
	if need == 0 && r.Remaining == 0 {
		need, fits = 1, false
	}
	switch {
	case fits:
	case c.Kind == Quota:
		r.RetryAfter = max(0, c.Window.End.Sub(o.Now))
	case need > r.Cap && c.Kind != Fixed:
		r.RetryAfter = c.Period
	default:
		r.RetryAfter = max(0, m.freed(c, r.Used+need-r.Cap, o.Now).Sub(o.Now))
	}
}
