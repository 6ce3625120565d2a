package enforcer

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"quotaledger/enforcer/internal/allowance"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// outageRetry is the Retry-After of a refusal for an outage, whose end nobody knows.
const outageRetry = time.Second

// decideAlone decides a claim that Redis could not, within the enforcer's allowance.
func (c *call) decideAlone(ctx context.Context, cl *claim) {
	if cl.Need == 0 && !cl.gate {
		cl.source = fromCache // The call asks nothing of this account.
		return
	}
	e := c.enforcer
	now := e.now()
	cl.source, cl.grant = fromAllowance, grant{at: now, expires: now.Add(counter.GrantLife)}
	age, risk := e.book.Down(now), cl.applied.Risk
	if e.config.Stale() {
		risk = min(policy.High, risk+1)
	}
	mayDeny := cl.Mode == counter.Enforce || cl.Mode == counter.Either
	part := c.partAlone(cl)
	switch {
	case cl.Need < 0:
		c.refundAlone(cl)
	case cl.applied.Limit.Mode != policy.Enforce:
		// Soft and shadow limits have no allowance to keep to. Their quotas are still charged.
		if cl.Kind == counter.Quota {
			cl.grant.units = cl.Need
		}
	case mayDeny && risk == policy.High:
		c.refuse(cl, "its risk is high")
	case mayDeny && age > allowance.Life(risk):
		c.refuse(cl, fmt.Sprintf("its allowance expired after %s", allowance.Life(risk)))
	case cl.Kind == counter.Quota:
		c.spendQuotaAlone(cl, part, risk)
	default:
		c.spendShareAlone(ctx, cl, part, risk)
	}
}

func (c *call) refuse(cl *claim, why string) {
	cl.over, cl.retryAfter = true, max(cl.retryAfter, outageRetry)
	cause := cmp.Or(c.away, errUnproven)
	if cl.home != nil {
		cause = cl.home.away
	}
	cl.refusal = fmt.Sprintf("limit %q has %v, and %s", cl.Limit, cause, why)
}

func (c *call) spendQuotaAlone(cl *claim, part policy.Share, risk policy.Risk) {
	a, force := cl.account, cl.Mode == counter.Force
	a.shard.mu.Lock()
	seen := a.seen()
	a.shard.mu.Unlock()
	regions := 1
	if cl.pinned {
		regions = len(c.principal().Regions)
	}
	left, fits, err := c.enforcer.book.Spend(allowance.Request{
		Account: cl.AccountWindow, Terms: cl.Terms, Seen: seen, Elsewhere: policy.Whole - part, Regions: regions,
		Risk: risk, Units: cl.Need, Force: force, Until: cl.grant.expires,
	})
	cl.remaining = left
	switch {
	case fits || force:
		cl.grant.units = cl.Need
	case err != nil:
		c.refuse(cl, err.Error())
	default:
		c.refuse(cl, "this enforcer's allowance is spent")
	}
}

// spendShareAlone counts a rate or a concurrency in memory, with its numbers divided.
func (c *call) spendShareAlone(ctx context.Context, cl *claim, part policy.Share, risk policy.Risk) {
	e, a := c.enforcer, cl.account
	enforcers := e.book.Enforcers()
	if part < policy.Whole {
		cl.Max, cl.Burst = allowance.Part(cl.Max, part), allowance.Part(cl.Burst, part)
	}
	cl.Split = false
	cl.Max, cl.Burst = allowance.Share(cl.Max, enforcers, risk), allowance.Share(cl.Burst, enforcers, risk)
	take := counter.Take{Claims: []counter.Claim{cl.Claim}, Slot: c.slot}

	// A rate that was nearly spent when Redis went away must not start afresh.
	a.shard.mu.Lock()
	inherit := cl.Kind != counter.Slots && !a.view.inherited && c.now < a.view.reset
	left := allowance.Share(a.view.cap-a.used(), enforcers, risk)
	a.view.inherited = true
	a.shard.mu.Unlock()
	if inherit {
		look, err := e.fallback.Take(ctx, counter.Take{Claims: take.Claims, Look: true})
		if err == nil && look.Results[0].Remaining > left {
			_, _ = e.fallback.Take(ctx, recharge(cl, grant{units: left - look.Results[0].Remaining})) // The next take fails too.
		}
	}

	outcome, err := e.fallback.Take(ctx, take)
	if err != nil {
		c.refuse(cl, err.Error())
		return
	}
	cl.accept(&outcome.Results[0], outcome.Now, 0, fromAllowance, false)
	if cl.over {
		wait := cl.retryAfter
		c.refuse(cl, "this enforcer's share is spent")
		cl.retryAfter = wait
	}
}

// refundAlone refunds no more of a quota than the enforcer last saw used. A rate recovers by itself.
func (c *call) refundAlone(cl *claim) {
	if cl.Kind != counter.Quota {
		return
	}
	a := cl.account
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	cl.grant.units = -min(-cl.Need, a.used())
	a.view.freed -= cl.grant.units
}

func (c *call) undoAllowance(cl *claim, units int64) {
	if units < 0 {
		cl.account.shard.mu.Lock()
		cl.account.view.freed += units
		cl.account.shard.mu.Unlock()
	} else if cl.applied.Limit.Mode == policy.Enforce {
		c.enforcer.book.Undo(cl.AccountWindow, units)
	}
}
