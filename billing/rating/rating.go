// Package rating turns a period's usage into lines of money. It is a plain function of its input:
// a quote, a preview, a close and an adjustment all call Rate. Amounts stay exact until each line
// is rounded, once, to its currency's minor unit.
package rating

import (
	"cmp"
	"math/big"
	"slices"

	"quotaledger/billing/internal/lineitem"
	"quotaledger/ledger/event"
	"quotaledger/ledger/money"
	"quotaledger/policy"
)

// Input is everything that one tenant's period is rated from.
type Input struct {
	Days    []Days
	Usage   []Usage
	Entered []Entered
	// Revised are the earlier periods that this one takes units or allowance back from.
	Revised []Revision
	// Terms say what the Usage of money limits is made of. Whatever they leave over was given as money.
	Terms []TermUsage
	// Grants are the lasting grants that began, were drawn on or expired in the period.
	Grants []Grant
}

// Revision is an earlier period before and after a later one changed its usage. The later one pays the difference.
type Revision struct {
	Days          []Days
	Before, After []Usage
}

// Days are Count of a whole period's Of days, on one plan of one release.
type Days struct {
	Plan      *policy.Plan
	Version   uint32
	Count, Of int
	// FeeFrom is the date in the plan's `from` that set its fee, if one did.
	FeeFrom policy.Day
	// Discount is the tenant's on those days, as far as the plan allows it.
	Discount policy.Discount
}

// Usage is what a limit's accounts used in the period under one set of terms.
type Usage struct {
	Limit    *policy.Limit
	Currency string
	// PricesFrom is the date in the plan's `from` that set the limit's prices, if one did.
	PricesFrom policy.Day
	// LastSplit is the latest change of plan that prorated, as of the terms.
	LastSplit policy.Instant
	// Discount is the tenant's under the terms, as far as their plan allows it.
	Discount policy.Discount
	Terms    policy.Terms
	// Granted is set if a lasting grant of money to the limit began before the end of the period, even one that is now voided.
	Granted bool
	policy.Split
}

// currency is that of the usage's lines. A cap on money may stand in a plan that has none.
func (u Usage) currency() string { return cmp.Or(u.Limit.Currency, u.Currency) }

// Entered is a credit, which is negative, or a debit.
type Entered struct {
	ID       string
	Amount   money.Amount
	Currency string
}

// Line is a line with its currency.
type Line struct {
	event.Line
	Currency string `json:"-"`
}

// Rate returns the period's lines: fees, usage by limit, discounts, the shortfall from the minimum, purchases and expiries
// of grants, credits and debits. What it changes in earlier periods is added to the line that charges for the same thing.
func Rate(in Input) []Line {
	all := charges(in.Days, in.Usage)
	for _, r := range in.Revised {
		difference := charges(r.Days, r.After)
		for _, line := range charges(r.Days, r.Before) {
			line.Units = -line.Units
			line.exact.Neg(line.exact)
			difference.merge(line)
		}
		for _, line := range difference {
			if line.Units != 0 || line.exact.Sign() != 0 {
				all.merge(line)
			}
		}
	}
	lines := append(in.itemize(all.round()), in.purchasesAndExpiries()...)
	for _, e := range in.Entered {
		item := event.Item{Kind: event.Debit, Reference: e.ID}
		if e.Amount.Sign() < 0 {
			item.Kind = event.Credit
		}
		lines = append(lines, Line{event.Line{Item: item, Amount: e.Amount.In(e.Currency)}, e.Currency})
	}
	return lines
}

// charges returns one period's fees, usage, discounts and shortfalls, each rounded.
func charges(days []Days, usage []Usage) exactLines {
	var lines exactLines
	for _, d := range days {
		if !d.Plan.Fee.IsZero() {
			item := event.Item{Kind: event.Fee, Plan: d.Plan.Name, Price: describeFee(d.Plan), Reference: lineitem.ReferenceTo(d.FeeFrom)}
			lines.add(item, lineitem.FeeOf(d.Plan), d.Plan.Currency, d.Version, int64(d.Count), d.share(exact(d.Plan.Fee)))
		}
	}
	for _, ofLimit := range byLimit(usage) {
		borrowed, overage := pools(ofLimit)
		borrowed.charge(&lines)
		overage.charge(&lines)
	}
	lines.roundMoneyOnce()
	rounded := lines.round()
	for i, line := range rounded {
		lines[i].exact = line.Amount.Rat()
	}
	for _, line := range discounts(days, usage, rounded) {
		rounded = append(rounded, line)
		lines.add(line.Item, lineitem.Price{}, line.Currency, line.PolicyVersion, 0, line.Amount.Rat())
	}
	for _, line := range shortfalls(days, rounded) {
		// A period has one such line for each currency, whatever plan it names.
		lines.merge(exactLine{line, lineitem.Key{Kind: event.Minimum, Currency: line.Currency}, line.Amount.Rat()})
	}
	return lines
}

