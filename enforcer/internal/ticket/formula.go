package ticket

import (
	"slices"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// formulas collects those of a ticket, each once however many limits share it.
type formulas []*policy.Formula

// number returns a formula's place, counted from 1. It is 0 where a reservation's weights say it all.
func (fs *formulas) number(f *policy.Formula) uint32 {
	if f == nil || f.Linear() {
		return 0
	}
	if !slices.Contains(*fs, f) {
		*fs = append(*fs, f)
	}
	return uint32(slices.Index(*fs, f) + 1)
}

func storedFormula(f *policy.Formula) *ledgerv1.Formula {
	stored := &ledgerv1.Formula{Meter: f.Meter, NeedPrices: f.NeedPrices}
	for _, a := range f.Addends {
		addend := &ledgerv1.Addend{Name: a.Name, Meter: a.Meter, Less: a.Less, Times: a.Times}
		for _, r := range a.When {
			addend.When = append(addend.When, &ledgerv1.Range{Meter: r.Meter, Least: r.Least, Most: r.Most})
		}
		stored.Addends = append(stored.Addends, addend)
	}
	return stored
}

func formulaOf(stored *ledgerv1.Formula) *policy.Formula {
	f := &policy.Formula{Meter: stored.GetMeter(), NeedPrices: stored.GetNeedPrices()}
	for _, a := range stored.GetAddends() {
		addend := &policy.Addend{Name: a.GetName(), Meter: a.GetMeter(), Less: a.GetLess(), Times: a.GetTimes()}
		for _, r := range a.GetWhen() {
			addend.When = append(addend.When, policy.Range{Meter: r.GetMeter(), Least: r.GetLeast(), Most: r.GetMost()})
		}
		f.Addends = append(f.Addends, addend)
	}
	return f
}

// rerate rates the real usage. The Priced of its result are the differences from the estimate's, term by term.
func rerate(f *policy.Formula, estimate, actual []*ledgerv1.Amount) (policy.Rating, error) {
	before, err := f.Rate(usageOf(estimate), nil)
	if err != nil {
		return policy.Rating{}, err
	}
	after, err := f.Rate(usageOf(actual), nil)
	for _, was := range before.Priced {
		if i := slices.IndexFunc(after.Priced, func(p policy.Priced) bool { return p.Term == was.Term && p.Price == was.Price }); i >= 0 {
			after.Priced[i].Quantity -= was.Quantity
		} else {
			after.Priced = append(after.Priced, policy.Priced{Term: was.Term, Price: was.Price, Quantity: -was.Quantity})
		}
	}
	after.Priced = slices.DeleteFunc(after.Priced, func(p policy.Priced) bool { return p.Quantity == 0 })
	return after, err
}

func usageOf(stored []*ledgerv1.Amount) []policy.Amount {
	usage := make([]policy.Amount, len(stored))
	for i, a := range stored {
		usage[i] = policy.Amount{Meter: a.GetMeter(), Units: a.GetUnits()}
	}
	return usage
}
