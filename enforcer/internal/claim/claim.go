// Package claim turns a request into claims, one for each account that it must fit in, and says what
// their results add up to. A Set is the state of one check that the other packages work on.
//
// Matching reads the policy, and reaches no store.
package claim

import (
	"context"

	"quotaledger/enforcer/internal/account"
	"quotaledger/enforcer/internal/lease"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Claim is what one check asks of one account, and what came of it.
type Claim struct {
	account.Ask
	// Applied is the limit that matched. It points into one of the Set's Matches.
	Applied *policy.Applied
	// Parts has a bit for each part of the check that matched the account.
	Parts uint64
	// Sign is 1 if the claim spends the Applied's units, -1 if it refunds them, and 0 for a look.
	Sign int64
	// Local says that the account is counted in this enforcer's memory, and not in Redis.
	Local bool
	// HomeScoped says that one region counts the account for all of them.
	HomeScoped bool
	// Home is that region, and is empty if it is this enforcer's own.
	Home string

	// State is the account in memory. It is nil until the claim has been drawn on or described.
	State *account.State
	account.Result
	// Refusal is set if an outage, and not the limit, made the claim Over. It says why.
	Refusal string
	// Unanswered says that the claim was sent to Redis in a take that got no answer, and so may have run.
	Unanswered bool
	// Cause is why the claim is Over, if that is not for lack of room in its limit.
	Cause ledgerv1.DenialCause
}

// Decided reports whether the claim has its result.
func (c *Claim) Decided() bool { return c.Source != account.Undecided }

// LacksPrice reports whether the claim is for a call, yet to be made, that its money meter has no price for.
func (c *Claim) LacksPrice(o *Options) bool {
	return c.Applied.Unpriced != "" && c.Sign >= 0 && !o.Happened
}

// Observe takes the account's status from a counter's reply. unspent is what the enforcer holds of the
// account, which the counter counts as used.
func (c *Claim) Observe(r *counter.Result, unspent int64) {
	c.Status = account.Status{
		Cap: r.Cap, Remaining: max(0, min(r.Cap, r.Cap-r.Used+unspent)), Reset: r.Reset, Fresh: true,
		Used: max(0, r.Used-r.Offset-unspent), Granted: r.Granted, Credited: r.Credit, Repaid: r.Repaid, RegionShare: r.Share, Offset: r.Offset,
	}
	c.RetryAfter = r.RetryAfter
}

// Accept decides the claim by a counter's reply to a take that ran at now.
func (c *Claim) Accept(r *counter.Result, unspent int64, now policy.Instant, source ledgerv1.CounterSource) {
	c.Observe(r, unspent)
	c.Source = source
	c.Grant = lease.Grant{Units: min(r.Taken, max(0, c.Need)), Epoch: r.Epoch, At: now, Expires: r.Expires}
	c.Over = c.Over || c.Gate && c.Remaining == 0 || !r.Fits && c.Need > 0
}

// Reason is the reason of a check that this claim refuses.
func (c *Claim) Reason() string {
	if c.Refusal != "" {
		return reasonUnavailable
	}
	return string(c.Applied.Limit.Kind)
}

// ForcedTake spends units from the claim's account whether or not they fit.
func (c *Claim) ForcedTake(units int64) counter.Take {
	forced := c.Claim
	forced.Mode, forced.Need = counter.Force, units
	return counter.Take{Claims: []counter.Claim{forced}}
}

// Return is the change that gives a grant back to the claim's counter.
func (c *Claim) Return(g lease.Grant, slot uint64) []counter.Change {
	return []counter.Change{{Claim: c.Claim, Units: g.Units, Epoch: g.Epoch, At: g.At, Slot: slot}}
}

// UndoIn reverses a grant, or a refund, that counters in memory gave the claim.
func (c *Claim) UndoIn(ctx context.Context, memory *counter.Memory, g lease.Grant, slot uint64) {
	// A Memory refuses only a claim that it would have refused to take, so there is no error to handle.
	if g.Units < 0 {
		_, _ = memory.Take(ctx, c.ForcedTake(-g.Units))
	} else {
		_ = memory.GiveBack(ctx, c.Return(g, slot))
	}
}

// DropGrant takes the claim's grant away, for the caller to give back, and shows the units as remaining again.
func (c *Claim) DropGrant() lease.Grant {
	g := c.Grant
	if g.Units != 0 {
		c.Grant.Units, c.Remaining = 0, max(0, min(c.Cap, c.Remaining+g.Units))
	}
	return g
}
