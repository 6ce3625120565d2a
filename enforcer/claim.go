package enforcer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// defaultHold frees a slot that nobody settles, where its limit gives no `hold`.
const defaultHold = time.Minute

// Where a claim's answer came from.
const (
	undecided     = ledgerv1.CounterSource_COUNTER_SOURCE_UNSPECIFIED
	fromLocal     = ledgerv1.CounterSource_COUNTER_SOURCE_LOCAL
	fromCache     = ledgerv1.CounterSource_COUNTER_SOURCE_CACHE
	fromLease     = ledgerv1.CounterSource_COUNTER_SOURCE_LEASE
	fromRedis     = ledgerv1.CounterSource_COUNTER_SOURCE_REDIS
	fromAllowance = ledgerv1.CounterSource_COUNTER_SOURCE_ALLOWANCE
)

// claim is what one check asks of one account, and what came of it.
type claim struct {
	counter.Claim
	applied *policy.Applied
	// parts has a bit for each part that matched the account.
	parts uint64
	// gate marks a Need of 0 that is refused if nothing remains: a look, or a reservation without an estimate.
	gate            bool
	leasable, local bool
	account         *account
	// home is set if another region counts the account, and pinned if its scope is home at all.
	home   *home
	pinned bool

	source ledgerv1.CounterSource
	grant  grant
	over   bool
	// refusal says why an outage, and not the limit, made the claim over.
	refusal        string
	retryAfter     time.Duration
	cap, remaining int64
	reset          policy.Instant
	// fresh says that cap, remaining and reset are at most a second old.
	fresh bool
}

// match works out the call's claims at an instant.
func (c *call) match(now policy.Instant) error {
	c.attempt = attempt{now: now, outcome: policy.OK}
	c.claims, c.matches = c.claims[:0], c.matches[:0]
	for i := range c.parts {
		if i == len(c.spareMatches) {
			c.spareMatches = append(c.spareMatches, new(policy.Match))
		}
		c.matches = c.spareMatches[:i+1]
		if err := c.enforcer.config.History.Match(&c.parts[i].Request, c.now, c.matches[i]); err != nil {
			return err
		}
	}
	if len(c.matches) > 1 {
		policy.DropReplaced(c.matches)
	}
	matched := false
	for i, m := range c.matches {
		if c.parts[i].Override.Period != 0 {
			c.override(m, &c.parts[i])
		}
		matched = matched || !m.Unmatched
		if m.Outcome != policy.OK && !m.Unmatched && c.outcome == policy.OK {
			c.outcome = m.Outcome
		}
	}
	if !matched {
		c.outcome = c.matches[0].Outcome
	}
	for i, m := range c.matches {
		for j := 0; j < len(m.Limits) && c.outcome == policy.OK; j++ {
			c.claim(i, &m.Limits[j])
		}
	}
	return c.checkSize()
}

// override puts a rate that the part brought in the place of the rates that it matched.
func (c *call) override(m *policy.Match, part *Part) {
	if m.Unmatched {
		m.Outcome, m.Unmatched = policy.OK, false
	}
	limit := &policy.Limit{
		Name: "override/" + part.Override.Period.String(), Kind: policy.Rate, Meter: policy.Requests, Mode: policy.Enforce,
		Units: part.Override.Count, Burst: part.Override.Count, Every: part.Override.Period, Algorithm: policy.Fixed,
	}
	m.Unlimited = m.Unlimited[:0]
	m.Limits = slices.DeleteFunc(m.Limits, func(a policy.Applied) bool {
		if a.Limit.Kind == policy.Rate && a.Limit.Mode == policy.Shadow {
			limit.Mode = policy.Shadow
		}
		return a.Limit.Kind == policy.Rate
	})
	fields := []string{part.App, part.Endpoint, part.Method, part.Path}
	for _, key := range slices.Sorted(maps.Keys(part.Attributes)) {
		fields = append(fields, key, part.Attributes[key])
	}
	// A digest, because the fields may be private.
	applied := policy.Applied{Limit: limit, Tenant: m.Tenant, Subject: c.enforcer.keys.Digest(strings.Join(fields, "\n")), Risk: m.Risk}
	for _, amount := range m.Usage {
		if amount.Meter == policy.Requests {
			applied.Units = amount.Units
		}
	}
	m.Limits = append(m.Limits, applied)
}

