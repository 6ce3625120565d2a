package chsql

import (
	"quotaledger/internal/breakdown"
	"quotaledger/policy"
)

// PricedColumns select what a row of `tallies` or of `entry_charges` is made of.
const PricedColumns = `priced_terms, priced_prices, priced_quantities`

// PricedKeys is a row's terms with their prices, as keys for sumMap.
const PricedKeys = `arrayZip(priced_terms, priced_prices)`

// PricedSums are PricedColumns for the sum of a group's rows.
const PricedSums = `arrayMap(k -> k.1, (sumMap(` + PricedKeys + `, priced_quantities) AS priced_sums).1), arrayMap(k -> k.2, priced_sums.1), priced_sums.2`

// Priced is the scanned values of PricedColumns or PricedSums.
type Priced struct {
	terms              []string
	prices, quantities []int64
}

// Into points to the fields for the columns.
func (p *Priced) Into() []any { return []any{&p.terms, &p.prices, &p.quantities} }

// List returns the row's quantities in a slice of their own.
func (p *Priced) List() (list []policy.Priced) {
	// The lengths differ only in a row that was edited.
	for i := range min(len(p.terms), len(p.prices), len(p.quantities)) {
		list = breakdown.Add(list, 1, policy.Priced{Term: p.terms[i], Price: p.prices[i], Quantity: p.quantities[i]})
	}
	return list
}
