package billingsim

import (
	"fmt"
	"strings"

	"quotaledger/test/billingsim/model"
)

const (
	billion = 1_000_000_000
	// hugeWorth makes one call cost nearly the most that one may, so that a few of them add up to more than 2^53 billionths.
	hugeWorth = 20_000 * billion
)

// scaled turns a small number into as much of a meter as that many typical units come to.
func (w *world) scaled(meter string, units int64) int64 {
	if meter != model.Cost || units == 0 || units == model.Unbounded {
		return units
	}
	return units*w.worth + pick(w, 0, 0, w.upTo(w.worth))
}

// newTable makes up the prices of the money meter. It may leave a model, or its large calls, without one.
func (w *world) newTable() (table []model.Term) {
	if w.worth == 0 {
		return nil
	}
	add := func(t model.Term) {
		t.Each = pick(w, w.worth, w.worth/2, w.worth/8, w.upTo(w.worth))
		table = append(table, t)
	}
	if w.chance(0.3) && w.worth != hugeWorth {
		add(model.Term{Meter: "requests"})
	}
	for _, name := range pick(w, []string{""}, []string{"small", "large"}, []string{"small", "large"}, []string{"large"}) {
		tokens := model.Term{Meter: "tokens", Model: name, Less: pick(w, "", "cached", "cached")}
		if tokens.Less != "" {
			add(model.Term{Meter: "cached", Model: name})
		}
		if w.chance(0.4) {
			tokens.UpTo = w.upTo(25)
		}
		if add(tokens); tokens.UpTo != 0 && w.chance(0.9) {
			tokens.Above, tokens.UpTo = tokens.UpTo, 0
			add(tokens)
		}
	}
	return table
}

// meterKeys writes a table as a person would, with prices for each unit or for each thousand.
func (w *world) meterKeys(table []model.Term) string {
	var terms string
	for i, t := range table {
		per := []int64{1, 1000}[i%2]
		terms += fmt.Sprintf("      - {meter: %s%s%s%s%s, price: {amount: %s, per: %d}}\n", t.Meter, optional(", less: [%s]", t.Less), optional(", match: {model: %s}", t.Model),
			optional(", when: {tokens: {above: %d}}", t.Above), optional(", when: {tokens: {up_to: %d}}", t.UpTo), decimal(t.Each*per), per)
	}
	return optional("meters:\n  "+model.Cost+":\n    currency: "+w.policy.Currency+"\n    sum:\n%s", terms)
}

// decimal writes billionths as money.
func decimal(billionths int64) string {
	if billionths < 0 {
		return "-" + decimal(-billionths)
	}
	return strings.TrimSuffix(strings.TrimRight(fmt.Sprintf("%d.%09d", billionths/billion, billionths%billion), "0"), ".")
}

// amountOf writes some of a meter as the policy takes it.
func amountOf(meter string, units int64) string {
	if meter == model.Cost {
		return decimal(units)
	}
	return fmt.Sprint(units)
}
