package usagerow

import (
	"slices"

	"quotaledger/ledger/money"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Limits returns those of the plan that the row was charged under. It must have a charge.
func (r Row) Limits(history *policy.History) []*policy.Limit {
	imported, day := r.Entry.GetImported(), policy.Day(r.Entry.GetCharges()[0].GetDay())
	return history.Release(imported.GetPolicyVersion()).Policy.On(day).Limits(imported.GetPlan(), r.Tenant())
}

// IsUnpriced reports whether a charge that counts flags a meter as having no price.
func IsUnpriced(meter string, charges []*ledgerv1.Charge) bool {
	return slices.ContainsFunc(charges, func(c *ledgerv1.Charge) bool {
		return !c.GetShadow() && slices.ContainsFunc(c.GetPriced(), func(p *ledgerv1.PricedUsage) bool { return p.GetTerm() == policy.UnpricedPrefix+meter })
	})
}

// MissesItsPrice reports whether some limits put a price on a meter, and no charge is to one of them or to one that replaces it.
func MissesItsPrice(meter string, limits []*policy.Limit, charges []*ledgerv1.Charge) (misses bool) {
	for _, priced := range limits {
		if priced.OveragePrice == nil && priced.BorrowPrice == nil || priced.Mode == policy.Shadow || !priced.Counts(meter) {
			continue
		}
		for _, l := range limits {
			if (l == priced || slices.Contains(l.Replaces, priced.Name)) &&
				slices.ContainsFunc(charges, func(c *ledgerv1.Charge) bool { return c.GetLimit() == l.Name }) {
				return false
			}
		}
		misses = true
	}
	return misses
}

// Billionths reads an amount that is given for a money meter itself, such as 0.25, if one row may have it.
func Billionths(digits string) (units int64, ok bool) {
	amount, err := money.Parse(digits)
	units, exact := amount.Billionths()
	return units, err == nil && exact && 0 <= units && units <= policy.MaxAmount
}
