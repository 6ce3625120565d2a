package policy

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/bojanz/currency"
	"github.com/cockroachdb/apd/v3"
	"go.yaml.in/yaml/v4"

	"quotaledger/policy/internal/yamldoc"
)

const maxTiers = 100

var (
	priceKeys   = []string{"amount", "per", "package", "graduated", "volume", "basis"}
	packageKeys = []string{"size", "amount"}
	tierKeys    = []string{"up_to", "unit", "per", "flat"}
)

// readMoney reads the digits as written, never through a float. An absent amount is zero.
func readMoney(n yamldoc.Node) *apd.Decimal {
	amount, ok := yamldoc.ParseDecimal(n.Text())
	switch {
	case !ok:
		n.Wantf("an amount such as 0.002, with a decimal point, no currency sign and at most 18 decimals")
	case amount.Sign() < 0:
		n.Failf("the amount %s is negative; give a credit with `quotaledger adjust`", n.Text())
	default:
		return amount.Abs(amount)
	}
	return new(apd.Decimal)
}

// readAmount is readMoney with doubt.
func (c *compiler) readAmount(n yamldoc.Node, code string, ofUnits bool) *apd.Decimal {
	amount := readMoney(n)
	c.doubt(n, n.Text(), code, ofUnits)
	return amount
}

// likeThousands matches an amount as much of the world writes thousands.
var likeThousands = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)

// AmountWarning returns a warning for an amount such as 1.000 in a currency with fewer decimals, and otherwise "".
func AmountWarning(text, code string) string {
	if digits, _ := currency.GetDigits(code); digits >= 3 || !likeThousands.MatchString(text) {
		return ""
	}
	read := strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	plain := read
	if plain == text {
		plain += "0"
	}
	return fmt.Sprintf("%s is read as %s %s, with a decimal point; write %s if the point groups thousands, and otherwise %s",
		text, read, code, strings.ReplaceAll(text, ".", ""), plain)
}

// doubt notes an AmountWarning. The price of units may well need a third decimal, so there only a needless one gets it.
func (c *compiler) doubt(n yamldoc.Node, text, code string, ofUnits bool) {
	text = strings.TrimSpace(text)
	if warning := AmountWarning(text, code); warning != "" && (!ofUnits || strings.HasSuffix(text, "0")) {
		c.doubtAt(n, warning)
	}
}

func (c *compiler) doubtAt(n yamldoc.Node, message string) {
	at := n.Position()
	c.doubtful = append(c.doubtful, Finding{false, at.File, at.Line, at.Column, message})
}

func (c *compiler) readFee(n yamldoc.Node, plan *Plan) *apd.Decimal {
	fee := c.readAmount(n, plan.Currency, false)
	if !fee.IsZero() {
		needCurrency(n, plan)
	}
	return fee
}

func needCurrency(n yamldoc.Node, plan *Plan) {
	if plan == nil {
		n.Failf("a shared limit has no tenant to bill, and so no price")
	} else if plan.Currency == "" {
		n.Failf("this price has no currency; give plan %q one, as in `currency: USD`", plan.Name)
	}
}

// writtenPrice is a price as it is written, for a limit that counts in a currency or else in units.
type writtenPrice struct {
	node     *yaml.Node
	currency string
}

// readPrice returns nil for no price. On a money meter a price is for each unit of the currency.
func (c *compiler) readPrice(n yamldoc.Node, l *Limit, plan *Plan) *Price {
	if !n.Present() {
		return nil
	}
	if needCurrency(n, plan); plan == nil {
		return faceValue // The policy is refused, so any price will do.
	}
	written := writtenPrice{n.Identity(), l.Currency}
	if c.prices[written] == nil {
		c.prices[written] = c.readPriceForm(n, l, plan.Currency)
	}
	return c.prices[written]
}

