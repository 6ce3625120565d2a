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

// covered is an exact amount, with the discount that it was charged under.
type covered struct {
	policy.Discount
	currency string
	version  uint32
	amount   *big.Rat
}

// discounts returns a line for each discount and currency. lines are the period's fees and usage, which discounts leave as they are.
func discounts(days []Days, usage []Usage, lines []Line) []Line {
	if !slices.ContainsFunc(days, func(d Days) bool { return d.Discount.Percent != 0 }) &&
		!slices.ContainsFunc(usage, func(u Usage) bool { return u.Discount.Percent != 0 }) {
		return nil
	}
	all := coveredBy(days, usage)
	var off exactLines
	for _, c := range all {
		if c.Percent == 0 || c.amount.Sign() == 0 {
			continue
		}
		item := event.Item{Kind: event.Credit, Subkind: event.Discount, Reference: c.ID, Price: describeDiscount(c, all)}
		off.add(item, lineitem.Price{}, c.currency, c.version, 0, new(big.Rat).Mul(c.amount, (-c.Percent).Rat()))
	}
	var rounded []Line
	for _, line := range off {
		// A discount on everything is taken from the total that the reader sees, so that 100% leaves nothing.
		if percent, whole := coversAll(line.Reference, line.Currency, all); whole {
			line.exact.Mul(Total(lines, line.Currency).Rat(), (-percent).Rat())
		}
		line.Amount = money.Round(line.exact, line.Currency)
		if left := Total(slices.Concat(lines, rounded), line.Currency); left.Sign() >= 0 && left.Add(line.Amount).Sign() < 0 {
			line.Amount = left.Neg()
		}
		rounded = append(rounded, line.Line)
	}
	return withoutEmpty(rounded)
}

// coveredBy divides a period's fees and billed usage by their discount.
func coveredBy(days []Days, usage []Usage) (all []covered) {
	for _, d := range days {
		all = append(all, covered{d.Discount, d.Plan.Currency, d.Version, d.share(exact(d.Plan.Fee))})
	}
	usage = slices.SortedFunc(slices.Values(usage), func(a, b Usage) int { return a.Terms.Compare(b.Terms) })
	for _, ofLimit := range byLimit(usage) {
		borrowed, overage := pools(ofLimit)
		for _, p := range []pool{borrowed, overage} {
			var divided []run
			for _, r := range p.runs {
				divided = append(divided, r.byTerms(usage)...)
			}
			p.runs = divided
			for i, amount := range p.amounts() {
				r := &p.runs[i]
				all = append(all, covered{r.Discount, r.currency(), r.Terms.PolicyVersion, amount})
			}
		}
	}
	return all
}

// byTerms divides a run among the usage that byLimit joined into it. Each unit keeps its place in the tiers.
func (r run) byTerms(sorted []Usage) (parts []run) {
	for _, u := range sorted {
		if r.units <= 0 || u.counted() != r.counted() || u.Terms.Compare(r.Terms) < 0 {
			continue
		}
		part := r
		part.Discount, part.units = u.Discount, min(r.units, map[event.LineKind]int64{event.Borrowed: u.Borrowed, event.Overage: u.Overage, event.Excess: u.Excess}[r.kind])
		if part.units > 0 {
			parts = append(parts, part)
			r.units, r.billedBefore, r.usedBefore = r.units-part.units, r.billedBefore+part.units, r.usedBefore+part.units
		}
	}
	if r.units != 0 {
		parts = append(parts, r)
	}
	return parts
}

// coversAll reports whether one discount covers every amount in a currency, at one percentage.
func coversAll(id, currency string, all []covered) (percent policy.Percent, whole bool) {
	for _, c := range all {
		if c.currency != currency || c.amount.Sign() == 0 {
			continue
		}
		if percent = cmp.Or(percent, c.Percent); c.ID != id || c.Percent != percent {
			return 0, false
		}
	}
	return percent, true
}

// describeDiscount gives the highest percentage, if plans allowed the discount to different extents.
func describeDiscount(of covered, all []covered) string {
	most, prefix := of.Percent, ""
	for _, c := range all {
		if c.ID == of.ID && c.Percent != of.Percent {
			most, prefix = max(most, c.Percent), "up to "
		}
	}
	return prefix + most.String() + " off"
}
