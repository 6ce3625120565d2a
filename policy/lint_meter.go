package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// anyValue stands for a value that no condition names, since a policy cannot hold a control character.
const anyValue = "\x00"

// priceTable finds the terms of a money meter that a call may meet together with a given one.
type priceTable struct {
	// key is the one that tells the most terms apart, such as the model.
	key string
	// byMeter files each meter's terms under that key.
	byMeter map[string]*valueIndex[*Addend]
}

func newPriceTable(addends []*Addend) priceTable {
	t := priceTable{byMeter: map[string]*valueIndex[*Addend]{}}
	values := map[string]map[string]bool{}
	for _, a := range addends {
		for _, f := range filingsOf(a.conditions) {
			if values[f.name] == nil {
				values[f.name] = map[string]bool{}
			}
			for _, text := range slices.Concat(f.values, f.prefixes) {
				values[f.name][text] = true
			}
			if len(values[f.name]) > len(values[t.key]) {
				t.key = f.name
			}
		}
	}
	for _, a := range addends {
		f, filings := filing{prefixes: []string{""}}, filingsOf(a.conditions)
		if i := slices.IndexFunc(filings, func(f filing) bool { return f.name == t.key }); i >= 0 {
			f = filings[i]
		}
		t.byMeter[a.Meter] = t.byMeter[a.Meter].with(a, f)
	}
	return t
}

// candidates returns a meter's terms that may match a call with this value of the table's key.
func (t priceTable) candidates(meter, value string) []*Addend {
	// The bound keeps the work linear where thousands of terms have one value.
	const most = 500
	found := t.byMeter[meter].appendCandidates(nil, cmp.Or(value, anyValue))
	if len(found) > most {
		return nil
	}
	return found
}

// lintMeter finds the terms of a money meter that overlap or leave a gap. In any other derived meter
// both are usual: a surcharge, or calls that count for nothing.
func (x *linter) lintMeter(m *derivedMeter) {
	if m.currency == "" {
		return
	}
	t := newPriceTable(m.addends)
	for _, a := range m.addends {
		var overlap, gap bool
		own := conditionOn(a.conditions, t.key)
		for _, value := range own.examples() {
			others := t.candidates(a.Meter, value)
			if !own.holds(value) || others == nil {
				continue
			}
			if i := slices.IndexFunc(others, a.overlaps); i >= 0 && !overlap {
				first, second := a, others[i]
				if first.order > second.order {
					first, second = second, first
				}
				overlap = true
				x.warn(second.at, "meter %q: the term %s overlaps %s on line %d, so a call that meets both pays both prices; narrow a `match` or a `when`",
					m.name, second.Name, first.Name, first.at.Line)
			}
			if what := t.gapBeside(a, value); what != "" && !gap {
				gap = true
				x.warn(a.at, "meter %q: the term %s leaves a gap: no term prices %s, so such a call is refused; add one, with `price: 0` if it is free",
					m.name, a.Name, what)
			}
		}
	}
}

// gapBeside describes usage that has no price, of a call that a term matches with this value of the table's key.
func (t priceTable) gapBeside(a *Addend, value string) string {
	priced := func(meter string, usage []Amount) bool {
		return slices.ContainsFunc(t.candidates(meter, value), func(b *Addend) bool {
			c := conditionOn(b.conditions, t.key)
			return b.holds(usage) && c.holds(value) && mayBothMatch(a.conditions, b.conditions)
		})
	}
	// The calls that are tried lie at the two ends of the term's ranges, and just outside each.
	least, most := make([]Amount, len(a.When)), make([]Amount, len(a.When))
	for i, r := range a.When {
		least[i], most[i] = Amount{r.Meter, r.Least}, Amount{r.Meter, r.Most}
	}
	for _, inside := range [][]Amount{least, most} {
		for i, r := range a.When {
			for _, units := range []int64{r.Least - 1, r.Most + 1} {
				outside := slices.Clone(inside)
				outside[i].Units = units
				if possible := units >= 0 && units <= MaxAmount && (units > 0 || r.Meter != a.Meter); possible && !priced(a.Meter, outside) {
					return fmt.Sprintf("%s where %s is %d", a.Meter, r.Meter, units)
				}
			}
		}
	}
	for _, meter := range a.Less {
		// A gap in that meter's own ranges is found with its terms.
		if !slices.ContainsFunc(t.candidates(meter, value), func(b *Addend) bool { return mayBothMatch(a.conditions, b.conditions) }) {
			return "the " + meter + " that it leaves out"
		}
	}
	return ""
}

// overlaps reports whether another term of the same meter can apply to a call that this one does.
func (a *Addend) overlaps(b *Addend) bool {
	return a != b && mayBothMatch(a.conditions, b.conditions) && !slices.ContainsFunc(a.When, func(r Range) bool {
		return slices.ContainsFunc(b.When, func(s Range) bool { return r.Meter == s.Meter && (r.Most < s.Least || s.Most < r.Least) })
	})
}

// mayBothMatch reports whether it finds, for each key, a value that meets both sets of conditions.
func mayBothMatch(a, b []condition) bool {
	return !slices.ContainsFunc(a, func(c condition) bool {
		d := conditionOn(b, c.name)
		return !slices.ContainsFunc(slices.Concat(c.examples(), d.examples()), func(value string) bool { return c.holds(value) && d.holds(value) })
	})
}

// conditionOn returns one that always holds for a key that has none.
func conditionOn(conditions []condition, key string) condition {
	if i := slices.IndexFunc(conditions, func(c condition) bool { return c.name == key }); i >= 0 {
		return conditions[i]
	}
	return condition{}
}

// examples returns a value of each sort that may meet the condition.
func (c *condition) examples() []string {
	if c.is == nil {
		return []string{anyValue, ""}
	}
	values := slices.Clip(c.is.exact)
	for _, g := range c.is.globs {
		values = append(values, strings.Join(g, anyValue))
	}
	for _, n := range c.is.networks {
		values = append(values, n.Addr().String())
	}
	return values
}
