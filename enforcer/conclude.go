package enforcer

import (
	"context"
	"slices"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// conclude fills the answer. seq is 0 if the journal took no entry, and err is what it said.
func (c *call) conclude(ctx context.Context, seq uint64, err error) {
	e, a, d, m := c.enforcer, c.answer, &c.draft.decision, c.principal()
	*a = Answer{
		Allowed: d.Allowed, Reason: Reason(d.Reason), DeniedBy: d.DeniedBy, Degraded: d.Degraded, Queued: c.wait.spent,
		PolicyVersion: m.Version, Plan: m.Plan, Headers: m.Headers, Limits: a.Limits[:0], Parts: a.Parts[:0],
	}
	if seq != 0 {
		a.ID = ledger.EntryID{Stream: e.stream, Seq: seq}
	}
	if d.Degraded {
		e.counts.degraded.Add(1)
	}
	if err != nil {
		c.refuseUnrecorded(ctx, seq, err)
	}
	for i := range c.claims {
		cl := &c.claims[i]
		if a.Limits = append(a.Limits, cl.status(c.now)); cl.Split {
			c.noteDemand(cl)
		}
	}
	if c.denied != nil && err == nil {
		a.Detail, a.RetryAfter = c.denied.refusal, c.denied.status(c.now).Reset
		if c.denied.Window.End == policy.Forever && c.denied.refusal == "" {
			a.RetryAfter = 0
		}
	}
	if a.Allowed && d.Reserved {
		a.Ticket = c.ticket(seq)
	}
	if c.inParts {
		c.concludeParts(err == nil)
	}
}

// refuseUnrecorded turns the answer into a refusal. An entry that is written but not yet as durable
// as was asked will reach the ledger, so its units stay spent. So do those of a remembered key: the
// caller's retry will be a repeat, and take none.
func (c *call) refuseUnrecorded(ctx context.Context, seq uint64, err error) {
	a := c.answer
	a.Allowed, a.Reason, a.DeniedBy, a.Detail, a.RetryAfter = false, ReasonUnavailable, "", err.Error(), outageRetry
	c.enforcer.counts.unrecorded.Add(1)
	if seq == 0 && !c.remembered {
		c.abandon(ctx)
	}
}

func (cl *claim) status(now policy.Instant) LimitStatus {
	limit := cl.applied.Limit
	s := LimitStatus{Limit: limit, Max: limit.Units, Remaining: cl.remaining, Over: cl.over, Window: limit.Every}
	reset := cl.reset
	if cl.Kind == counter.Quota {
		s.Max, reset = cl.cap, now
		if cl.Window.End != policy.Forever {
			s.Window, reset = cl.Window.End.Sub(cl.Window.Start), cl.Window.End
		}
	}
	s.Reset = max(0, reset.Sub(now))
	if cl.over && cl.retryAfter > 0 && (cl.Kind != counter.Quota || cl.refusal != "") {
		s.Reset = cl.retryAfter
	}
	return s
}

func (c *call) concludeParts(recorded bool) {
	a, either := c.answer, c.eitherSpent()
	a.Parts = slices.Grow(a.Parts, len(c.matches))[:len(c.matches)]
	for i, m := range c.matches {
		p := &a.Parts[i]
		*p = PartStatus{Reason: ReasonOK, Limit: -1, Limits: p.Limits[:0], Unlimited: append(p.Unlimited[:0], m.Unlimited...)}
		if c.outcome != policy.OK && m.Outcome == c.outcome {
			p.Reason = Reason(m.Outcome)
		}
		for j := range c.claims {
			cl := &c.claims[j]
			if cl.parts&(1<<i) == 0 {
				continue
			}
			p.Limits = append(p.Limits, j)
			switch {
			case cl == c.denied:
				p.Reason, p.Limit = c.reason(), j
			case p.Reason != ReasonOK:
			case cl.over && (cl.Mode == counter.Enforce || cl.Mode == counter.Either && either):
				p.Reason, p.Limit = cl.reason(), j
			case p.Limit < 0 || cl.tighter(&c.claims[p.Limit]):
				p.Limit = j
			}
		}
		if !recorded {
			p.Reason = ReasonUnavailable
		}
	}
}

// tighter puts shadow limits last, since they bind nobody.
func (cl *claim) tighter(other *claim) bool {
	if cl.Shadow != other.Shadow {
		return other.Shadow
	}
	return cl.remaining < other.remaining
}
