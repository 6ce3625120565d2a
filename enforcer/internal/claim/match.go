package claim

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
)

// defaultHold frees a slot that nobody settles, where its limit gives no `hold`.
const defaultHold = time.Minute

// Matcher works out claims.
type Matcher struct {
	History *policy.History
	// Region is the enforcer's. With none, the policy's regions are ignored.
	Region string
	// Digest hides the request's fields in the subject of an Override, since they may be private.
	Digest func(string) string
	// Blocks is set where checks are decided as they come. The history knows only the present blocks.
	Blocks bool
}

// Match forgets the Set's claims, and works them out at an instant. Its error is a *policy.FieldError.
func (m *Matcher) Match(s *Set, now policy.Instant) error {
	s.Now, s.Outcome, s.Claims, s.Denied, s.Unpriced, s.Slot, s.Repeat = now, policy.OK, s.Claims[:0], nil, nil, 0, false
	for i := range s.Parts {
		if i == len(s.allocated) {
			s.allocated = append(s.allocated, new(policy.Match))
		}
		if err := m.History.Match(&s.Parts[i].Request, now, s.allocated[i]); err != nil {
			return err
		}
	}
	if s.Matches = s.allocated[:len(s.Parts)]; len(s.Matches) > 1 {
		policy.DropReplaced(s.Matches)
	}
	matched := false
	for i, match := range s.Matches {
		if s.Parts[i].Override.Period != 0 {
			m.override(match, &s.Parts[i])
		}
		matched = matched || !match.Unmatched
		if !match.Unmatched && s.Outcome == policy.OK {
			s.Outcome = match.Outcome
		}
	}
	if !matched {
		s.Outcome = s.Matches[0].Outcome
	}
	if s.Options.Happened && slices.ContainsFunc(s.Matches, chargeable) {
		s.Outcome = policy.OK
	}
	m.refuseBlocked(s)
	for i, match := range s.Matches {
		for j := 0; j < len(match.Limits) && s.Outcome == policy.OK; j++ {
			if m.add(s, i, &match.Limits[j]) && i > 0 {
				s.mergeLastClaim()
			}
		}
	}
	if len(s.Matches) > 1 {
		if err := s.rateTogether(); err != nil {
			return err
		}
	}
	s.refuseUnpriced()
	return s.checkSize()
}

// refuseBlocked refuses a check if a block matches one of its parts, unless its usage has happened.
func (m *Matcher) refuseBlocked(s *Set) {
	if s.Block, s.BlockedParts = "", 0; !m.Blocks || s.Options.Happened {
		return
	}
	for i, match := range s.Matches {
		if block := m.History.BlockOf(match, s.Now); block != "" {
			s.Outcome, s.Block, s.BlockedParts = policy.Blocked, cmp.Or(s.Block, block), s.BlockedParts|1<<i
		}
	}
}

// refuseUnpriced refuses a check, before any counter is asked, if an enforced limit cannot price it.
func (s *Set) refuseUnpriced() {
	for i := range s.Claims {
		if c := &s.Claims[i]; c.LacksPrice(&s.Options) && c.Applied.Limit.Mode == policy.Enforce {
			s.Outcome, s.Unpriced, s.Claims = policy.Unpriced, c, s.Claims[:0]
			return
		}
	}
}

// chargeable reports whether a match says what usage that has happened is charged to. A tenant that is
// suspended or closed may make no new call, but its limits still count those that were under way.
func chargeable(m *policy.Match) bool {
	return m.Outcome == policy.OK || m.Outcome == policy.TenantSuspended
}

// MatchQuotas replaces a matched Set's claims with one for each of its tenant's quotas, and each needs
// nothing. A quota with `per` keys is included only if the request matched it.
func (m *Matcher) MatchQuotas(s *Set) {
	match := s.Principal()
	s.Claims = s.Claims[:0]
	for _, a := range m.History.Accounts(match.Tenant, s.Now) {
		if a.Limit.Kind != policy.Quota || a.Limit.Mode == policy.Shadow || a.Tenant != match.Tenant {
			continue
		}
		if len(a.Limit.Per) > 0 {
			i := slices.IndexFunc(match.Limits, func(b policy.Applied) bool { return b.Limit.Name == a.Limit.Name })
			if i < 0 {
				continue
			}
			a = match.Limits[i]
		} else if controlled, found := m.History.Account(a.Tenant, a.Limit.Name, "", s.Now); found {
			a = controlled
		}
		a.Units = 0
		m.add(s, 0, &a)
	}
}

