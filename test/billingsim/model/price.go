package model

import (
	"cmp"
	"fmt"
	"math/big"
	"reflect"
)

// Rat returns the exact value.
func (m Money) Rat() *big.Rat {
	exact, ok := new(big.Rat).SetString(cmp.Or(string(m), "0"))
	if !ok {
		panic("not an amount: " + m)
	}
	return exact
}

// cost is Money for each Per of something.
type cost struct {
	money Money
	per   int64
}

// openLine is a line that is still being added to. It counts how often it owes each cost.
type openLine struct {
	units int64
	owes  map[cost]int64
}

// pricedItem keeps apart the lines of one item that have different prices, since each is rounded by itself.
type pricedItem struct {
	Item
	price string
}

type openLines map[pricedItem]*openLine

func (lines openLines) line(item Item, price any) *openLine {
	key := pricedItem{item, fmt.Sprint(price)}
	if lines[key] == nil {
		lines[key] = &openLine{owes: map[cost]int64{}}
	}
	return lines[key]
}

// rounded returns the line's amount in minor units. A half goes up.
func (l *openLine) rounded(digits int) int64 {
	sum := new(big.Rat)
	for c, count := range l.owes {
		sum.Add(sum, new(big.Rat).Mul(c.money.Rat(), big.NewRat(count, c.per)))
	}
	for range digits {
		sum.Mul(sum, big.NewRat(10, 1))
	}
	sum.Add(sum, big.NewRat(1, 2))
	return new(big.Int).Div(sum.Num(), sum.Denom()).Int64()
}

// run is a quota's units of one kind, in a row, under one plan and its prices.
type run struct {
	item  Item
	price Price
	units int64
	// pool is "borrowed" or "overage" for the units that count towards those tiers.
	pool string
}

// runsOf takes one quota's parts in the order of their terms, and puts their units in the order in which tiers count them:
// under the same prices the included units first, then the borrowed, the overage and the excess.
func runsOf(parts []part) (runs []run) {
	prices := func(p part) []any { return []any{p.terms.Plan.Name, p.Repay, p.BillExcess, p.BorrowPrice, p.Price} }
	for len(parts) > 0 {
		first := parts[0]
		var sum Split
		for ; len(parts) > 0 && reflect.DeepEqual(prices(parts[0]), prices(first)); parts = parts[1:] {
			sum = sum.plus(parts[0].Split)
		}
		add := func(kind string, units int64, billed bool, pool string, price Price) {
			if !billed {
				pool, price = "", Price{}
			}
			if units > 0 {
				runs = append(runs, run{Item{Kind: kind, Plan: first.terms.Plan.Name, Quota: first.Name}, price, units, pool})
			}
		}
		add("included", sum.Included, false, "", Price{})
		add("borrowed", sum.Borrowed, !first.Repay, "borrowed", first.BorrowPrice)
		add("overage", sum.Overage, true, "overage", first.Price)
		add("excess", sum.Excess, first.BillExcess, "overage", first.Price)
	}
	return runs
}

// position counts a unit, from 1, among its pool's units and among all the quota's.
type position struct{ inPool, inUsed int64 }

func (p Price) counted(at position) int64 {
	if p.BasisUsed {
		return at.inUsed
	}
	return at.inPool
}

// tier returns the place of the tier that a unit falls in, or -1 for no unit.
func (p Price) tier(at position) int {
	if at == (position{}) {
		return -1
	}
	i := 0
	for i < len(p.Tiers)-1 && p.counted(at) > p.Tiers[i].UpTo {
		i++
	}
	return i
}

// addPool prices the units of one pool, one at a time.
func (lines openLines) addPool(runs []run, pool string) {
	var total, at, lastBilled position
	// The last volume price has its flat part charged, with its first unit.
	var flatOf *run
	for i, r := range runs {
		if total.inUsed += r.units; r.pool == pool {
			if total.inPool += r.units; r.price.Form == "volume" {
				flatOf = &runs[i]
			}
		}
	}
	for _, r := range runs {
		if r.pool != pool || r.price.Form == "" {
			if at.inUsed += r.units; r.pool == pool {
				at.inPool += r.units
			}
			continue
		}
		if r.price.Form == "money" {
			lines.addMoney(r)
			at = position{at.inPool + r.units, at.inUsed + r.units}
			continue
		}
		line, price := lines.line(r.item, r.price), r.price
		if flatOf != nil && flatOf.item.Plan == r.item.Plan && reflect.DeepEqual(flatOf.price, price) {
			line.owes[cost{price.Tiers[price.tier(total)].Flat, 1}]++
			flatOf = nil
		}
		for range r.units {
			at = position{at.inPool + 1, at.inUsed + 1}
			tier := price.Tiers[price.tier(at)]
			switch price.Form {
			case "volume":
				tier = price.Tiers[price.tier(total)]
			case "graduated":
				if price.tier(lastBilled) != price.tier(at) {
					line.owes[cost{tier.Flat, 1}]++
				}
			}
			if price.Form != "package" {
				line.owes[cost{tier.Amount, tier.Per}]++
			} else if (price.counted(at)-1)%tier.Per == 0 {
				line.owes[cost{tier.Amount, 1}]++
			}
			line.units++
			lastBilled = at
		}
	}
}

// addMoney prices billionths. All that a quota bills at face value is one line, and so is rounded once.
func (lines openLines) addMoney(r run) {
	tier := r.price.Tiers[0]
	if r.price.AtFaceValue() {
		r.item = Item{Kind: "overage", Quota: r.item.Quota}
	}
	lines.line(r.item, r.price).owes[cost{tier.Amount, tier.Per}] += r.units
}

// AtFaceValue reports whether money costs just itself.
func (p Price) AtFaceValue() bool { return p.Form == "money" && p.Tiers[0].Amount == "1" }
