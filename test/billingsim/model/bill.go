package model

import (
	"math/big"
	"slices"
)

// Item is what a line charges for. A minimum has only its Kind.
type Item struct{ Kind, Plan, Quota, Reference string }

// Line has units, or days for a fee, and an amount in the currency's minor unit.
type Line struct{ Units, Amount int64 }

// Lines has no empty line.
type Lines map[Item]Line

// Add adds to an item's line.
func (lines Lines) Add(item Item, units, amount int64) {
	if lines[item] = (Line{lines[item].Units + units, lines[item].Amount + amount}); lines[item] == (Line{}) {
		delete(lines, item)
	}
}

// Total is in the currency's minor unit.
func (lines Lines) Total() (total int64) {
	for _, line := range lines {
		total += line.Amount
	}
	return total
}

// Bill is what a period's close and adjustments must add up to.
type Bill struct {
	Period
	Lines Lines
	// Due says that the period gets a close, even if that has no lines.
	Due bool
	// Rules names the rules that gave it an amount, so that a simulation can count them.
	Rules []string
}

// Bills returns the bill of each period.
func (b *Books) Bills() []Bill {
	bills := make([]Bill, len(b.Periods))
	// feeDays has each period's days with a fee, and charged what each came to so far.
	feeDays, charged := make([][]feeDay, len(bills)), make([]Lines, len(bills))
	var before [][]part
	for n, period := range b.Periods {
		bill, parts := &bills[n], b.partsUpTo(n)
		bill.Period, bill.Lines, charged[n] = period, Lines{}, Lines{}
		feeDays[n] = b.feeDays(n, len(parts[n]) > 0, bill)
		bill.Due = len(feeDays[n]) > 0 || len(parts[n]) > 0
		// A period pays for itself, and for what it changes in each earlier one.
		for earlier := range n + 1 {
			if earlier < n && slices.EqualFunc(parts[earlier], before[earlier], func(a, b part) bool { return a.Split == b.Split }) {
				continue
			}
			now := b.rate(feeDays[earlier], parts[earlier], bill)
			for item, line := range now {
				bill.Lines.Add(item, line.Units, line.Amount)
			}
			for item, line := range charged[earlier] {
				bill.Lines.Add(item, -line.Units, -line.Amount)
			}
			if earlier < n && now.Total() != charged[earlier].Total() {
				bill.Rules = append(bill.Rules, "refund of an earlier period")
			}
			charged[earlier] = now
		}
		b.addAmounts(bill)
		b.addPurchases(bill)
		before = parts
	}
	return bills
}

// partsUpTo returns each period's units, as they stood at the end of one period.
func (b *Books) partsUpTo(last int) [][]part {
	parts := make([][]part, last+1)
	statements, _ := b.draw(last, Beginning)
	for _, w := range b.order {
		for _, p := range statements[w].parts {
			if p.used > 0 {
				parts[p.period] = append(parts[p.period], p)
			}
		}
	}
	return parts
}

func (b *Books) addAmounts(bill *Bill) {
	for _, a := range b.Amounts {
		if !bill.Holds(a.At) {
			continue
		}
		kind, line := "debit", openLine{owes: map[cost]int64{{a.Money, 1}: 1}}
		if a.Money.Rat().Sign() < 0 {
			kind = "credit"
		}
		bill.Lines.Add(Item{Kind: kind, Reference: a.ID}, 0, line.rounded(b.Policy.Digits))
		bill.Due, bill.Rules = true, append(bill.Rules, kind)
	}
}

// addPurchases charges for the grants that start in a period.
func (b *Books) addPurchases(bill *Bill) {
	for _, g := range b.Grants {
		if !g.Void && g.Paid != "" && bill.Holds(g.Start) {
			paid := openLine{owes: map[cost]int64{{g.Paid, 1}: 1}}
			bill.Lines.Add(Item{Kind: "debit", Reference: g.ID}, 0, paid.rounded(b.Policy.Digits))
			bill.Due, bill.Rules = true, append(bill.Rules, "a purchase")
		}
	}
}

