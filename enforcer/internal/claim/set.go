package claim

import (
	"cmp"
	"slices"
	"time"

	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// The reasons that come from neither a limit's kind nor the outcome of a match.
const (
	reasonQueueTimeout = "queue_timeout"
	reasonUnavailable  = "unavailable"
)

// Part is enforcer.Part, which documents it.
type Part struct {
	policy.Request
	Look, Refund bool
	Override     Override
}

// Sign is 1 if the part spends its usage, -1 if it refunds it, and 0 for a look.
func (p *Part) Sign() int64 {
	switch {
	case p.Look:
		return 0
	case p.Refund:
		return -1
	}
	return 1
}

// Override is enforcer.Override, which documents it.
type Override struct {
	Count  int64
	Period time.Duration
}

// Options is enforcer.Options, which documents it.
type Options struct {
	Reserve        bool
	Priority       int32
	IdempotencyKey string
	TraceID        string
	NeverSettles   bool
	Happened       bool
}

// Set is one check and its claims. It is reused from check to check, with its buffers.
type Set struct {
	// Parts and Options are the request. There is at least one part.
	Parts   []Part
	Options Options
	// Queued is the check's time in a queue. Unlike the fields below, it outlasts a new match.
	Queued Queued

	// Now is the instant of the match.
	Now policy.Instant
	// Matches has an element for each part.
	Matches []*policy.Match
	// Outcome is policy.OK, or why the check is refused before any limit is looked at. Then it has no claims.
	Outcome policy.Outcome
	// Unpriced is the claim that gave the Outcome policy.Unpriced, and otherwise nil.
	Unpriced *Claim
	// Block is the id of the block that gave the Outcome policy.Blocked, and otherwise empty.
	Block string
	// BlockedParts has a bit for each part that a block matched.
	BlockedParts uint64
	// Claims name distinct accounts.
	Claims []Claim
	// Denied is the claim that refuses the check. It is set once all that matter are decided.
	Denied *Claim
	// Slot names the slots that the check holds, and is 0 if it claims none.
	Slot uint64
	// Repeat says that a counter knew the idempotency key, so the check is allowed and takes nothing.
	Repeat bool

	// allocated is every Match that the Set has used. Matches is a prefix of it.
	allocated []*policy.Match
}

// Queued is a check's time in a queue. It is real time, since the caller is really waiting.
type Queued struct {
	// Limit is the limit in whose queue the check last waited, and nil if it has not waited.
	Limit    *policy.Limit
	Spent    time.Duration
	TimedOut bool
}

// Principal is the match that the entry speaks of: the first that names a tenant.
func (s *Set) Principal() *policy.Match { return s.Matches[s.PrincipalPart()] }

// PrincipalPart is the index of Principal.
func (s *Set) PrincipalPart() int {
	return max(0, slices.IndexFunc(s.Matches, func(m *policy.Match) bool { return m.Tenant != "" }))
}

// Denier returns the claim that refuses the check as its claims stand, or nil. Of several, one that is
// over its limit comes before one that an outage refused, and then the one with the longest wait.
// Of limits in quota mode one with room is enough, so there it is the shortest.
func (s *Set) Denier() *Claim {
	var worst *Claim
	for i := range s.Claims {
		c := &s.Claims[i]
		if !s.Denies(c) {
			continue
		}
		switch {
		case worst == nil, c.Refusal == "" && worst.Refusal != "":
			worst = c
		case (c.Refusal == "") != (worst.Refusal == ""), c.RetryAfter == worst.RetryAfter:
		case (c.RetryAfter < worst.RetryAfter) == (c.Mode == counter.Either && worst.Mode == counter.Either):
			worst = c
		}
	}
	return worst
}

// Denies reports whether one of the claims is enough to refuse the check. A limit in Envoy's quota
// mode refuses only if all such limits are over.
func (s *Set) Denies(c *Claim) bool {
	if !c.Over || c.Mode != counter.Either {
		return c.Over && c.Mode == counter.Enforce
	}
	for i := range s.Claims {
		if other := &s.Claims[i]; other.Mode == counter.Either && !other.Over {
			return false
		}
	}
	return true
}

// Allowed reports whether the decided check may proceed.
func (s *Set) Allowed() bool { return s.Outcome == policy.OK && s.Denied == nil }

// Reason is the decided check's reason, in the words of the API.
func (s *Set) Reason() string {
	switch {
	case s.Outcome != policy.OK || s.Denied == nil:
		return string(s.Outcome)
	case s.Queued.TimedOut:
		return reasonQueueTimeout
	}
	return s.Denied.Reason()
}

// DeniedBy names the limit or the block that gave the reason, if one did.
func (s *Set) DeniedBy() string {
	if c := cmp.Or(s.Denied, s.Unpriced); c != nil {
		return c.Limit
	}
	return s.Block
}

// Priced is what a money meter's part of an allowed check's charge is made of, but for the claim's Sign.
func (s *Set) Priced(c *Claim) []policy.Priced {
	// A shadow limit that was over took nothing, and without Redis a refund may be cut short.
	if c.Sign == 0 || s.Charged(c) != c.Need {
		return nil
	}
	return c.Applied.Priced
}

// Charged is the units that an allowed check charges to a claim's account.
func (s *Set) Charged(c *Claim) int64 {
	if s.Repeat {
		return max(0, c.Need)
	}
	return c.Grant.Units
}

// Reserves reports whether an allowed check's ticket must list the claim.
func (s *Set) Reserves(c *Claim) bool {
	switch {
	case s.Options.NeverSettles:
		return false
	case c.Kind == counter.Slots:
		return s.Charged(c) > 0
	}
	// A shadow limit that was over took nothing, so there is nothing to correct.
	return s.Options.Reserve && (!c.Over || c.Mode == counter.Force) && s.Charged(c) == c.Need
}
