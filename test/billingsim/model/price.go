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
	// under divides that by discount.
	under map[off]map[cost]int64
}

func (l *openLine) owe(c cost, count int64, under off) {
	if l.under[under] == nil {
		l.under[under] = map[cost]int64{}
	}
	l.owes[c] += count
	l.under[under][c] += count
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
		lines[key] = &openLine{owes: map[cost]int64{}, under: map[off]map[cost]int64{}}
	}
	return lines[key]
}

// rounded returns the line's amount in minor units.
func (l *openLine) rounded(digits int) int64 { return round(l.exact(digits)) }

func (l *openLine) exact(digits int) *big.Rat {
	sum := new(big.Rat)
	for c, count := range l.owes {
		sum.Add(sum, new(big.Rat).Mul(c.money.Rat(), big.NewRat(count, c.per)))
	}
	for range digits {
		sum.Mul(sum, big.NewRat(10, 1))
	}
	return sum
}

// round takes a half up.
func round(exact *big.Rat) int64 {
	sum := new(big.Rat).Add(exact, big.NewRat(1, 2))
	return new(big.Int).Div(sum.Num(), sum.Denom()).Int64()
}

// run is a quota's units of one kind, in a row, under one set of terms.
type run struct {
	item  Item
	price Price
	units int64
	// pool is "borrowed" or "overage" for the units that count towards those tiers.
	pool string
	off  off
}

// runsOf takes one quota's parts in the order of their terms, and puts their units in the order in which tiers count them:
// under the same prices the included units first, then the borrowed, the overage and the excess.
func (b *Books) runsOf(parts []part) (runs []run) {
	prices := func(p part) []any { return []any{p.terms.Plan.Name, p.Repay, p.BillExcess, p.BorrowPrice, p.Price} }
	for len(parts) > 0 {
		first := parts[0]
		var alike []part
		for ; len(parts) > 0 && reflect.DeepEqual(prices(parts[0]), prices(first)); parts = parts[1:] {
			alike = append(alike, parts[0])
		}
		add := func(kind string, billed bool, pool string, price Price) {
			if !billed {
				pool, price = "", Price{}
			}
			for _, p := range alike {
				if units := map[string]int64{"included": p.Included, "borrowed": p.Borrowed, "overage": p.Overage, "excess": p.Excess}[kind]; units > 0 {
					runs = append(runs, run{Item{Kind: kind, Plan: first.terms.Plan.Name, Quota: first.Name}, price, units, pool, b.offUnder(p.terms)})
				}
			}
		}
		add("included", false, "", Price{})
		add("borrowed", !first.Repay, "borrowed", first.BorrowPrice)
		add("overage", true, "overage", first.Price)
		add("excess", first.BillExcess, "overage", first.Price)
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
			line.owe(cost{price.Tiers[price.tier(total)].Flat, 1}, 1, r.off)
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
					line.owe(cost{tier.Flat, 1}, 1, r.off)
				}
			}
			if price.Form != "package" {
				line.owe(cost{tier.Amount, tier.Per}, 1, r.off)
			} else if (price.counted(at)-1)%tier.Per == 0 {
				line.owe(cost{tier.Amount, 1}, 1, r.off)
			}
			line.units++
			lastBilled = at
		}
	}
}

// addMoney prices billionths. All that a quota bills of them is one line, and so is rounded once.
func (lines openLines) addMoney(r run) {
	tier := r.price.Tiers[0]
	lines.line(Item{Kind: "overage", Quota: r.item.Quota}, Cost).owe(cost{tier.Amount, tier.Per}, r.units, r.off)
}

// AtFaceValue reports whether money costs just itself.
func (p Price) AtFaceValue() bool { return p.Form == "money" && p.Tiers[0].Amount == "1" }
