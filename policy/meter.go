package policy

import (
	"fmt"
	"slices"

	"quotaledger/policy/internal/yamldoc"
)

var (
	meterKeys  = []string{"sum"}
	addendKeys = []string{"meter", "match", "times"}
)

// addend is one term of a derived meter.
type addend struct {
	meter      string
	times      int64
	conditions []condition
}

func (c *compiler) readMeters(section yamldoc.Node) {
	const maxAddends = 1000
	entries := section.Entries()
	for _, entry := range entries {
		c.meters[readName(entry.Key())] = nil
	}
	for _, entry := range entries {
		n := entry.In("meter", entry.Name)
		if entry.Name == Requests {
			n.Key().Failf("%q is built in, and cannot be derived", Requests)
		}
		sum := n.Fields(meterKeys)["sum"].List()
		if len(sum) == 0 || len(sum) > maxAddends {
			n.Failf("a derived meter needs a `sum` of 1 to %d terms, as in {sum: [{meter: tokens, times: 3}]}", maxAddends)
		}
		for _, element := range sum {
			f := element.Fields(addendKeys)
			a := addend{meter: readName(f["meter"]), times: 1, conditions: c.readMatch(f["match"])}
			if !f["meter"].Present() {
				element.Failf("a term needs a `meter`")
			} else if _, derived := c.meters[a.meter]; derived {
				f["meter"].Failf("%q is derived too; sum the meters that checks report", a.meter)
			}
			if f["times"].Present() {
				a.times = f["times"].Int(0, MaxAmount)
			}
			c.meters[entry.Name] = append(c.meters[entry.Name], a)
		}
	}
}

// weigh returns how a limit's units follow from the request's usage, and those units.
func (m *Match) weigh(l *Limit) ([]Amount, int64, error) {
	if l.weights == nil {
		return nil, 1, nil
	}
	if l.sum == nil {
		return l.weights, m.amount(l.Meter), nil
	}
	// An amount given for the derived meter itself, as an import may, counts as it stands.
	first := len(m.weights)
	m.weights = append(m.weights, l.weights...)
	for _, a := range l.sum {
		if !m.satisfies(a.conditions) {
			continue
		}
		if i := slices.IndexFunc(m.weights[first:], func(w Amount) bool { return w.Meter == a.meter }); i >= 0 {
			m.weights[first+i].Units += a.times
		} else {
			m.weights = append(m.weights, Amount{a.meter, a.times})
		}
	}
	weights := slices.Clip(m.weights[first:])
	var units int64
	for _, w := range weights {
		amount := m.amount(w.Meter)
		if w.Units > 0 && amount > (MaxAmount-units)/w.Units {
			return nil, 0, &FieldError{"usage." + w.Meter, fmt.Sprintf("makes the derived meter %q more than %d", l.Meter, MaxAmount)}
		}
		units += amount * w.Units
	}
	return weights, units, nil
}

func (m *Match) amount(meter string) int64 {
	for _, a := range m.Usage {
		if a.Meter == meter {
			return a.Units
		}
	}
	return 0
}
