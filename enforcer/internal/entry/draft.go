// Package entry writes a decided check to the journal. It lets an entry spend a grant only while the
// grant holds, and counts each charge in its tally exactly when the entry gets its place in the stream.
//
// It reaches no store but the journal, and gives no units back: that is for its caller, when it refuses an entry.
package entry

import (
	"cmp"
	"slices"
	"time"

	"quotaledger/enforcer/internal/account"
	"quotaledger/enforcer/internal/claim"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Draft is a check's entry, and what the journal made of it. It is reused from check to check, with its
// buffers, and must not be copied.
type Draft struct {
	Entry ledgerv1.Entry
	// Decision is the Entry's body.
	Decision ledgerv1.Decision
	// Seq is the entry that records the check, and is 0 if there is none.
	Seq uint64
	// Err is why the check is not recorded as durably as was asked, or nil. With a Seq, it will still reach the ledger.
	Err error

	set  *claim.Set
	body ledgerv1.Entry_Decision
	// denial is allocated at the Draft's first denial, and reused for later ones.
	denial *ledgerv1.Denial
	// These hold every element that the Draft has used. The Entry's slices point into them.
	charges    []*charge
	amounts    []*ledgerv1.Amount
	attributes []*ledgerv1.Attribute
}

// charge is a Charge with room for what it points to.
type charge struct {
	ledgerv1.Charge
	tally ledgerv1.Tally
	terms ledgerv1.Terms
	claim *claim.Claim
	// priced holds every element that the Charge's Priced has had.
	priced []*ledgerv1.PricedUsage
}

// compose fills in all of the entry that does not depend on its place in the stream.
func (d *Draft) compose(s *claim.Set) {
	m, decision := s.Principal(), &d.Decision
	d.set, d.Seq, d.Err = s, 0, nil
	d.body.Decision, d.Entry.Body = decision, &d.body
	d.Entry.Tenant, d.Entry.Basis, d.Entry.Name, d.Entry.Charges = m.Tenant, m.Basis, "", d.Entry.Charges[:0]
	if s.Options.IdempotencyKey != "" && s.Allowed() {
		d.Entry.Name = ledger.NamedTally(ledger.ByKey, s.KeyName(), 0).GetName()
	}
	*decision = ledgerv1.Decision{
		Allowed: s.Allowed(), Reason: s.Reason(), PolicyVersion: m.Version, Calls: 1, Plan: m.Plan,
		Priority: s.Options.Priority, TraceId: s.Options.TraceID, Repeat: s.Repeat,
		Reserved: s.Allowed() && s.Options.Reserve && !s.Options.NeverSettles,
		Limits:   decision.Limits[:0], ShadowDeniedBy: decision.ShadowDeniedBy[:0], SoftExceeded: decision.SoftExceeded[:0],
		Usage: decision.Usage[:0], Attributes: decision.Attributes[:0],
	}
	if decision.DeniedBy = s.DeniedBy(); s.Unpriced != nil {
		decision.Limits = append(decision.Limits, decision.DeniedBy)
	}
	if s.Denied != nil {
		if d.denial == nil {
			d.denial = new(ledgerv1.Denial)
		}
		describeDenial(d.denial, s, s.Denied)
		decision.Denial = d.denial
	}
	if s.Queued.Limit != nil {
		decision.QueuedBy, decision.QueuedMs = s.Queued.Limit.Name, uint32((s.Queued.Spent+time.Millisecond-1)/time.Millisecond)
	}
	d.addRequest()
	for i := range s.Claims {
		d.addClaim(&s.Claims[i])
	}
	decision.Degraded = decision.CounterSource == account.FromAllowance
}

// addRequest takes each field and attribute from the principal part, or else the first that has it. Of a meter it
// takes the amount that an account which all the parts match is charged.
func (d *Draft) addRequest() {
	s, decision, principal := d.set, &d.Decision, d.set.PrincipalPart()
	for n := range s.Matches {
		i := (principal + n) % len(s.Matches)
		m, part := s.Matches[i], &s.Parts[i]
		d.keepFirst(&decision.App, m.App)
		d.keepFirst(&decision.Endpoint, m.Endpoint)
		d.keepFirst(&decision.Method, part.Method)
		for _, amount := range m.Usage {
			amount.Units *= part.Sign()
			if at := slices.IndexFunc(decision.Usage, func(a *ledgerv1.Amount) bool { return a.Meter == amount.Meter }); at >= 0 {
				kept := decision.Usage[at]
				decision.Ambiguous = decision.Ambiguous || kept.Units != amount.Units
				if claim.Outweighs(amount.Units, kept.Units) {
					kept.Units = amount.Units
				}
				continue
			}
			a := reuse(&d.amounts, len(decision.Usage))
			a.Meter, a.Units = amount.Meter, amount.Units
			decision.Usage = append(decision.Usage, a)
		}
		for _, attribute := range m.Attributes {
			if at := slices.IndexFunc(decision.Attributes, func(a *ledgerv1.Attribute) bool { return a.Key == attribute.Key }); at >= 0 {
				d.keepFirst(&decision.Attributes[at].Value, attribute.Value)
				continue
			}
			a := reuse(&d.attributes, len(decision.Attributes))
			a.Key, a.Value = attribute.Key, attribute.Value
			decision.Attributes = append(decision.Attributes, a)
		}
	}
	if len(s.Matches) > 1 {
		slices.SortFunc(decision.Usage, func(a, b *ledgerv1.Amount) int { return cmp.Compare(a.Meter, b.Meter) })
		slices.SortFunc(decision.Attributes, func(a, b *ledgerv1.Attribute) int { return cmp.Compare(a.Key, b.Key) })
	}
}

// keepFirst sets a value that no earlier part has set, and otherwise notes whether the parts differ.
func (d *Draft) keepFirst(kept *string, value string) {
	*kept = cmp.Or(*kept, value)
	d.Decision.Ambiguous = d.Decision.Ambiguous || value != "" && value != *kept
}

// addClaim lists the claim's limit, and charges it if it is a quota of an allowed check.
func (d *Draft) addClaim(c *claim.Claim) {
	s, decision := d.set, &d.Decision
	decision.Limits = append(decision.Limits, c.Limit)
	decision.CounterSource = max(decision.CounterSource, c.Source)
	switch mode := c.Applied.Limit.Mode; {
	case mode == policy.Shadow && (c.Over || c.LacksPrice(&s.Options)):
		decision.ShadowDeniedBy = append(decision.ShadowDeniedBy, c.Limit)
	case c.Over && mode == policy.Soft && decision.Allowed:
		decision.SoftExceeded = append(decision.SoftExceeded, c.Limit)
	}
	if !decision.Allowed {
		return
	}
	decision.Reserved = decision.Reserved || s.Reserves(c)
	if units, priced := s.Charged(c), s.Priced(c); c.Kind == counter.Quota && (units != 0 || len(priced) > 0) {
		next := reuse(&d.charges, len(d.Entry.Charges))
		next.fill(c, units)
		next.fillPriced(priced, c.Sign)
		next.Tally = &next.tally
		if c.Local || units == 0 {
			next.Epoch = 0 // An epoch in the ledger is one in which Redis granted the units.
		}
		if d.Entry.Name != "" {
			next.Tally = &ledgerv1.Tally{Name: d.Entry.Name, Spent: max(0, units), Refunded: max(0, -units)}
		}
		d.Entry.Charges = append(d.Entry.Charges, &next.Charge)
	}
}

// reuse returns the pool's element i, which is at most one past its end.
func reuse[T any](pool *[]*T, i int) *T {
	if i == len(*pool) {
		*pool = append(*pool, new(T))
	}
	return (*pool)[i]
}

// ChargeOf returns a charge of so many units to a claim's account, without a tally.
func ChargeOf(c *claim.Claim, units int64) *ledgerv1.Charge {
	made := new(charge)
	made.fill(c, units)
	return &made.Charge
}

// fill is ledger.NewCharge without its allocations.
func (to *charge) fill(c *claim.Claim, units int64) {
	t := &c.Terms
	to.claim = c
	to.terms = ledgerv1.Terms{
		SinceUs: int64(t.Since), PolicyVersion: t.PolicyVersion, Plan: t.Plan,
		Quota: t.Quota, BorrowMax: t.BorrowMax, Repay: t.Repay, OverageMax: t.OverageMax,
	}
	to.Charge = ledgerv1.Charge{
		Tenant: c.Tenant, Limit: c.Limit, Subject: c.Subject, Shadow: c.Shadow,
		WindowStartUs: int64(c.Window.Start), WindowEndUs: int64(c.Window.End),
		Day: int32(c.Applied.Day), Meter: c.Applied.Limit.Meter, Units: units,
		Epoch: uint64(c.Grant.Epoch), Approximate: c.Source == account.FromAllowance, Terms: &to.terms,
	}
}

// fillPriced is ledger.PricedOf without its allocations.
func (to *charge) fillPriced(priced []policy.Priced, sign int64) {
	for i, p := range priced {
		*reuse(&to.priced, i) = ledgerv1.PricedUsage{Term: p.Term, UnitPrice: p.Price, Quantity: sign * p.Quantity, TallyQuantity: sign * p.Quantity}
	}
	to.Priced = to.priced[:len(priced)]
}

// countTallies adds each charge to its account's running tally. A keyed check's charges are tallies of their own.
func (d *Draft) countTallies(seq uint64) {
	for _, charge := range d.charges[:len(d.Entry.Charges)] {
		if c := charge.claim; charge.Tally == &charge.tally {
			of := account.TallyKey{Terms: c.Terms, Epoch: ledger.Epoch(charge.Epoch), Day: c.Applied.Day, Approximate: charge.Approximate}
			c.State.Tallies.Add(of, seq, &charge.Charge)
		}
	}
}