func (c *call) claim(part int, a *policy.Applied) {
	limit, p, o := a.Limit, &c.parts[part], &c.options
	if limit.Kind == policy.Concurrency && (o.Happened || p.Refund || o.NeverSettles && limit.Hold == 0) {
		return
	}
	c.claims = append(c.claims, claim{applied: a, parts: 1 << part, local: limit.Scope == policy.ScopeLocal})
	cl := &c.claims[len(c.claims)-1]
	fillClaim(&cl.Claim, a)
	switch {
	case p.Look:
		cl.Need = 0
	case p.Refund:
		cl.Need = -cl.Need
	}
	if o.Happened && cl.Mode != counter.Shadow {
		cl.Mode = counter.Force
	}
	cl.gate = cl.Need == 0 && (p.Look || o.Reserve) && !o.Happened
	cl.leasable = !limit.Exact && !cl.local && cl.Kind != counter.Slots && cl.Need >= 0 && o.IdempotencyKey == ""
	if m := c.matches[part]; len(m.Regions) > 0 && c.enforcer.config.Region != "" {
		c.place(cl, m)
	}
	if part > 0 {
		c.mergeLastClaim()
	}
}

// fillClaim writes what a limit asks of its counter.
func fillClaim(cl *counter.Claim, a *policy.Applied) {
	limit := a.Limit
	cl.Account = ledger.Account{Tenant: a.Tenant, Limit: limit.Name, Subject: a.Subject, Shadow: limit.Mode == policy.Shadow}
	cl.Need = a.Units
	switch limit.Kind {
	case policy.Quota:
		cl.Kind, cl.Window, cl.Terms = counter.Quota, a.Window, a.Terms
	case policy.Concurrency:
		cl.Kind, cl.Need, cl.Max, cl.Period = counter.Slots, 1, limit.Units, cmp.Or(limit.Hold, defaultHold)
	case policy.Rate:
		cl.Kind, cl.Max, cl.Period, cl.Burst = rateKind(limit.Algorithm), limit.Units, limit.Every, limit.Burst
	}
	if limit.Pool != nil && limit.Kind != policy.Quota {
		// In one take with its pool, a tenant that is past its share never holds the pool even briefly.
		cl.Tenant, cl.Subject = "", a.Tenant+"\n"+a.Subject
	}
	switch {
	case limit.Mode == policy.Shadow:
		cl.Mode = counter.Shadow
	case limit.Mode == policy.Soft:
		cl.Mode = counter.Force
	case limit.QuotaMode:
		cl.Mode = counter.Either
	}
}

func rateKind(algorithm policy.Algorithm) counter.Kind {
	switch algorithm {
	case policy.Sliding:
		return counter.Sliding
	case policy.Fixed:
		return counter.Fixed
	default:
		return counter.Bucket
	}
}

// mergeLastClaim charges an account once: spending outranks a refund, and a refund a look.
func (c *call) mergeLastClaim() {
	last := len(c.claims) - 1
	next := &c.claims[last]
	for i := range c.claims[:last] {
		cl := &c.claims[i]
		if cl.Kind != next.Kind || cl.AccountWindow != next.AccountWindow {
			continue
		}
		parts := cl.parts | next.parts
		if next.Need > max(0, cl.Need) || cl.Need <= 0 && next.Need < cl.Need {
			*cl = *next
		}
		cl.parts, c.claims = parts, c.claims[:last]
		return
	}
}

// checkSize refuses a call whose entry could be too large, so that the journal never fails an entry
// whose tallies have been counted.
func (c *call) checkSize() error {
	const fixed, perItem, perCharge = 4096, 16, 200
	size := fixed
	for _, m := range c.matches {
		for _, a := range m.Attributes {
			size += perItem + len(a.Key) + len(a.Value)
		}
		for _, a := range m.Usage {
			size += perItem + len(a.Meter)
		}
	}
	for i := range c.claims {
		cl := &c.claims[i]
		size += perItem + 2*len(cl.Limit)
		if cl.Kind == counter.Quota {
			size += perCharge + 2*len(cl.Tenant) + len(cl.Limit) + len(cl.Subject) + len(cl.Terms.Plan) + len(cl.applied.Limit.Meter) + len(c.options.IdempotencyKey)
		}
	}
	if size > ledger.MaxEntryBytes || len(c.claims) > counter.MaxClaims {
		return &policy.FieldError{Field: "attributes", Problem: fmt.Sprintf(
			"with the %d limits that they match they take %d bytes to record, and the most is %d limits and %d bytes",
			len(c.claims), size, counter.MaxClaims, ledger.MaxEntryBytes)}
	}
	return nil
}

// denier returns the claim that refuses the call, or nil. A limit comes before an outage, and then the longest wait.
func (c *call) denier() *claim {
	var worst *claim
	either := c.eitherSpent()
	for i := range c.claims {
		cl := &c.claims[i]
		if !cl.over || cl.Mode != counter.Enforce && (cl.Mode != counter.Either || !either) {
			continue
		}
		if worst == nil || cl.refusal == "" && worst.refusal != "" ||
			(cl.refusal == "") == (worst.refusal == "") && cl.retryAfter > worst.retryAfter {
			worst = cl
		}
	}
	return worst
}

// eitherSpent reports whether every limit in Envoy's quota mode is over.
func (c *call) eitherSpent() bool {
	for i := range c.claims {
		if cl := &c.claims[i]; cl.Mode == counter.Either && !cl.over {
			return false
		}
	}
	return true
}
