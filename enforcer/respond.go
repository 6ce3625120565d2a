package enforcer

import (
	"context"
	"fmt"
	"slices"

	"quotaledger/enforcer/internal/claim"
	"quotaledger/enforcer/internal/degrade"
	"quotaledger/enforcer/internal/ticket"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// respond fills a call's answer from its entry, or refuses the call if the journal did not take that.
func (e *Enforcer) respond(ctx context.Context, c *call) {
	a, d, m := c.answer, &c.draft.Decision, c.Principal()
	*a = Answer{
		Allowed: d.Allowed, Reason: Reason(d.Reason), DeniedBy: d.DeniedBy, Degraded: d.Degraded, Queued: c.Queued.Spent,
		PolicyVersion: m.Version, Plan: m.Plan, Headers: m.Headers, Limits: a.Limits[:0], Parts: a.Parts[:0],
	}
	if c.draft.Seq != 0 {
		a.ID = ledger.EntryID{Stream: e.stream, Seq: c.draft.Seq}
	}
	if d.Degraded {
		e.degraded.Add(1)
	}
	a.RetryAfter = c.RetryAfter(e.config.History)
	switch {
	case c.draft.Err != nil:
		e.refuseUnrecorded(ctx, c)
	case c.Unpriced != nil:
		a.Detail = fmt.Sprintf("no term of the money meter %q prices this call's %q; check its attributes, or add a price to the policy",
			c.Unpriced.Applied.Limit.Meter, c.Unpriced.Applied.Unpriced)
	case c.Denied != nil:
		a.Detail = c.Denied.Refusal
	case d.Reserved:
		a.Ticket = e.keys.Sign(ticket.New(&c.Set, a.ID, e.config.Region, e.config.TicketLife))
	}
	a.Repeat = a.Allowed && c.Repeat
	for i := range c.Claims {
		a.Limits = append(a.Limits, statusOf(&c.Claims[i], c.Now))
	}
	if c.inParts {
		a.Parts = slices.Grow(a.Parts, len(c.Parts))[:len(c.Parts)]
		for i, given := range c.given {
			a.Parts[given].fill(&c.Set, i, c.draft.Err == nil)
		}
	}
	e.demand.Note(&c.Set)
}

// refuseUnrecorded turns the answer into a refusal. An entry that is written but not yet as durable
// as was asked will reach the ledger, so its units stay spent. So do those of a remembered key: the
// caller's retry will be a repeat, and take none.
func (e *Enforcer) refuseUnrecorded(ctx context.Context, c *call) {
	a := c.answer
	a.Allowed, a.Reason, a.DeniedBy, a.Detail, a.RetryAfter = false, ReasonUnavailable, "", c.draft.Err.Error(), degrade.RetryAfter
	e.unrecorded.Add(1)
	if c.draft.Seq == 0 && !c.KeyRemembered() {
		e.pipeline.abandon(ctx, c)
	}
}

func statusOf(c *claim.Claim, now policy.Instant) LimitStatus {
	limit := c.Applied.Limit
	s := LimitStatus{Limit: limit, Max: limit.Units, Remaining: c.Remaining, Over: c.Over, Window: limit.Every}
	reset := c.Reset
	if c.Kind == counter.Quota {
		s.Max, reset = c.Cap, now
		if c.Window.End != policy.Forever {
			s.Window, reset = c.Window.End.Sub(c.Window.Start), c.Window.End
		}
	}
	s.Reset = max(0, reset.Sub(now))
	if c.Over && c.RetryAfter > 0 {
		s.Reset = c.RetryAfter
	}
	return s
}

// fill says what one part of a decided check met.
func (p *PartStatus) fill(s *claim.Set, part int, recorded bool) {
	m := s.Matches[part]
	*p = PartStatus{Reason: ReasonOK, Limit: -1, Limits: p.Limits[:0], Unlimited: append(p.Unlimited[:0], m.Unlimited...)}
	if m.Outcome == s.Outcome || s.BlockedParts&(1<<part) != 0 || s.Unpriced != nil && s.Unpriced.Parts&(1<<part) != 0 {
		p.Reason = Reason(s.Outcome)
	}
	for i := range s.Claims {
		c := &s.Claims[i]
		if c.Parts&(1<<part) == 0 {
			continue
		}
		p.Limits = append(p.Limits, i)
		switch {
		case c == s.Denied:
			p.Reason, p.Limit = Reason(s.Reason()), i
		case p.Reason != ReasonOK:
		case s.Denies(c):
			p.Reason, p.Limit = Reason(c.Reason()), i
		case p.Limit < 0 || tighter(c, &s.Claims[p.Limit]):
			p.Limit = i
		}
	}
	if !recorded {
		p.Reason = ReasonUnavailable
	}
}

// tighter reports whether a has less room than b. Shadow limits come last, since they bind nobody.
func tighter(a, b *claim.Claim) bool {
	if a.Shadow != b.Shadow {
		return b.Shadow
	}
	return a.Remaining < b.Remaining
}
