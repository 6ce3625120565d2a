package policy

import (
	"cmp"
	"slices"
)

// derivedMeter is one entry of `meters`.
type derivedMeter struct {
	name string
	// currency is set for a money meter.
	currency string
	addends  []*Addend
	index    index[*Addend]
	// reads is the meters that the terms add or leave out, sorted.
	reads []string
	// byName holds a money meter's terms.
	byName map[string][]*Addend
}

// terms returns nil for a meter that is not derived.
func (d *derivedMeter) terms() []*Addend {
	if d == nil {
		return nil
	}
	return d.addends
}

// named returns nil unless it is a money meter.
func (d *derivedMeter) named() map[string][]*Addend {
	if d == nil {
		return nil
	}
	return d.byName
}

// Addend returns the term of the limit's money meter that has a name and a price in billionths, or nil.
func (l *Limit) Addend(name string, price int64) *Addend {
	for _, a := range l.derived.named()[name] {
		if a.Times == price {
			return a
		}
	}
	return nil
}

// PricedMeters returns the meters that the limit's money meter prices or leaves out, sorted. They must not be changed.
func (l *Limit) PricedMeters() []string {
	if l.Currency == "" {
		return nil
	}
	return l.derived.reads
}

// Reads reports whether a call's amount of a meter can bear on what the limit counts.
func (l *Limit) Reads(meter string) bool {
	return l.Meter == meter || slices.ContainsFunc(l.derived.terms(), func(a *Addend) bool {
		return a.Meter == meter || slices.Contains(a.Less, meter) || slices.ContainsFunc(a.When, func(r Range) bool { return r.Meter == meter })
	})
}

// weigh works out the units of the request's latest limit.
func (m *Match) weigh(a *Applied) error {
	switch l := a.Limit; {
	case l.weights == nil:
		a.Units = 1
		return nil
	case l.derived == nil:
		a.Weights, a.Units = l.weights, amountOf(m.Usage, l.Meter)
		return nil
	}
	for i := range len(m.Limits) - 1 {
		if same := &m.Limits[i]; same.Limit.derived == a.Limit.derived {
			a.Units, a.Weights, a.Formula, a.Priced, a.Unpriced = same.Units, same.Weights, same.Formula, same.Priced, same.Unpriced
			return nil
		}
	}
	a.Formula = m.formulaOf(a.Limit.derived)
	first := len(m.priced)
	r, err := a.Formula.Rate(m.Usage, m.priced)
	if err != nil {
		return err
	}
	m.priced = r.Priced
	a.Units, a.Weights, a.Priced, a.Unpriced = r.Units, m.weightsOf(a.Formula), slices.Clip(m.priced[first:]), r.Unpriced
	return nil
}

// formulaOf finds the terms that the request's attributes choose.
func (m *Match) formulaOf(d *derivedMeter) *Formula {
	first := len(m.addends)
	m.addends = d.index.appendCandidates(m.addends, m)
	addends := slices.DeleteFunc(m.addends[first:], func(a *Addend) bool { return !m.satisfies(a.conditions) })
	if !d.index.ordered() {
		slices.SortFunc(addends, func(a, b *Addend) int { return cmp.Compare(a.order, b.order) })
		addends = slices.Compact(addends)
	}
	m.addends = m.addends[:first+len(addends)]
	f := Formula{Meter: d.name, Addends: slices.Clip(addends)}
	if d.currency != "" {
		f.NeedPrices = d.reads
	}
	m.formulas = append(m.formulas, f)
	return &m.formulas[len(m.formulas)-1]
}

// weightsOf returns the Weights that a formula has for the request's usage.
func (m *Match) weightsOf(f *Formula) []Amount {
	first := len(m.weights)
	add := func(meter string, times int64) {
		if i := slices.IndexFunc(m.weights[first:], func(w Amount) bool { return w.Meter == meter }); i >= 0 {
			m.weights[first+i].Units = max(-MaxMoney, min(MaxMoney, m.weights[first+i].Units+times))
		} else {
			m.weights = append(m.weights, Amount{meter, times})
		}
	}
	add(f.Meter, 1)
	for _, a := range f.Addends {
		if a.holds(m.Usage) && (a.Less == nil || a.quantity(m.Usage) > 0) {
			add(a.Meter, a.Times)
			for _, meter := range a.Less {
				add(meter, -a.Times)
			}
		}
	}
	return slices.Clip(m.weights[first:])
}
