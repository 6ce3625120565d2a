package policy

import (
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"quotaledger/policy/internal/yamldoc"
)

// The bounds of a derived meter.
const (
	maxAddends = 20_000
	// maxPricedMeters bounds the meters that a money meter reads, since each of its tickets lists them.
	maxPricedMeters = 64
)

var (
	meterKeys     = []string{"currency", "sum"}
	addendKeys    = []string{"meter", "less", "match", "when", "times", "price"}
	rangeKeys     = []string{"above", "up_to"}
	termPriceKeys = []string{"amount", "per"}
)

func (c *compiler) readMeters(section yamldoc.Node) {
	entries := section.Entries()
	for _, entry := range entries {
		c.meters[readName(entry.Key())] = &derivedMeter{name: entry.Name}
	}
	for _, entry := range entries {
		c.readMeter(entry.In("meter", entry.Name), c.meters[entry.Name])
	}
}

func (c *compiler) readMeter(n yamldoc.Node, d *derivedMeter) {
	if d.name == Requests {
		n.Key().Failf("%q is built in, and cannot be derived", Requests)
	}
	f := n.Fields(meterKeys)
	d.currency, d.byName = readCurrency(f["currency"], ""), map[string][]*Addend{}
	sum := f["sum"].List()
	if len(sum) == 0 || len(sum) > maxAddends {
		n.Failf("a derived meter needs a `sum` of 1 to %d terms, as in {sum: [{meter: tokens, times: 3}]}", maxAddends)
	}
	for i, element := range sum {
		a := c.readAddend(element, d.currency)
		a.order = i
		d.addends, d.reads = append(d.addends, a), append(append(d.reads, a.Meter), a.Less...)
		if d.currency != "" {
			a.Name = a.name()
			d.byName[a.Name] = append(d.byName[a.Name], a)
		}
	}
	slices.Sort(d.reads)
	if d.reads = slices.Clone(slices.Compact(d.reads)); d.currency != "" && len(d.reads) > maxPricedMeters {
		n.Key().Failf("a money meter prices at most %d meters, and this has %d; tell products apart by `match`", maxPricedMeters, len(d.reads))
	}
	d.index = newIndex(d.addends, func(a *Addend) []filing { return filingsOf(a.conditions) })
}

// readAddend reads a term of a meter that counts in a currency, or else in units.
func (c *compiler) readAddend(n yamldoc.Node, code string) *Addend {
	f := n.Fields(addendKeys)
	a := &Addend{Meter: c.reportedMeter(f["meter"]), When: c.readWhen(f["when"]), Times: 1, conditions: c.readMatch(f["match"])}
	if f["meter"].Present() {
		a.at = f["meter"].Position()
	} else {
		n.Failf("a term needs a `meter`")
	}
	for _, part := range f["less"].List() {
		switch meter := c.reportedMeter(part); {
		case meter == a.Meter || slices.Contains(a.Less, meter):
			part.Failf("the term names %q twice; `less` lists other meters, which the term's own includes", meter)
		case len(a.Less) == maxMeters:
			part.Failf("`less` has more than the %d meters that a check may", maxMeters)
		default:
			a.Less = append(a.Less, meter)
		}
	}
	slices.Sort(a.Less)
	switch times, price := f["times"], f["price"]; {
	case code == "" && price.Present():
		price.Key().Failf("only a money meter has prices; give the meter a `currency`, as in `currency: USD`, or write `times`")
	case code == "" && times.Present():
		a.Times = times.Int(0, MaxAmount)
	case code == "":
	case times.Present():
		times.Key().Failf("a term of a money meter has a `price` in place of `times`, as in {amount: 2.50, per: 1000000}")
	case !price.Present():
		n.Failf("a term of a money meter needs a `price`, as in {amount: 2.50, per: 1000000}; write `price: 0` for what is free")
	default:
		a.Price, a.Times = c.readTermPrice(price, code)
	}
	return a
}

// reportedMeter reads the name of a meter that checks report.
func (c *compiler) reportedMeter(n yamldoc.Node) string {
	name := readName(n)
	if c.meters[name] != nil {
		n.Failf("%q is derived too; sum the meters that checks report", name)
	}
	return name
}

func (c *compiler) readWhen(n yamldoc.Node) (when []Range) {
	for _, entry := range n.Entries() {
		r, f := Range{Meter: c.reportedMeter(entry.Key()), Most: MaxAmount}, entry.Fields(rangeKeys)
		if above := f["above"]; above.Present() {
			r.Least = above.Int(0, MaxAmount-1) + 1
		}
		if upTo := f["up_to"]; upTo.Present() {
			r.Most = upTo.Int(0, MaxAmount)
		}
		switch {
		case entry.IsMapping() && len(entry.Entries()) == 0:
			entry.Failf("a range needs `above`, `up_to` or both, as in {up_to: 200000}")
		case r.Least > r.Most:
			entry.Failf("no amount is above %d and up to %d", r.Least-1, r.Most)
		case len(when) == maxMeters:
			entry.Key().Failf("`when` has more than the %d meters that a check may", maxMeters)
		default:
			when = append(when, r)
		}
	}
	slices.SortFunc(when, func(a, b Range) int { return strings.Compare(a.Meter, b.Meter) })
	return when
}

// readTermPrice returns a price as it is written, and in billionths a unit.
func (c *compiler) readTermPrice(n yamldoc.Node, code string) (*Price, int64) {
	f := yamldoc.Fields{"amount": n}
	if n.IsMapping() {
		if f = n.Fields(termPriceKeys); !f["amount"].Present() {
			n.Failf("a term's price is an `amount` for each unit or `per` units; for a higher price in a large call, write two terms with `when`")
		}
	}
	price := &Price{Form: PerUnit, Amount: c.readAmount(f["amount"], code, true), Per: f["per"].Int(1, MaxUnits)}
	switch each := inBillionths(price.Amount, price.Per); {
	case each.Cmp(big.NewRat(MaxMoneyAmount, 1)) > 0:
		n.Failf("the price %s is more than %d %s a unit, which is the most for one call", price.describe(""), MaxMoneyAmount/Billionths, code)
	case !each.IsInt():
		n.Failf("the price %s is finer than a money meter counts: a unit must cost a whole number of billionths of a %s, and this comes to %s of them; "+
			"round it, or have calls report the meter in larger units, such as tens, and price those",
			price.describe(""), code, strings.TrimRight(each.FloatString(9), "0"))
	default:
		return price, each.Num().Int64()
	}
	return price, 0
}

// name must stay the same from one build to the next, or a period would get two lines for one term.
func (a *Addend) name() string {
	var parts []string
	if match := describeMatch(a.conditions); match != "" {
		parts = append(parts, match[1:len(match)-1])
	}
	for _, r := range a.When {
		part := r.Meter
		if r.Least > 0 {
			part += fmt.Sprint(" above ", r.Least-1)
		}
		if r.Most < MaxAmount {
			part += fmt.Sprint(" up to ", r.Most)
		}
		parts = append(parts, part)
	}
	name := a.Meter
	if strings.ContainsAny(name, `:("`) {
		name = strconv.Quote(name) // So that it cannot pass for another term, or for unpriced usage.
	}
	if len(parts) > 0 {
		name += " (" + strings.Join(parts, ", ") + ")"
	}
	if len(name) <= MaxFieldLength {
		return name
	}
	// Each charge holds the name, so a long list of values gives way to a digest.
	end := fmt.Sprintf("... %016x)", xxhash.Sum64String(name))
	return strings.ToValidUTF8(name[:MaxFieldLength-len(end)], "") + end
}
