package rating

import (
	"math/big"
	"slices"

	"quotaledger/billing/internal/lineitem"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// pool is the units of one limit that count together towards its tiers: either the borrowed ones, or
// overage with billed excess. A change of price starts a new run, and the count goes on.
type pool struct {
	runs []run
	// billed is the pool's own units, which tiers count under `basis: overage`.
	billed int64
	// used is all the limit's units, which tiers count under `basis: used`.
	used int64
}

// run is units in a row at one price.
type run struct {
	Usage
	kind  event.LineKind
	price *policy.Price
	units int64
	// billedBefore and usedBefore are the pool's billed and used at the start of the run.
	billedBefore, usedBefore int64
}

func pools(usage []Usage) (borrowed, overage pool) {
	var used int64
	for _, u := range usage {
		used += max(0, u.Included)
		if !u.Terms.Repay {
			borrowed.add(u, event.Borrowed, u.Limit.BorrowPrice, u.Borrowed, used)
		}
		used += max(0, u.Borrowed)
		overage.add(u, event.Overage, u.Limit.OveragePrice, u.Overage, used)
		used += max(0, u.Overage)
		if u.Limit.BillExcess {
			overage.add(u, event.Excess, u.Limit.OveragePrice, u.Excess, used)
		}
		used += max(0, u.Excess)
	}
	borrowed.used, overage.used = used, used
	return borrowed, overage
}

func (p *pool) add(u Usage, kind event.LineKind, price *policy.Price, units, usedBefore int64) {
	if price != nil && units != 0 {
		p.runs = append(p.runs, run{u, kind, price, units, p.billed, usedBefore})
	}
	p.billed += max(0, units)
}

// amounts returns what each run costs.
func (p *pool) amounts() (amounts []*big.Rat) {
	flat := p.runWithVolumeFlat()
	var previous *run
	for i, r := range p.runs {
		var amount *big.Rat
		if r.units < 0 {
			// These take back units that an earlier period billed, so they are priced apart from this period's tiers.
			amount = cost(r.price, position{units: -r.units, total: -r.units, volumeFlat: true})
			amount.Neg(amount)
		} else {
			at := position{before: r.before(r.price), units: r.units, total: p.billed, volumeFlat: i == flat}
			if r.price.BasisUsed {
				at.total = p.used
			}
			if previous != nil {
				at.paidUpTo = previous.before(r.price) + previous.units
			}
			amount, previous = cost(r.price, at), &p.runs[i]
		}
		amounts = append(amounts, amount)
	}
	return amounts
}

func (p *pool) charge(lines *exactLines) {
	for i, amount := range p.amounts() {
		r := &p.runs[i]
		item := event.Item{Kind: r.kind, Plan: r.Terms.Plan, Limit: r.Limit.Name, Price: describePrice(r.price, r.Limit), Reference: lineitem.ReferenceTo(r.PricesFrom)}
		if r.Limit.Currency == "" {
			lines.add(item, lineitem.PriceOf(r.price), r.Currency, r.Terms.PolicyVersion, r.units, amount)
			continue
		}
		lines.add(faceValueOf(r.Limit.Name), lineitem.Price{}, r.currency(), r.Terms.PolicyVersion, 0, faceValue(r.units))
		if item.Subkind = event.Markup; amount.Sub(amount, faceValue(r.units)).Sign() != 0 {
			lines.add(item, lineitem.PriceOf(r.price), r.currency(), r.Terms.PolicyVersion, 0, amount)
		}
	}
}

func (r run) before(price *policy.Price) int64 {
	if price.BasisUsed {
		return r.usedBefore
	}
	return r.billedBefore
}

// runWithVolumeFlat picks the one run that pays a volume tier's flat part: the first at the period's last price.
func (p *pool) runWithVolumeFlat() int {
	for _, last := range slices.Backward(p.runs) {
		if last.units > 0 && last.price.Form == policy.Volume {
			return slices.IndexFunc(p.runs, func(r run) bool {
				return r.units > 0 && r.Terms.Plan == last.Terms.Plan && lineitem.PriceOf(r.price) == lineitem.PriceOf(last.price)
			})
		}
	}
	return -1
}
