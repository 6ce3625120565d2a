// Package degrade decides a claim that Redis could not. What it admits has a bound and an expiry, both
// set by the claim's risk: a quota spends from the allowance on disk, and a rate or a concurrency is
// counted in memory with its numbers divided among the enforcers. It never calls Redis.
package degrade

import (
	"context"
	"fmt"
	"time"

	"quotaledger/enforcer/internal/account"
	"quotaledger/enforcer/internal/allowance"
	"quotaledger/enforcer/internal/claim"
	"quotaledger/enforcer/internal/lease"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// RetryAfter is the Retry-After of a refusal for an outage, whose end nobody knows.
const RetryAfter = time.Second

// Decider decides without Redis. It is safe for concurrent use.
type Decider struct {
	Allowances *allowance.Tracker
	// Fallback counts this enforcer's part of each rate and concurrency.
	Fallback *counter.Memory
	Now      func() policy.Instant
	// Stale reports that the policy has passed its TTL, which moves each risk one class up.
	Stale func() bool
	// Region is the enforcer's.
	Region string
}

// Decide decides one of a check's claims, whose State must be set. cause says what kept it from Redis.
func (d *Decider) Decide(ctx context.Context, s *claim.Set, c *claim.Claim, cause error) {
	if c.Need == 0 && !c.Gate {
		c.Source = account.FromCache // The check asks nothing of this account.
		return
	}
	if why := d.spend(ctx, s, c); why != "" {
		c.Refusal = fmt.Sprintf("limit %q has %v, and %s", c.Limit, cause, why)
		if !c.Over { // Otherwise the fallback counter has said when there will be room.
			c.Over, c.RetryAfter = true, max(c.RetryAfter, RetryAfter)
		}
	}
}

// spend gives the claim its grant, or returns why it cannot.
func (d *Decider) spend(ctx context.Context, s *claim.Set, c *claim.Claim) (refusal string) {
	now := d.Now()
	c.Source, c.Grant = account.FromAllowance, lease.Grant{At: now, Expires: now.Add(counter.GrantLife)}
	if c.Unanswered && c.Kind == counter.Quota {
		c.Grant.Epoch = ledger.UnconfirmedUntil(c.Grant.Expires)
	}
	outage, risk := d.Allowances.Down(now), c.Applied.Risk
	if d.Stale() {
		risk = min(policy.High, risk+1)
	}
	mayDeny := c.Mode == counter.Enforce || c.Mode == counter.Either
	switch {
	case c.Need < 0:
		// A rate needs no refund, since it recovers by itself.
		if c.Kind == counter.Quota {
			c.Grant.Units = -c.State.RefundDegraded(-c.Need)
		}
	case c.Applied.Limit.Mode != policy.Enforce:
		// Soft and shadow limits have no allowance to keep to. Their quotas are still charged.
		if c.Kind == counter.Quota {
			c.Grant.Units = c.Need
		}
	case mayDeny && risk == policy.High:
		return refuse(c, ledgerv1.DenialCause_DENIAL_CAUSE_RISK, "its risk is high")
	case mayDeny && outage > allowance.Life(risk):
		return refuse(c, ledgerv1.DenialCause_DENIAL_CAUSE_EXPIRED, fmt.Sprintf("its allowance expired after %s", allowance.Life(risk)))
	case c.Kind == counter.Quota:
		return d.spendAllowance(s, c, risk)
	default:
		return d.spendFallback(ctx, s, c, risk)
	}
	return ""
}

// refuse notes the cause for the claim's entry, and returns the words for its caller.
func refuse(c *claim.Claim, cause ledgerv1.DenialCause, words string) string {
	c.Cause = cause
	return words
}

func (d *Decider) spendAllowance(s *claim.Set, c *claim.Claim, risk policy.Risk) (refusal string) {
	force, regions := c.Mode == counter.Force, 1
	if c.HomeScoped {
		regions = len(s.Principal().Regions)
	}
	left, fits, err := d.Allowances.Spend(allowance.Request{
		Account: c.AccountWindow, Terms: c.Terms, Ceiling: c.Ceiling, Seen: c.State.Snapshot().Seen, Elsewhere: policy.Whole - d.regionPart(s, c),
		Regions: regions, Risk: risk, Units: c.Need, Force: force, Until: c.Grant.Expires,
	})
	c.Remaining = left
	switch {
	case fits || force:
		c.Grant.Units = c.Need
		return ""
	case err != nil:
		return refuse(c, ledgerv1.DenialCause_DENIAL_CAUSE_FAULT, err.Error())
	}
	return refuse(c, ledgerv1.DenialCause_DENIAL_CAUSE_ALLOWANCE, "this enforcer's allowance is spent")
}

// spendFallback counts a rate or a concurrency in memory. It leaves the claim with the divided numbers,
// so that a refund or a settlement finds the same counter.
func (d *Decider) spendFallback(ctx context.Context, s *claim.Set, c *claim.Claim, risk policy.Risk) (refusal string) {
	enforcers, part := d.Allowances.Enforcers(), d.regionPart(s, c)
	c.Split = false
	c.Max, c.Burst = allowance.Share(allowance.Part(c.Max, part), enforcers, risk), allowance.Share(allowance.Part(c.Burst, part), enforcers, risk)
	take := counter.Take{Claims: []counter.Claim{c.Claim}, Slot: s.Slot}

	// A rate that was nearly spent when Redis went away must not start afresh.
	if remaining, first := c.State.Inherit(s.Now); first && c.Kind != counter.Slots {
		left := allowance.Share(remaining, enforcers, risk)
		look, err := d.Fallback.Take(ctx, counter.Take{Claims: take.Claims, Look: true})
		if err == nil && look.Results[0].Remaining > left {
			_, _ = d.Fallback.Take(ctx, c.ForcedTake(look.Results[0].Remaining-left)) // If this fails, so does the take below.
		}
	}

	outcome, err := d.Fallback.Take(ctx, take)
	if err != nil {
		return refuse(c, ledgerv1.DenialCause_DENIAL_CAUSE_FAULT, err.Error())
	}
	if c.Accept(&outcome.Results[0], 0, outcome.Now, account.FromAllowance); c.Over {
		return refuse(c, ledgerv1.DenialCause_DENIAL_CAUSE_SHARE, "this enforcer's share is spent")
	}
	return ""
}

// regionPart is how much of a limit this region's enforcers divide among them.
func (d *Decider) regionPart(s *claim.Set, c *claim.Claim) policy.Share {
	switch {
	case c.Split:
		return c.State.Snapshot().Share
	case c.HomeScoped && c.Kind != counter.Quota:
		return s.Principal().Regions.Share(d.Region)
	}
	return policy.Whole
}

// Undo reverses the grant that Decide gave a claim.
func (d *Decider) Undo(ctx context.Context, c *claim.Claim, g lease.Grant, slot uint64) {
	switch {
	case c.Kind != counter.Quota:
		c.UndoIn(ctx, d.Fallback, g, slot)
	case g.Units < 0:
		c.State.UndoRefundDegraded(-g.Units)
	case c.Applied.Limit.Mode == policy.Enforce:
		d.Allowances.Undo(c.AccountWindow, g.Units, c.Mode == counter.Force)
	}
}