// orFaceValue gives a plan's limit on a money meter a price for what the key at n bills, if it has none.
func orFaceValue(price *Price, n yamldoc.Node, l *Limit, plan *Plan) *Price {
	if price != nil || l.Currency == "" || plan == nil {
		return price
	}
	if plan.Currency == "" {
		n.Key().Failf("on a money meter this is billed at face value; give plan %q `currency: %s`", plan.Name, l.Currency)
	}
	return faceValue
}

// readPer reads how many of a limit's units a price is for.
func (c *compiler) readPer(n yamldoc.Node, l *Limit) int64 {
	if !n.Present() {
		return one(l.Currency)
	}
	return c.readCount(n, l, 1)
}

func (c *compiler) readPriceForm(n yamldoc.Node, l *Limit, code string) *Price {
	if !n.IsMapping() {
		return &Price{Form: PerUnit, Amount: c.readAmount(n, code, true), Per: one(l.Currency)}
	}
	f := n.Fields(priceKeys)
	price := &Price{Amount: new(apd.Decimal), Per: 1}
	var forms int
	if f["amount"].Present() {
		forms++
		price.Form, price.Amount, price.Per = PerUnit, c.readAmount(f["amount"], code, true), c.readPer(f["per"], l)
	} else {
		f["per"].Key().Failf("`per` goes with `amount`, or inside a tier")
	}
	if f["package"].Present() {
		forms++
		pack := f["package"].Fields(packageKeys)
		price.Form, price.Amount, price.Per = Package, c.readAmount(pack["amount"], code, false), c.readCount(pack["size"], l, 1)
		if len(pack) < len(packageKeys) {
			f["package"].Failf("a package needs a `size` and an `amount`")
		}
	}
	for _, form := range []PriceForm{Graduated, Volume} {
		if tiers := f[string(form)]; tiers.Present() {
			forms++
			price.Form, price.Tiers = form, c.readTiers(tiers, l, code)
		}
	}
	if forms != 1 {
		n.Failf("a price has exactly one of `amount`, `package`, `graduated` and `volume`")
	}
	if f["basis"].Present() {
		return withBasis(price, f["basis"])
	}
	return price
}

func withBasis(price *Price, basis yamldoc.Node) *Price {
	if price == nil || price.Tiers == nil {
		basis.Key().Failf("only a graduated or volume price has a `basis`")
		return price
	}
	based := *price
	based.BasisUsed = yamldoc.Choice(basis, "overage", "used") == "used"
	return &based
}

func (c *compiler) readTiers(n yamldoc.Node, l *Limit, code string) []Tier {
	list := n.List()
	if len(list) == 0 || len(list) > maxTiers {
		n.Failf("a price has from 1 to %d tiers, and this has %d", maxTiers, len(list))
		return []Tier{}
	}
	tiers := make([]Tier, len(list))
	for i, element := range list {
		f := element.Fields(tierKeys)
		tiers[i] = Tier{
			UpTo: unbounded(l.Currency), Unit: c.readAmount(f["unit"], code, true), Per: c.readPer(f["per"], l), Flat: c.readAmount(f["flat"], code, false),
		}
		if !f["unit"].Present() && !f["flat"].Present() {
			element.Failf("a tier needs a `unit` or a `flat` price; write `unit: 0` for a free one")
		}
		upTo := f["up_to"]
		switch bounded, last := upTo.Present() && !upTo.IsNull(), i == len(list)-1; {
		case bounded && last:
			upTo.Failf("the last tier takes all further units, and so has no `up_to`")
		case !bounded && !last:
			element.Failf("tiers are out of order: only the last has no `up_to`")
		case bounded:
			tiers[i].UpTo = c.readCount(upTo, l, 1)
			if i > 0 && tiers[i].UpTo <= tiers[i-1].UpTo && tiers[i-1].UpTo != unbounded(l.Currency) {
				upTo.Failf("tiers are out of order: `up_to` must rise, and %s follows %s", l.Format(tiers[i].UpTo), l.Format(tiers[i-1].UpTo))
			}
		}
	}
	return tiers
}