// override puts a rate that the part brought in the place of the rates that it matched.
func (m *Matcher) override(match *policy.Match, part *Part) {
	if match.Unmatched {
		match.Outcome, match.Unmatched = policy.OK, false
	}
	limit := &policy.Limit{
		Name: "override/" + part.Override.Period.String(), Kind: policy.Rate, Meter: policy.Requests, Mode: policy.Enforce,
		Units: part.Override.Count, Burst: part.Override.Count, Every: part.Override.Period, Algorithm: policy.Fixed,
	}
	match.Unlimited = match.Unlimited[:0]
	match.Limits = slices.DeleteFunc(match.Limits, func(a policy.Applied) bool {
		if a.Limit.Kind == policy.Rate && a.Limit.Mode == policy.Shadow {
			limit.Mode = policy.Shadow
		}
		return a.Limit.Kind == policy.Rate
	})
	fields := []string{part.App, part.Endpoint, part.Method, part.Path}
	for _, key := range slices.Sorted(maps.Keys(part.Attributes)) {
		fields = append(fields, key, part.Attributes[key])
	}
	applied := policy.Applied{Limit: limit, Tenant: match.Tenant, Subject: m.Digest(strings.Join(fields, "\n")), Risk: match.Risk}
	for _, amount := range match.Usage {
		if amount.Meter == policy.Requests {
			applied.Units = amount.Units
		}
	}
	match.Limits = append(match.Limits, applied)
}

// add makes the claim for a limit that one of the parts matched, and reports whether it needs one.
func (m *Matcher) add(s *Set, part int, a *policy.Applied) bool {
	limit, p, o := a.Limit, &s.Parts[part], &s.Options
	if limit.Kind == policy.Concurrency && (o.Happened || p.Refund || o.NeverSettles && limit.Hold == 0) {
		return false
	}
	s.Claims = append(s.Claims, Claim{Applied: a, Parts: 1 << part, Sign: p.Sign(), Local: limit.Scope == policy.ScopeLocal})
	c := &s.Claims[len(s.Claims)-1]
	fill(&c.Claim, a)
	c.Need *= c.Sign
	if o.Happened && c.Mode != counter.Shadow {
		c.Mode = counter.Force
	}
	c.Gate = s.gates(c)
	c.Leasable = !limit.Exact && !c.Local && c.Kind != counter.Slots && c.Need >= 0 && o.IdempotencyKey == ""
	if match := s.Matches[part]; len(match.Regions) > 0 && m.Region != "" {
		m.assignRegion(c, match)
	}
	return true
}

// gates reports whether a claim that needs nothing must still find that something remains.
func (s *Set) gates(c *Claim) bool {
	if c.Need != 0 || s.Options.Happened {
		return false
	}
	for i := range s.Parts {
		if p := &s.Parts[i]; c.Parts&(1<<i) != 0 && (p.Look || c.Applied.Limit.DenyWhenSpent && !p.Refund) {
			return true
		}
	}
	return s.Options.Reserve
}

