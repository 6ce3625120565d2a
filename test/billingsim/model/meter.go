package model

import "maps"

// measure returns what some usage adds where a quota counts it, and false if it has none of the quota's meter.
func (b *Books) measure(u Usage, p place) (charge, bool) {
	if p.Meter != Cost {
		units, metered := u.Units[p.Meter]
		return charge{place: p, used: units - u.Estimate[p.Meter]}, metered
	}
	table := b.Policy.Releases[b.TermsAt(u.At).Release-1].Table
	actual, estimate := quantities(table, u.Model, u.Units), quantities(table, u.Model, u.Estimate)
	c := charge{place: p, priced: added(maps.Clone(actual), estimate, -1)}
	for term, quantity := range c.priced {
		c.used += term.Each * quantity
	}
	return c, len(actual)+len(estimate) > 0
}

// quantities returns how much of one call each term prices. It has each term that applies, even with 0.
func quantities(table []Term, model string, units map[string]int64) map[Term]int64 {
	found := map[Term]int64{}
	for _, t := range table {
		if quantity, brought := units[t.Meter]; brought && t.applies(model, units) {
			found[t] += max(0, quantity-units[t.Less])
		}
	}
	return found
}

func (t Term) applies(model string, units map[string]int64) bool {
	tokens := units["tokens"]
	return (t.Model == "" || t.Model == model) && (t.Above == 0 || tokens > t.Above) && (t.UpTo == 0 || tokens <= t.UpTo)
}

// added adds a multiple of some counts to others, which may be nil. It keeps no count of 0.
func added[K comparable](to, counts map[K]int64, times int64) map[K]int64 {
	if to == nil && len(counts) > 0 {
		to = map[K]int64{}
	}
	for key, count := range counts {
		to[key] += times * count
	}
	maps.DeleteFunc(to, func(_ K, count int64) bool { return count == 0 })
	return to
}
