package claim

import (
	"time"

	"quotaledger/internal/credit"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// RetryAfter returns how long until a denied check would fit every limit, if nothing else is spent meanwhile. It is 0
// if no wait is known to help, and for a check that no limit denied. It leaves the same for each claim that is Over
// in the claim's own RetryAfter, where a counter had put what holds only while the limit stays as it is.
func (s *Set) RetryAfter(h *policy.History) time.Duration {
	all, anyEither, eitherDenies := s.Now, policy.Forever, false
	for i := range s.Claims {
		c := &s.Claims[i]
		if !c.Over && s.Denied == nil {
			continue
		}
		at := c.fitsAt(h, s.Now)
		if c.RetryAfter = 0; at < policy.Forever {
			c.RetryAfter = at.Sub(s.Now)
		}
		switch c.Mode {
		case counter.Enforce:
			all = max(all, at)
		case counter.Either:
			anyEither, eitherDenies = min(anyEither, at), s.Denies(c)
		}
	}
	if eitherDenies {
		all = max(all, anyEither)
	}
	if s.Denied == nil || all >= policy.Forever {
		return 0
	}
	return max(all.Sub(s.Now), time.Millisecond)
}

// fitsAt returns the first instant from now at which the claim is known to fit, or Forever.
func (c *Claim) fitsAt(h *policy.History, now policy.Instant) policy.Instant {
	need := c.roomNeeded()
	// Once one claim has denied a check, the rest are only looked at.
	short := c.Over || !c.Decided() && c.Fresh && c.Remaining < need
	at := policy.Forever
	switch {
	case c.Refusal != "":
		return now.Add(c.RetryAfter)
	case c.Oversized():
	case !short:
		return now
	case c.Kind == counter.Quota:
	case c.RetryAfter > 0 || !c.Over:
		at = now.Add(c.RetryAfter)
	default: // It is behind others in a queue, and no counter was asked.
		at = max(now, c.Reset)
	}
	for change, next := range h.Ahead(c.Applied, now) {
		if at < change {
			break
		}
		switch was, l := c.Applied.Limit, next.Limit; {
		case l == nil || l.Kind != was.Kind || l.Meter != was.Meter || l.Mode != was.Mode:
			at = change
		case c.Kind == counter.Quota:
			at = c.fitsQuotaAt(&next, need, change)
		case need > sizeOf(l):
			at = policy.Forever
		case need <= sizeOf(l)-c.Used:
			at = change
		default:
			at = min(at, max(change, c.Reset))
		}
		if at == change {
			break
		}
	}
	return at
}

// roomNeeded is what must remain for the claim to fit.
func (c *Claim) roomNeeded() int64 {
	if c.Gate {
		return 1
	}
	return c.Need
}

// Oversized reports whether the claim is for more than its rate or concurrency admits even when nothing is used.
func (c *Claim) Oversized() bool {
	return c.Kind != counter.Quota && c.roomNeeded() > sizeOf(c.Applied.Limit)
}

// sizeOf is the most that a rate or a concurrency admits at once.
func sizeOf(l *policy.Limit) int64 {
	if l.Kind == policy.Rate {
		return l.Burst
	}
	return l.Units
}

// fitsQuotaAt returns when a need fits the claim's quota, which is next from an instant on, or Forever.
func (c *Claim) fitsQuotaAt(next *policy.Applied, need int64, from policy.Instant) policy.Instant {
	capOf := func(granted, repaid, credited int64) int64 {
		if next.Credit.History == nil {
			credited = 0
		} else {
			credited += next.Credit.Granted - c.Applied.Credit.Granted
		}
		return next.Ceiling.Over(next.Terms.Cap(granted, repaid) + max(0, credited))
	}
	// Usage takes the allowance, then credit, and then borrows.
	beyond := c.Used - c.Terms.Allowance(c.Granted, c.Repaid)
	drawn := max(0, min(beyond, c.Credited))
	if next.Window.Start == c.Window.Start {
		room := capOf(c.Granted, c.Repaid, c.Credited+c.outside(next, c.Used-drawn))
		if c.Split {
			room = c.RegionShare.Of(room)
		}
		if need <= room-c.Used {
			return from
		}
		return policy.Forever
	}
	// The next window gets what is left of the credit and what rolls over, and repays what was borrowed.
	left := c.Credited - drawn + max(0, min(-beyond, c.Applied.Limit.RolloverMax))
	var repaid int64
	if c.Terms.Repay && next.Window.Start == c.Window.End {
		repaid = max(0, min(beyond-drawn, c.Terms.BorrowMax))
	}
	switch {
	case need <= capOf(0, repaid, left):
		return from
	case need <= capOf(0, 0, left):
		return next.Window.End
	}
	return policy.Forever
}

// outside returns how much of the usage that no credit covered stops counting against the cap at the next terms
// of the window, as credit.Position.Advance will find it.
func (c *Claim) outside(next *policy.Applied, used int64) int64 {
	if c.Split || next.Terms.Since <= c.Terms.Since {
		return 0
	}
	under := c.Terms
	if c.Applied.Credit.History == nil {
		under = next.Terms // An account's first position knows of no earlier terms.
	}
	return credit.Outside(next.Terms, under.Split(used, policy.Split{}, c.Granted, c.Repaid), c.Granted, c.Repaid)
}
