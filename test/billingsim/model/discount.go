package model

import (
	"math/big"
	"slices"
)

// off is a discount as far as a plan allows it. The zero value is none.
type off struct {
	id      string
	percent int64
}

// discountAt returns the latest discount that was given by a time, unless it has expired.
func (b *Books) discountAt(at Time) (d Discount) {
	for _, r := range b.records {
		if r.At <= at && r.Discount.ID != "" {
			d = r.Discount
		}
	}
	if d.Percent == 0 || d.Expires != 0 && d.Expires <= at {
		return Discount{}
	}
	return d
}

// offUnder returns the discount of a set of terms.
func (b *Books) offUnder(t *Terms) off {
	d := b.discountAt(t.Start)
	if percent := min(d.Percent, t.Plan.Negotiable); percent > 0 {
		return off{d.ID, percent}
	}
	return off{}
}

// addDiscounts adds a line for each discount to a period's fees and usage. open is what those were rounded from.
func (b *Books) addDiscounts(lines Lines, open openLines, bill *Bill) {
	covered := map[off]*big.Rat{}
	for _, line := range open {
		for under, owes := range line.under {
			if amount := (&openLine{owes: owes}).exact(b.Policy.Digits); amount.Sign() != 0 {
				if covered[under] != nil {
					amount.Add(amount, covered[under])
				}
				covered[under] = amount
			}
		}
	}
	left, amounts := lines.Total(), map[string]*big.Rat{}
	var ids []string
	for under, amount := range covered {
		if under.percent == 0 {
			continue
		}
		if len(covered) == 1 {
			amount.SetInt64(left)
		}
		if amounts[under.id] == nil {
			ids, amounts[under.id] = append(ids, under.id), new(big.Rat)
		}
		amounts[under.id].Add(amounts[under.id], amount.Mul(amount, big.NewRat(under.percent, 100)))
	}
	slices.Sort(ids)
	for _, id := range ids {
		taken := min(left, round(amounts[id]))
		lines.Add(Item{Kind: "credit", Reference: id}, 0, -taken)
		left, bill.Rules = left-taken, append(bill.Rules, "a discount")
	}
}
