package model

import (
	"maps"
	"slices"
)

// measure returns what some usage adds where a quota counts it, and false if it has none of the quota's meter.
func (b *Books) measure(u Usage, p place) (charge, bool) {
	if p.Meter != Cost {
		units, metered := u.Units[p.Meter]
		return charge{place: p, used: units - u.Estimate[p.Meter]}, metered
	}
	c := charge{place: p, priced: map[Term]int64{}}
	table := b.tableOf(p)
	for _, t := range table {
		c.priced[t] = t.quantity(u.Model, u.Units) - t.quantity(u.Model, u.Estimate)
		c.used += t.Each * c.priced[t]
		c.priced[Term{Meter: t.Meter, Missing: true}] = unpriced(table, t.Meter, u.Model, u.Units) - unpriced(table, t.Meter, u.Model, u.Estimate)
	}
	maps.DeleteFunc(c.priced, func(_ Term, quantity int64) bool { return quantity == 0 })
	return c, true
}

// tableOf returns the prices of a quota's own terms, which it keeps while it waits for another shape.
func (b *Books) tableOf(p place) []Term { return b.Policy.Releases[p.terms.Release-1].Table }

func (t Term) applies(model string, units map[string]int64) bool {
	tokens := units["tokens"]
	return (t.Model == "" || t.Model == model) && (t.Above == 0 || tokens > t.Above) && (t.UpTo == 0 || tokens <= t.UpTo)
}

// quantity is how much of one call the term prices.
func (t Term) quantity(model string, units map[string]int64) int64 {
	if !t.applies(model, units) {
		return 0
	}
	return max(0, units[t.Meter]-units[t.Less])
}

// unpriced returns a call's units of a meter if no term of that meter applies to it.
func unpriced(table []Term, meter, model string, units map[string]int64) int64 {
	if slices.ContainsFunc(table, func(t Term) bool { return t.Meter == meter && t.applies(model, units) }) {
		return 0
	}
	return units[meter]
}

// LacksPrice reports whether a quota would count a call as money, though the table leaves out a meter of it that it prices for other calls.
func (b *Books) LacksPrice(u Usage) bool {
	return slices.ContainsFunc(b.TermsAt(u.At).Plan.Quotas, func(q Quota) bool {
		p, _ := b.placeOf(q.Name, u.At)
		lacks := func(t Term) bool { return unpriced(b.tableOf(p), t.Meter, u.Model, u.Units) > 0 }
		return p.Meter == Cost && p.matches(u) && slices.ContainsFunc(b.tableOf(p), lacks)
	})
}

// CountsMoney reports whether a quota has the meter Cost in any plan of any release.
func (p *Policy) CountsMoney(quota string) bool {
	for _, r := range p.Releases {
		for _, plan := range r.Plans {
			if q, _ := plan.quota(quota); q.Meter == Cost {
				return true
			}
		}
	}
	return false
}

// QuotaTerm is a term of the table, as one quota counts it.
type QuotaTerm struct {
	Quota string
	Term
}

// Quantities returns how much each term priced in the periods of a span, for the quotas whose bill shows that.
func (b *Books) Quantities(span Span, statements map[Window]Statement) map[QuotaTerm]int64 {
	quantities := map[QuotaTerm]int64{}
	for _, period := range b.Periods {
		if span.Holds(period.Start) {
			b.addQuantities(quantities, period.Span, statements)
		}
	}
	return quantities
}

// addQuantities adds those of one period. Its bill shows the quotas that have usage in it under terms that bill
// money, or a grant of money that began before its end, or drew on a grant.
func (b *Books) addQuantities(quantities map[QuotaTerm]int64, period Span, statements map[Window]Statement) {
	shown := map[string]bool{}
	for w, charges := range b.windows {
		for _, c := range charges {
			granted := c.Meter == Cost && slices.ContainsFunc(b.Grants, func(g Grant) bool { return g.Quota == w.Quota && g.Meter == Cost && g.Start < period.End })
			shown[w.Quota] = shown[w.Quota] || period.Holds(c.at) && (c.used != 0 || len(c.priced) > 0) && (granted || c.Price.Form == "money" || c.BorrowPrice.Form == "money")
		}
		for _, p := range statements[w].parts {
			shown[w.Quota] = shown[w.Quota] || period.Holds(p.at) && p.Meter == Cost && p.credited > 0
		}
	}
	for w, charges := range b.windows {
		for _, c := range charges {
			for term, quantity := range c.priced {
				if shown[w.Quota] && period.Holds(c.at) {
					quantities[QuotaTerm{w.Quota, term}] += quantity
				}
			}
		}
	}
}
