package rating

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/cockroachdb/apd/v3"

	"quotaledger/ledger/money"
	"quotaledger/policy"
)

// This file puts prices in words, for the people who read a line. Lines are matched by
// lineitem.Key, so a change of wording changes no id and bills nothing again.

func describeFee(plan *policy.Plan) string {
	if plan.Period.Months() > 1 {
		return number(plan.Fee) + " per " + string(plan.Period)
	}
	return number(plan.Fee) + " per period"
}

func describeMinimum(amount money.Amount) string { return "at least " + amount.String() }

func describeTerm(t TermUsage) string {
	if a := t.Limit.Addend(t.Term, t.Price); a != nil {
		return perUnits(a.Price.Amount, a.Price.Per, "")
	}
	if strings.HasPrefix(t.Term, policy.UnpricedPrefix) {
		return "no price"
	}
	return number(apd.New(t.Price, -9)) + " each"
}

func describePrice(price *policy.Price, of *policy.Limit) string {
	switch price.Form {
	case policy.PerUnit:
		return perUnits(price.Amount, price.Per, of.Currency)
	case policy.Package:
		return fmt.Sprintf("%s per package of %s", number(price.Amount), count(price.Per, of.Currency))
	}
	tiers := make([]string, len(price.Tiers))
	for i, tier := range price.Tiers {
		tiers[i] = perUnits(tier.Unit, tier.Per, of.Currency)
		if !tier.Flat.IsZero() {
			tiers[i] += " plus " + number(tier.Flat)
		}
		if i < len(price.Tiers)-1 {
			tiers[i] += " up to " + count(tier.UpTo, of.Currency)
		}
	}
	form := string(price.Form)
	if price.BasisUsed {
		form += " by used units"
	}
	return form + ": " + strings.Join(tiers, ", then ")
}

func perUnits(amount *apd.Decimal, per int64, currency string) string {
	if per == 1 && currency == "" {
		return number(amount) + " each"
	}
	return number(amount) + " per " + count(per, currency)
}

// count writes units, which are money if they have a currency.
func count(units int64, currency string) string {
	if currency == "" {
		return strconv.FormatInt(units, 10)
	}
	return money.OfBillionths(units, currency).String()
}

// number drops trailing zeros, so that a price reads the same however the policy spells it.
func number(d *apd.Decimal) string {
	var reduced apd.Decimal
	reduced.Reduce(d)
	return reduced.Text('f')
}
