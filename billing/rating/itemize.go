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

// This file explains a limit's billed amount, and changes no total. Until here a money limit has one line,
// for the face value of what it bills, which is all that minimums, discounts and revisions need.

// TermUsage is the quantity that one term of a money meter priced in the period, under one set of terms.
type TermUsage struct {
	Limit *policy.Limit
	Terms policy.Terms
	Term  string
	// Price is in billionths a unit.
	Price, Quantity int64
	// Granted is as in Usage.
	Granted bool
}

// faceValueOf returns the item of the one line that a money limit has until it is itemized.
func faceValueOf(limit string) event.Item {
	return event.Item{Kind: event.Overage, Subkind: event.Term, Limit: limit}
}

func faceValue(billionths int64) *big.Rat { return big.NewRat(billionths, policy.Billionths) }

// itemization is one limit's lines in one currency.
type itemization struct {
	limit, currency string
	// shown is set if the limit bills money, drew on a grant, or has had a grant of money. A plain cap gets no lines.
	shown bool
	// The lines are listed in the order of these fields.
	terms, remainder, allowance, grants, unbilled exactLines
}

type itemizations []*itemization

func (all *itemizations) of(limit, currency string) *itemization {
	i := slices.IndexFunc(*all, func(it *itemization) bool { return it.limit == limit && it.currency == currency })
	if i < 0 {
		i, *all = len(*all), append(*all, &itemization{limit: limit, currency: currency})
	}
	return (*all)[i]
}

// itemize replaces each money limit's line with those of its terms and of what covered them, which add up to
// the same. A limit that counts units gets a line of no amount for each grant that it drew on.
func (in Input) itemize(lines []Line) []Line {
	var all itemizations
	addUsage := func(usage []Usage, sign int64) {
		for _, u := range slices.SortedFunc(slices.Values(usage), func(a, b Usage) int { return a.Terms.Compare(b.Terms) }) {
			if u.Limit.Currency != "" {
				all.of(u.Limit.Name, u.currency()).addUsage(u, sign)
			}
		}
	}
	addUsage(in.Usage, 1)
	for _, r := range in.Revised {
		addUsage(r.After, 1)
		addUsage(r.Before, -1)
	}
	for _, t := range slices.SortedFunc(slices.Values(in.Terms), func(a, b TermUsage) int {
		return cmp.Or(cmp.Compare(a.Term, b.Term), a.Terms.Compare(b.Terms), cmp.Compare(a.Price, b.Price))
	}) {
		all.of(t.Limit.Name, t.Limit.Currency).addTerm(t)
	}
	for _, g := range in.Grants {
		if len(g.Draws) > 0 || !g.EarnedByUse.IsZero() {
			all.of(g.Limit, in.currencyOf(g)).addGrant(g)
		}
	}
	slices.SortFunc(all, func(a, b *itemization) int {
		return cmp.Or(cmp.Compare(a.limit, b.limit), cmp.Compare(a.currency, b.currency))
	})
	for _, it := range all {
		if it.shown {
			lines = it.replace(lines)
		}
	}
	return slices.DeleteFunc(lines, func(l Line) bool { return l.Subkind == event.Markup && l.Amount.IsZero() })
}

func billsMoney(l *policy.Limit) bool { return l.OveragePrice != nil || l.BorrowPrice != nil }

func (it *itemization) add(to *exactLines, item event.Item, terms policy.Terms, billionths int64) {
	item.Plan, item.Limit = terms.Plan, it.limit
	to.add(item, lineitem.Price{}, it.currency, terms.PolicyVersion, 0, faceValue(billionths))
}

func (it *itemization) addRemainder(terms policy.Terms, billionths int64) {
	it.add(&it.remainder, event.Item{Kind: event.Overage, Subkind: event.Term}, terms, billionths)
}

func (it *itemization) addAllowance(terms policy.Terms, billionths int64) {
	it.add(&it.allowance, event.Item{Kind: event.Credit, Subkind: event.Allowance}, terms, -billionths)
}

// addUsage takes all of the usage for a remainder, and all that was included for the allowance. addTerm and
// addGrant then move their parts out of those.
func (it *itemization) addUsage(u Usage, sign int64) {
	it.shown = it.shown || billsMoney(u.Limit) || u.Granted
	var repaid, waived int64
	if u.Terms.Repay {
		repaid = u.Borrowed
	} else if u.Limit.BorrowPrice == nil {
		waived += u.Borrowed
	}
	if u.Limit.OveragePrice == nil {
		waived += u.Overage
	}
	if u.Limit.OveragePrice == nil || !u.Limit.BillExcess {
		waived += u.Excess
	}
	it.addRemainder(u.Terms, sign*(u.Included+u.Borrowed+u.Overage+u.Excess))
	it.addAllowance(u.Terms, sign*u.Included)
	it.add(&it.unbilled, event.Item{Kind: event.Credit, Subkind: event.Repaid}, u.Terms, -sign*repaid)
	it.add(&it.unbilled, event.Item{Kind: event.Credit, Subkind: event.Waived}, u.Terms, -sign*waived)
}

