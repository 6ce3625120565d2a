package restate

import (
	"context"

	"quotaledger/policy"
)

// Rematched is an entry with what it would have been charged under another history.
type Rematched struct {
	*Entry
	// Counted are the charges to the quotas of the tenant's plan, without those of a repeat.
	Counted []Charge
	// Unmatched, if set, completes a sentence about why the other history cannot charge the entry.
	// Counted is then what the Restater's own history charges.
	Unmatched error
}

// Rematch visits a tenant's entries in a span as another history would have charged them. It leaves out
// restatements, voids and the rows that they void. The next visit overwrites Counted.
func (r Restater) Rematch(ctx context.Context, other *policy.History, tenant string, span policy.Window, visit func(Rematched) error) error {
	tried, actual, seen := newMatcher(other, tenant), newMatcher(r.History, tenant), map[namedCharge]bool{}
	var counted []Charge
	return r.Ledger.Entries(ctx, tenant, span, func(e *Entry) error {
		if e.Voided || e.Kind == Void || e.restates() {
			return nil
		}
		under := tried
		// An earlier entry matters only for which of its repeats counts, and stays as it was charged.
		if e.At < span.Start {
			under = actual
		}
		charges, unmatched := under.charges(e)
		if unmatched != nil {
			var err error
			if charges, err = actual.charges(e); err != nil {
				charges = e.Charges
			}
		}
		counted = counted[:0]
		for i := range charges {
			if c := &charges[i]; c.billed(tenant) && (!e.Repeated || isFirst(seen, c, e.Name)) {
				counted = append(counted, *c)
			}
		}
		if e.At < span.Start {
			return nil
		}
		return visit(Rematched{e, counted, unmatched})
	})
}