// fill writes what a limit asks of its counter.
func fill(c *counter.Claim, a *policy.Applied) {
	limit := a.Limit
	c.Account = ledger.Account{Tenant: a.Tenant, Limit: limit.Name, Subject: a.Subject, Shadow: limit.Mode == policy.Shadow}
	c.Need = a.Units
	switch limit.Kind {
	case policy.Quota:
		c.Kind, c.Window, c.Terms, c.Credit, c.Ceiling = counter.Quota, a.Window, a.Terms, a.Credit, a.Ceiling
	case policy.Concurrency:
		c.Kind, c.Need, c.Max, c.Period = counter.Slots, 1, limit.Units, cmp.Or(limit.Hold, defaultHold)
	case policy.Rate:
		c.Kind, c.Max, c.Period, c.Burst = rateKind(limit.Algorithm), limit.Units, limit.Every, limit.Burst
	}
	if a.Generation != "" {
		// A reset leaves the old counter to expire. Open tickets still name it, and so free nothing in the new one.
		c.Subject += "\n" + a.Generation
	}
	if limit.Pool != nil && limit.Kind != policy.Quota {
		// With no tenant, the claim goes in the same take as its pool. So a tenant that is past its
		// share never holds the pool's units, even briefly.
		c.Tenant, c.Subject = "", a.Tenant+"\n"+a.Subject
	}
	switch {
	case limit.Mode == policy.Shadow:
		c.Mode = counter.Shadow
	case limit.Mode == policy.Soft:
		c.Mode = counter.Force
	case limit.QuotaMode:
		c.Mode = counter.Either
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

// assignRegion says where a claim is counted, under a policy with regions.
func (m *Matcher) assignRegion(c *Claim, match *policy.Match) {
	switch a := c.Applied; {
	case a.Limit.Scope == policy.ScopeHome:
		tenant := a.Tenant
		if a.Limit.Pool != nil {
			tenant = "" // It goes where its pool does.
		}
		// Units leased by one region would be refused to the others.
		c.HomeScoped, c.Leasable = true, false
		if home := match.Regions.Home(tenant, match.Home, a.Subject); home != m.Region {
			c.Home = home
		}
	case a.Limit.Scope != policy.ScopeGlobal:
	case c.Kind != counter.Quota:
		c.Split, c.Share = true, match.Regions.Share(m.Region)
	case !c.Terms.UnboundedOverage() || c.Ceiling.Set:
		c.Split, c.Share = true, m.History.Opening(c.Window.Start).Share(m.Region)
	}
}

// perTerm is the most that a term of a derived meter takes to record, apart from its text.
const perTerm = 48

// formulaSize bounds what a formula adds to a ticket, and to a settlement's charge, which may have each of its terms.
func formulaSize(f *policy.Formula) (size int) {
	for _, meter := range f.NeedPrices {
		size += perTerm + len(policy.UnpricedPrefix) + len(meter)
	}
	for _, a := range f.Addends {
		size += perTerm + len(a.Name) + len(a.Meter)
		for _, meter := range a.Less {
			size += perTerm + len(meter)
		}
		for _, r := range a.When {
			size += perTerm + len(r.Meter)
		}
	}
	return size
}

// checkSize refuses a check whose entry could be too large, so that the journal never fails an entry
// whose tallies have been counted.
func (s *Set) checkSize() error {
	const fixed, perItem, perCharge = 4096, 16, 200
	size, deniedSubject := fixed, 0
	for _, m := range s.Matches {
		for _, a := range m.Attributes {
			size += perItem + len(a.Key) + len(a.Value)
		}
		for _, a := range m.Usage {
			size += perItem + len(a.Meter)
		}
	}
	for i := range s.Claims {
		c := &s.Claims[i]
		size += perItem + 2*len(c.Limit)
		if c.Kind == counter.Quota {
			size += perCharge + 2*len(c.Tenant) + len(c.Limit) + len(c.Subject) + len(c.Terms.Plan) + len(c.Applied.Limit.Meter) + len(s.Options.IdempotencyKey)
			for _, p := range c.Applied.Priced {
				size += perTerm + len(p.Term)
			}
		} else {
			deniedSubject = max(deniedSubject, len(c.Subject))
		}
		if f := c.Applied.Formula; f != nil && s.Options.Reserve && !f.Linear() {
			size += formulaSize(f)
		}
	}
	if size += deniedSubject; size > ledger.MaxEntryBytes || len(s.Claims) > counter.MaxClaims {
		return &policy.FieldError{Field: "attributes", Problem: fmt.Sprintf(
			"with the %d limits that they match they take %d bytes to record, and the most is %d limits and %d bytes",
			len(s.Claims), size, counter.MaxClaims, ledger.MaxEntryBytes)}
	}
	return nil
}