func (it *itemization) addTerm(t TermUsage) {
	it.shown = it.shown || billsMoney(t.Limit) || t.Granted
	line := event.Line{
		Item:  event.Item{Kind: event.Overage, Subkind: event.Term, Plan: t.Terms.Plan, Limit: it.limit, Reference: t.Term, Price: describeTerm(t)},
		Units: t.Quantity, UnitPrice: money.OfBillionths(t.Price, it.currency), PolicyVersion: t.Terms.PolicyVersion,
	}
	key := lineitem.KeyOf(line.Item, it.currency, lineitem.UnitPriceOf(line))
	it.terms.merge(exactLine{Line{line, it.currency}, key, faceValue(t.Price * t.Quantity)})
	it.addRemainder(t.Terms, -t.Price*t.Quantity)
}

func (it *itemization) addGrant(g Grant) {
	var units int64
	amount := new(big.Rat)
	for _, d := range g.Draws {
		if units += d.Units; g.Money {
			it.addAllowance(d.Terms, -d.Units)
			amount.Sub(amount, faceValue(d.Units))
		}
	}
	it.shown = it.shown || units != 0 || !g.EarnedByUse.IsZero()
	it.grants.addGrant(g, event.Credit, event.Grant, it.currency, units, amount, g.EarnedByUse)
}

// replace puts the lines in the place of the limit's face value.
func (it *itemization) replace(lines []Line) []Line {
	var billed Line
	if i := slices.IndexFunc(lines, func(l Line) bool { return l.Item == faceValueOf(it.limit) && l.Currency == it.currency }); i >= 0 {
		billed = lines[i]
		lines = slices.Delete(lines, i, i+1)
	}
	at := slices.IndexFunc(lines, func(l Line) bool {
		return l.Kind != event.Fee && (l.Limit == "" || l.Limit > it.limit || l.Limit == it.limit && l.Subkind == event.Markup)
	})
	if at < 0 {
		at = len(lines)
	}
	items := slices.Concat(it.terms, it.remainder, it.allowance, it.grants, it.unbilled)
	return slices.Insert(lines, at, withoutEmpty(items.roundTo(billed.Amount, it.currency))...)
}

// roundTo rounds the lines so that they add up to a total. Each is rounded as usual, and then those that were
// rounded furthest move by one minor unit each. A line of exactly 0 moves only if there is no other.
func (lines exactLines) roundTo(total money.Amount, currency string) []Line {
	rounded := lines.round()
	missing := total.Sub(Total(rounded, currency))
	step := money.Round(big.NewRat(int64(missing.Sign()), minorUnits(currency)), currency)
	var order []int
	lost := make([]*big.Rat, len(lines))
	for i, line := range lines {
		if lost[i] = new(big.Rat).Sub(line.exact, rounded[i].Amount.Rat()); line.exact.Sign() != 0 {
			order = append(order, i)
		}
	}
	if len(order) == 0 {
		order = []int{slices.IndexFunc(rounded, func(l Line) bool { return l.Reference == "" })}
	}
	slices.SortStableFunc(order, func(a, b int) int { return missing.Sign() * lost[b].Cmp(lost[a]) })
	for n := 0; !missing.IsZero(); n++ {
		line := &rounded[order[n%len(order)]]
		line.Amount, missing = line.Amount.Add(step), missing.Sub(step)
	}
	return rounded
}

// minorUnits returns how many of a currency's minor unit make one unit.
func minorUnits(currency string) int64 {
	units := int64(1)
	for range money.Digits(currency) {
		units *= 10
	}
	return units
}

func withoutEmpty(lines []Line) []Line {
	return slices.DeleteFunc(lines, func(l Line) bool { return lineitem.Empty(l.Line) })
}

// roundMoneyOnce leaves to each face value what the limit's mark-ups lose by being rounded, so that a money
// limit's lines add up to its billed amount rounded once.
func (lines exactLines) roundMoneyOnce() {
	for _, face := range lines {
		if face.Subkind != event.Term {
			continue
		}
		var markups money.Amount
		for _, l := range lines {
			if l.Subkind == event.Markup && l.Limit == face.Limit && l.Currency == face.Currency {
				face.exact.Add(face.exact, l.exact)
				markups = markups.Add(money.Round(l.exact, l.Currency))
			}
		}
		face.exact.Set(money.Round(face.exact, face.Currency).Sub(markups).Rat())
	}
}
