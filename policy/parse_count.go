package policy

import (
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/bojanz/currency"
	"github.com/cockroachdb/apd/v3"

	"quotaledger/policy/internal/yamldoc"
)

var likeMoney = regexp.MustCompile(`^\d+\.\d\d$`)

// inBillionths returns the exact price of one unit, where so many cost an amount.
func inBillionths(amount *apd.Decimal, per int64) *big.Rat {
	exact, _ := new(big.Rat).SetString(amount.Text('f'))
	return exact.Mul(exact, big.NewRat(Billionths, per))
}

// Format writes a number of the limit's units as a policy does: as money, without its currency, on a money meter.
func (l *Limit) Format(units int64) string { return formatCount(units, l.Currency) }

// AppendFormat appends what Format returns.
func (l *Limit) AppendFormat(to []byte, units int64) []byte {
	return appendCount(to, units, l.Currency)
}

func formatCount(units int64, code string) string { return string(appendCount(nil, units, code)) }

// appendCount writes money with its currency's decimals, and any further ones that are not zero.
func appendCount(to []byte, units int64, code string) []byte {
	if code == "" {
		return strconv.AppendInt(to, units, 10)
	}
	if units < 0 {
		to, units = append(to, '-'), -units
	}
	to = strconv.AppendInt(to, units/Billionths, 10)
	// The leading 1 keeps the fraction's zeros, and then gives way to the point.
	point := len(to)
	to = strconv.AppendInt(to, Billionths+units%Billionths, 10)
	to[point] = '.'
	digits, _ := currency.GetDigits(code)
	for len(to) > point+1+int(digits) && to[len(to)-1] == '0' {
		to = to[:len(to)-1]
	}
	if len(to) == point+1 {
		return to[:point]
	}
	return to
}

// IsUnbounded reports whether a cap of the limit's is that of an overage without a max.
func (l *Limit) IsUnbounded(units int64) bool { return units >= unbounded(l.Currency) }

// most is the largest number that a policy may give the limit.
func (l *Limit) most() int64 {
	if l.Currency != "" && l.Kind == Quota {
		return MaxMoney
	}
	return MaxUnits
}

// one is the units of a meter that a policy writes as 1.
func one(code string) int64 {
	if code != "" {
		return Billionths
	}
	return 1
}

// unbounded is the OverageMax of an overage without a max, and the UpTo of a last tier.
func unbounded(code string) int64 {
	if code != "" {
		return UnboundedMoney
	}
	return Unbounded
}

// readCount reads a number of a limit's units, which on a money meter is written as money. An absent or faulty one reads as least.
func (c *compiler) readCount(n yamldoc.Node, l *Limit, least int64) int64 {
	if l.Currency == "" && n.Present() && c.refuseMoney(n, n.Text(), l) {
		return least
	}
	if l.Currency == "" || !n.Present() {
		return n.Int(least, MaxUnits)
	}
	units, ok := c.parseCount(n, n.Text(), l)
	switch {
	case !ok:
		n.Wantf("an amount of %s (%s), as in 5.00", l.Currency, l.moneyRules())
	case units < least:
		n.Wantf("above 0")
	}
	return max(least, units)
}

// parseCount reads the part of a node's text that is a number of a limit's units.
func (c *compiler) parseCount(n yamldoc.Node, text string, l *Limit) (int64, bool) {
	if l.Currency == "" {
		units, ok := yamldoc.ParseInt(text)
		return units, ok && 0 <= units && units <= MaxUnits
	}
	amount, ok := yamldoc.ParseDecimal(text)
	if !ok {
		return 0, false
	}
	units := inBillionths(amount, 1)
	if !units.IsInt() || units.Sign() < 0 || units.Cmp(big.NewRat(l.most(), 1)) > 0 {
		return 0, false
	}
	c.doubt(n, text, l.Currency, false)
	return units.Num().Int64(), true
}

// moneyRules says how an amount of a limit on a money meter is written.
func (l *Limit) moneyRules() string {
	return fmt.Sprintf("at most %d, with no currency sign and at most 9 decimals", l.most()/Billionths)
}

// refuseMoney records a fault for an amount with decimals, if the limit's meter may be a misspelt money meter.
func (c *compiler) refuseMoney(n yamldoc.Node, number string, l *Limit) bool {
	if _, ok := yamldoc.ParseDecimal(number); !ok || !strings.Contains(number, ".") || l.Currency != "" {
		return false
	}
	if _, whole := yamldoc.ParseInt(number); whole {
		return false
	}
	hint := yamldoc.Suggest(l.Meter, c.moneyMeters())
	if !strings.Contains(hint, "did you mean") {
		return false
	}
	n.Failf("%s is money, and the limit's meter %q is no money meter%s", number, l.Meter, hint)
	return true
}

func (c *compiler) moneyMeters() []string {
	return slices.DeleteFunc(sortedKeys(c.meters), func(name string) bool { return c.meters[name].currency == "" })
}

// wantAmount records that a rate or a quota is not a number per one of the spans.
func (c *compiler) wantAmount(n yamldoc.Node, l *Limit, spans, example string) {
	number, _, _ := strings.Cut(n.Text(), "/")
	switch {
	case l.Currency != "":
		n.Wantf("an amount of %s (%s) per %s, as in 5.00/day", l.Currency, l.moneyRules(), spans)
	case c.refuseMoney(n, number, l):
	case likeMoney.MatchString(number):
		n.Wantf("a whole number, since only a `meter` that has a `currency` counts money, and %q has none", l.Meter)
	case outOfRange(number):
		n.Wantf("a number from 0 to %d per %s, as in %s", MaxUnits, spans, example)
	default:
		n.Wantf("a whole number per %s, as in %s", spans, example)
	}
}

// outOfRange reports whether text is a number, but too large or too small for a limit in units.
func outOfRange(text string) bool {
	// Text that is no number reads as 0, and one that overflows as infinity.
	number, _ := strconv.ParseFloat(strings.ReplaceAll(strings.TrimSpace(text), "_", ""), 64)
	return number < 0 || number > float64(MaxUnits)
}

// cutAmount divides "200/second" into its number and its span, in lower case.
func (c *compiler) cutAmount(n yamldoc.Node, l *Limit) (units int64, span string, ok bool) {
	number, span, found := strings.Cut(n.Text(), "/")
	if units, ok = c.parseCount(n, number, l); !found || !ok {
		return 0, "", false
	}
	return units, strings.ToLower(strings.TrimSpace(span)), true
}

// readPart reads a number of a limit's units, or a percentage of them, rounded down.
func (c *compiler) readPart(n yamldoc.Node, l *Limit) int64 {
	const millionths = 1_000_000
	if text, percent := strings.CutSuffix(n.Text(), "%"); !percent {
		if units, ok := c.parseCount(n, text, l); ok && 0 < units && units <= l.Units {
			return units
		}
	} else if d, ok := yamldoc.ParseDecimal(text); ok {
		parts, err := apd.NewWithBigInt(&d.Coeff, d.Exponent+4).Int64()
		if err == nil && !d.Negative && 0 < parts && parts <= millionths {
			return scale(l.Units, parts, millionths)
		}
	}
	if l.Currency == "" {
		n.Wantf("a percentage up to 100%%, or a whole number from 1 to the limit's %d", l.Units)
	} else {
		n.Wantf("a percentage up to 100%%, or an amount above 0 and up to the limit's %s", l.Format(l.Units))
	}
	return 0
}
