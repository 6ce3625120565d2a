package policy

import (
	"fmt"
	"slices"

	"quotaledger/policy/internal/yamldoc"
)

// UnpricedPrefix, followed by a meter, is the Term of usage that no term of a money meter prices.
const UnpricedPrefix = "unpriced: "

// Addend is one term of a derived meter. It never changes.
type Addend struct {
	// Name is set in a money meter. It spells the term's meter, `match` and `when`, and so is the same in
	// every release that has the term, whatever its price.
	Name  string
	Meter string
	// Less are the meters that Meter includes, and that the term leaves out.
	Less []string
	// When must all hold.
	When []Range
	// Times is the weight of a unit. In a money meter it is the price of one, in billionths.
	Times int64
	// Price is the price as the policy writes it, and is nil outside a money meter.
	Price *Price

	conditions []condition
	// order is the term's place in its meter.
	order int
	at    yamldoc.Position
}

// Range holds if a call's amount of a meter is from Least to Most, inclusive.
type Range struct {
	Meter       string
	Least, Most int64
}

// Formula is a derived meter for calls with certain attributes: all that is needed to rate their usage.
type Formula struct {
	Meter string
	// Addends are the terms whose `match` holds.
	Addends []*Addend
	// NeedPrices is set only for a money meter. It has the meters that any of its terms prices or leaves out.
	NeedPrices []string
}

// Rating is what a derived meter makes of one call's usage.
type Rating struct {
	Units int64
	// Priced is what a money meter's units are made of, and what it has no price for. An amount that was
	// given for the money meter itself is in Units alone.
	Priced []Priced
	// Unpriced is the first meter of the call that a money meter has no price for, or is empty.
	Unpriced string
}

// Priced is a quantity, never 0, under one term of a money meter.
type Priced struct {
	// Term is an Addend's Name, or starts with UnpricedPrefix.
	Term string
	// Price is in billionths a unit.
	Price    int64
	Quantity int64
}

// Linear reports whether the formula is no more than weights: it has no prices, no `less` and no `when`.
func (f *Formula) Linear() bool {
	return f.NeedPrices == nil && !slices.ContainsFunc(f.Addends, func(a *Addend) bool { return a.Less != nil || a.When != nil })
}

// Rate rates a call's usage, and appends the Rating's Priced to priced. Its error is a *FieldError, for a sum past the bound of one call.
func (f *Formula) Rate(usage []Amount, priced []Priced) (Rating, error) {
	isMoney, most := f.NeedPrices != nil, MaxAmount
	if isMoney {
		most = MaxMoneyAmount
	}
	// An amount given for the derived meter itself, as an import may, counts as it stands.
	r := Rating{Units: amountOf(usage, f.Meter), Priced: priced}
	for _, a := range f.Addends {
		quantity := a.quantity(usage)
		if a.Times > 0 && quantity > (most-r.Units)/a.Times {
			bound := fmt.Sprint(most)
			if isMoney {
				bound = fmt.Sprint(most/Billionths, " of its currency, which is the most for one call")
			}
			return Rating{}, &FieldError{"usage." + a.Meter, fmt.Sprintf("makes the derived meter %q more than %s", f.Meter, bound)}
		}
		if r.Units += quantity * a.Times; isMoney && quantity > 0 {
			r.Priced = append(r.Priced, Priced{a.Name, a.Times, quantity})
		}
	}
	for _, amount := range usage {
		if !isMoney || !f.lacksPrice(amount, usage) {
			continue
		}
		if r.Unpriced == "" || r.Unpriced == Requests {
			r.Unpriced = amount.Meter
		}
		if amount.Units > 0 {
			r.Priced = append(r.Priced, Priced{Term: UnpricedPrefix + amount.Meter, Quantity: amount.Units})
		}
	}
	return r, nil
}

// lacksPrice reports whether one of a call's amounts needs a price, and no term gives it one.
func (f *Formula) lacksPrice(amount Amount, usage []Amount) bool {
	if _, needed := slices.BinarySearch(f.NeedPrices, amount.Meter); !needed {
		return false
	}
	if amount.Units == 0 {
		// Nothing is free yet, but the estimate of a call that no term matches can never be settled at a price.
		return len(f.Addends) == 0 && amount.Meter != Requests
	}
	return !slices.ContainsFunc(f.Addends, func(a *Addend) bool {
		// Every call brings requests, so they need no price where another of its meters has one.
		return a.holds(usage) && (a.Meter == amount.Meter ||
			amount.Meter == Requests && slices.ContainsFunc(usage, func(other Amount) bool { return other.Meter == a.Meter }))
	})
}

// holds reports whether the term's `when` does.
func (a *Addend) holds(usage []Amount) bool {
	for _, r := range a.When {
		if units := amountOf(usage, r.Meter); units < r.Least || units > r.Most {
			return false
		}
	}
	return true
}

// quantity is how many units the term counts. It is 0 where `less` comes to more than the meter.
func (a *Addend) quantity(usage []Amount) int64 {
	if !a.holds(usage) {
		return 0
	}
	units := amountOf(usage, a.Meter)
	for _, meter := range a.Less {
		units -= amountOf(usage, meter)
	}
	return max(0, units)
}

func amountOf(usage []Amount, meter string) int64 {
	for _, a := range usage {
		if a.Meter == meter {
			return a.Units
		}
	}
	return 0
}