// Total sums the lines that are in a currency.
func Total(lines []Line, currency string) money.Amount {
	var total money.Amount
	for _, line := range lines {
		if line.Currency == currency {
			total = total.Add(line.Amount)
		}
	}
	return total.In(currency)
}

func (d Days) share(whole *big.Rat) *big.Rat { return times(whole, int64(d.Count), int64(d.Of)) }

// shortfalls returns, for each currency, the line that raises fees and usage, less discounts, to the prorated minimum.
func shortfalls(days []Days, lines []Line) []Line {
	var minimums exactLines
	for _, d := range days {
		if !d.Plan.Minimum.IsZero() {
			minimums.add(event.Item{Kind: event.Minimum}, lineitem.Price{}, d.Plan.Currency, d.Version, 0, d.share(exact(d.Plan.Minimum)))
		}
	}
	var short []Line
	for _, line := range minimums.round() {
		line.Plan, line.Price = days[len(days)-1].Plan.Name, describeMinimum(line.Amount)
		if line.Amount = line.Amount.Sub(Total(lines, line.Currency)); line.Amount.Sign() > 0 {
			short = append(short, line)
		}
	}
	return short
}

// byLimit groups the usage that shares a limit's tiers, each group in the order of its terms. Neighbours with the same
// prices become one, so that a release that changes something else changes no amount.
func byLimit(usage []Usage) [][]Usage {
	sorted := slices.SortedFunc(slices.Values(usage), func(a, b Usage) int {
		return cmp.Or(cmp.Compare(a.Limit.Name, b.Limit.Name), a.Terms.Compare(b.Terms))
	})
	var groups [][]Usage
	type place struct{ inSorted, group int }
	latest := map[counted]place{}
	for i, u := range sorted {
		before, found := latest[u.counted()]
		if !found || !sorted[before.inSorted].sharesTiersWith(u) {
			latest[u.counted()], groups = place{i, len(groups)}, append(groups, []Usage{u})
			continue
		}
		latest[u.counted()] = place{i, before.group}
		group := &groups[before.group]
		if last := &(*group)[len(*group)-1]; last.pricedAs(u) {
			last.Split = last.Add(u.Split)
		} else {
			*group = append(*group, u)
		}
	}
	return groups
}

// counted keeps a limit's money apart from its other units. Neither takes a place in the other's tiers, or starts them again.
type counted struct{ limit, currency string }

func (u Usage) counted() counted { return counted{u.Limit.Name, u.Limit.Currency} }

// sharesTiersWith reports whether no change of plan has split a limit's window between two of its usages.
func (u Usage) sharesTiersWith(other Usage) bool {
	return u.LastSplit == other.LastSplit || !u.Limit.Window.Splits() && !other.Limit.Window.Splits()
}

func (u Usage) pricedAs(other Usage) bool {
	return u.Terms.Plan == other.Terms.Plan && u.Terms.Repay == other.Terms.Repay && u.Currency == other.Currency &&
		u.Limit.Currency == other.Limit.Currency && u.Limit.BillExcess == other.Limit.BillExcess &&
		lineitem.PriceOf(u.Limit.OveragePrice) == lineitem.PriceOf(other.Limit.OveragePrice) &&
		lineitem.PriceOf(u.Limit.BorrowPrice) == lineitem.PriceOf(other.Limit.BorrowPrice)
}

// exactLines adds up charges by their key, in the order in which each first came.
type exactLines []exactLine

type exactLine struct {
	Line
	key   lineitem.Key
	exact *big.Rat
}

func (lines *exactLines) add(item event.Item, price lineitem.Price, currency string, version uint32, units int64, amount *big.Rat) {
	line := Line{event.Line{Item: item, PolicyVersion: version, Units: units}, currency}
	lines.merge(exactLine{line, lineitem.KeyOf(item, currency, price), amount})
}

// merge keeps line.exact, and may change it later.
func (lines *exactLines) merge(line exactLine) {
	i := slices.IndexFunc(*lines, func(l exactLine) bool { return l.key == line.key })
	if i < 0 {
		*lines = append(*lines, line)
		return
	}
	known := &(*lines)[i]
	known.Units, known.Earned = known.Units+line.Units, known.Earned.Add(line.Earned)
	known.exact.Add(known.exact, line.exact)
}

func (lines exactLines) round() []Line {
	rounded := make([]Line, len(lines))
	for i, line := range lines {
		rounded[i] = line.Line
		rounded[i].Amount = money.Round(line.exact, line.Currency)
	}
	return rounded
}
