// Package breakdown adds up what charges to a money meter are made of: a quantity for each term and price.
package breakdown

import (
	"cmp"
	"slices"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Of returns the quantities of one charge.
func Of(c *ledgerv1.Charge) (terms []policy.Priced) {
	for _, p := range c.GetPriced() {
		terms = Add(terms, 1, policy.Priced{Term: p.GetTerm(), Price: p.GetUnitPrice(), Quantity: p.GetQuantity()})
	}
	return terms
}

// Add adds quantities to a sum, or with a sign of -1 subtracts them. Like append, it may change the sum in place.
// A sum is in the order of terms and prices, and has no quantity of 0.
func Add(sum []policy.Priced, sign int64, more ...policy.Priced) []policy.Priced {
	for _, p := range more {
		i, found := slices.BinarySearchFunc(sum, p, func(a, b policy.Priced) int {
			return cmp.Or(cmp.Compare(a.Term, b.Term), cmp.Compare(a.Price, b.Price))
		})
		if !found {
			sum = slices.Insert(sum, i, policy.Priced{Term: p.Term, Price: p.Price})
		}
		if sum[i].Quantity += sign * p.Quantity; sum[i].Quantity == 0 {
			sum = slices.Delete(sum, i, i+1)
		}
	}
	return sum
}

// Units returns what the quantities come to, in billionths.
func Units(terms []policy.Priced) (units int64) {
	for _, p := range terms {
		units += p.Price * p.Quantity
	}
	return units
}