// rate returns one period's fees, usage, discounts and minimum.
func (b *Books) rate(feeDays []feeDay, parts []part, bill *Bill) Lines {
	open, minimum := openLines{}, openLine{owes: map[cost]int64{}}
	for _, plan := range feeDays {
		if minimum.owes[cost{plan.Minimum, plan.of}]++; plan.Fee != "" {
			line := open.line(Item{Kind: "fee", Plan: plan.Name}, string(plan.Fee)+plan.Period)
			line.units++
			line.owe(cost{plan.Fee, plan.of}, 1, plan.off)
		}
	}
	// Billionths take no place in the tiers of other units.
	type pooled struct {
		quota string
		money bool
	}
	byQuota := map[pooled][]part{}
	for _, p := range parts {
		key := pooled{p.Name, p.Meter == Cost}
		byQuota[key] = append(byQuota[key], p)
	}
	var apart [][]part
	for _, parts := range byQuota {
		apart = append(apart, b.cutAtSplits(parts)...)
	}
	for _, parts := range apart {
		runs := b.runsOf(parts)
		open.addPool(runs, "borrowed")
		open.addPool(runs, "overage")
		for _, r := range runs {
			if r.price.Form != "" {
				bill.Rules = append(bill.Rules, r.item.Kind, r.price.Form+" price")
			}
			if r.price.BasisUsed {
				bill.Rules = append(bill.Rules, "tiers by units used")
			}
		}
	}
	lines := Lines{}
	for key, line := range open {
		lines.Add(key.Item, line.units, line.rounded(b.Policy.Digits))
	}
	b.addDiscounts(lines, open, bill)
	if short := minimum.rounded(b.Policy.Digits) - lines.Total(); short > 0 {
		lines.Add(Item{Kind: "minimum"}, 0, short)
		bill.Rules = append(bill.Rules, "minimum")
	}
	return lines
}

// cutAtSplits orders one quota's parts by their terms, and cuts the list where a change of plan splits its window.
// Tiers and packages start again in each piece.
func (b *Books) cutAtSplits(parts []part) (pieces [][]part) {
	slices.SortStableFunc(parts, func(a, b part) int { return a.terms.compare(b.terms) })
	first := 0
	for i := 1; i < len(parts); i++ {
		between := Span{parts[i-1].terms.Start, Never}
		splits := func(p part) bool { return b.partOf(p.Window, between, parts[i].terms.Start).Start > between.Start }
		if splits(parts[i-1]) || splits(parts[i]) {
			pieces, first = append(pieces, parts[first:i]), i
		}
	}
	return append(pieces, parts[first:])
}

// firstRecord returns the time of the tenant's earliest record, or Never.
func (b *Books) firstRecord() Time {
	first := Never
	for _, r := range b.Records {
		if !r.onlyDiscounts() {
			first = min(first, r.At)
		}
	}
	return first
}

// feeDay is a day on a plan, whose fee is for so many days.
type feeDay struct {
	Plan
	of  int64
	off off
}

func (b *Books) feeDay(t *Terms, on day) feeDay {
	_, of := b.group(t.count, on.Start)
	return feeDay{t.Plan, of, b.offUnder(t)}
}

// feeDays returns each day of a period that has a fee.
func (b *Books) feeDays(period int, used bool, bill *Bill) (plans []feeDay) {
	early := b.firstRecord() >= b.Periods[period].End
	for _, d := range b.days {
		if d.period != period || early && !used {
			continue
		}
		morning, evening := b.TermsAt(d.Start), b.TermsAt(d.End-1)
		var pays *Terms
		if evening.named && (!morning.closed || !evening.closed) {
			pays = evening
		}
		for _, brief := range b.terms {
			if d.Holds(brief.Start) && brief.named && !brief.closed && brief.Plan.Name != evening.Plan.Name && brief.Plan.Name != b.TermsAt(d.Start-1).Plan.Name &&
				b.counted(brief, d) && (pays == nil || least(b.feeDay(brief, d)).Cmp(least(b.feeDay(pays, d))) > 0) {
				pays, bill.Rules = brief, append(bill.Rules, "fee for a plan of a few hours")
			}
		}
		if pays == nil {
			continue
		}
		if pays.dated {
			bill.Rules = append(bill.Rules, "a dated change")
		}
		if pays.count.months > 1 {
			bill.Rules = append(bill.Rules, "a fee for a "+pays.Plan.Period)
		}
		if plans = append(plans, b.feeDay(pays, d)); early {
			bill.Rules = append(bill.Rules, "fee before the first record")
		}
	}
	return plans
}

// counted reports whether any window counted units under the terms on a day.
func (b *Books) counted(terms *Terms, on day) bool {
	for _, charges := range b.windows {
		var sum int64
		for _, c := range charges {
			if c.terms.compare(terms) == 0 && on.Holds(c.at) {
				sum += c.used
			}
		}
		if sum > 0 {
			return true
		}
	}
	return false
}

// least is what a day on a plan costs at least.
func least(d feeDay) *big.Rat {
	whole := slices.MaxFunc([]*big.Rat{d.Fee.Rat(), d.Minimum.Rat()}, (*big.Rat).Cmp)
	return whole.Quo(whole, big.NewRat(d.of, 1))
}
