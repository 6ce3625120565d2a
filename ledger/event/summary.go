package event

import (
	"fmt"
	"strconv"
	"strings"

	"quotaledger/ledger/money"
	"quotaledger/policy"
)

// short returns the type without its prefix and version, as in "period.closed".
func (t Type) short() string {
	return strings.TrimSuffix(strings.TrimPrefix(string(t), "quotaledger."), ".v1")
}

// ParseType reads a type's full or short name.
func ParseType(name string) (Type, error) {
	var known []string
	for _, t := range Types() {
		if name == string(t) || name == t.short() {
			return t, nil
		}
		known = append(known, t.short())
	}
	return "", fmt.Errorf("%q is no type of billing event; use one of %s", name, strings.Join(known, ", "))
}

// Summary says in one line what the event is about.
func (e Event) Summary() string { return e.Data.summary() }

func (w Window) name() string {
	if w.Subject != "" {
		return fmt.Sprintf("%s (%s) from %s", w.Limit, w.Subject, w.WindowStart)
	}
	return fmt.Sprintf("%s from %s", w.Limit, w.WindowStart)
}

// figure writes a limit's units, which are money if the limit has a currency.
func figure(units int64, currency string) string {
	if currency == "" {
		return strconv.FormatInt(units, 10)
	}
	return quantity(money.OfBillionths(units, currency), currency)
}

func (t *Threshold) summary() string {
	return fmt.Sprintf("%s: %d%% of %s", t.name(), t.Percent, figure(t.Allowance, t.Currency))
}

func (s *Statement) summary() string {
	text := fmt.Sprintf("%s: used %s", s.name(), figure(s.Used, s.Currency))
	for i, units := range []int64{s.Repaid, s.Credited, s.Borrowed, s.Overage, s.Excess} {
		if units != 0 {
			text += fmt.Sprintf(", %s %s", []string{"repaid", "credited", "borrowed", "overage", "excess"}[i], figure(units, s.Currency))
		}
	}
	return text
}

func (p *Posting) summary() string {
	return strings.TrimSpace(fmt.Sprintf("%s to %s: %s %s", policy.Day(p.FirstDay), policy.Day(p.LastDay), p.Total, p.Currency))
}
