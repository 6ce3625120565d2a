package lineitem

import (
	"fmt"
	"strings"

	"github.com/cockroachdb/apd/v3"

	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// Price is a price's numbers in a form that == compares. It is never stored or shown, so its
// spelling is free to change. The zero value is no price.
type Price struct{ numbers string }

// PriceOf returns the identity of a limit's price, which may be nil.
func PriceOf(price *policy.Price) Price {
	if price == nil {
		return Price{}
	}
	if price.Form == policy.PerUnit || price.Form == policy.Package {
		return Price{fmt.Sprintln(price.Form, reduced(price.Amount), price.Per)}
	}
	var numbers strings.Builder
	fmt.Fprintln(&numbers, price.Form, price.BasisUsed)
	for i, tier := range price.Tiers {
		fmt.Fprintln(&numbers, reduced(tier.Unit), tier.Per, reduced(tier.Flat))
		// The last tier takes all remaining units, whatever its bound.
		if i < len(price.Tiers)-1 {
			fmt.Fprintln(&numbers, tier.UpTo)
		}
	}
	return Price{numbers.String()}
}

// FeeOf returns the identity of a plan's fee.
func FeeOf(plan *policy.Plan) Price { return Price{reduced(plan.Fee) + string(plan.Period)} }

// UnitPriceOf returns the identity of a term's price.
func UnitPriceOf(line event.Line) Price {
	if line.UnitPrice.IsZero() {
		return Price{}
	}
	return Price{line.UnitPrice.Rat().String()}
}

// reduced drops trailing zeros, so that 0.30 and 0.3 are one price.
func reduced(d *apd.Decimal) string {
	var r apd.Decimal
	r.Reduce(d)
	return r.Text('f')
}
