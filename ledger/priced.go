package ledger

import (
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// PricedOf returns what a charge to a money meter is made of, for a charge that is a tally of its own.
func PricedOf(priced []policy.Priced) []*ledgerv1.PricedUsage {
	var stored []*ledgerv1.PricedUsage
	for _, p := range priced {
		stored = append(stored, &ledgerv1.PricedUsage{Term: p.Term, UnitPrice: p.Price, Quantity: p.Quantity, TallyQuantity: p.Quantity})
	}
	return stored
}
