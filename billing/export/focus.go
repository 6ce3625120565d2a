package export

import (
	"cmp"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"quotaledger/billing/books"
	"quotaledger/ledger/event"
	"quotaledger/ledger/money"
	"quotaledger/ledger/sheet"
	"quotaledger/policy"
)

var focusColumns = []string{
	"BilledCost", "ContractedCost", "EffectiveCost", "ListCost", "BillingCurrency", "BillingAccountId", "BillingAccountName",
	"BillingPeriodStart", "BillingPeriodEnd", "ChargePeriodStart", "ChargePeriodEnd",
	"ChargeCategory", "ChargeClass", "ChargeFrequency", "ChargeDescription",
	"PricingQuantity", "PricingUnit", "ConsumedQuantity", "ConsumedUnit",
	"InvoiceIssuerName", "ProviderName", "PublisherName", "ServiceName", "ServiceCategory", "ServiceSubcategory", "InvoiceId",
	"x_LineId", "x_Item", "x_Plan", "x_LimitName", "x_Adjusts",
}

func newFOCUS(w io.Writer, company Company, detailed bool) encoder {
	header := focusColumns
	if detailed {
		header = slices.Concat(header, []string{"x_Subkind", "x_Reference"})
	}
	t := newTable(w, header...)
	provider, service := sheet.Inert(cmp.Or(company.Provider, "quotaledger")), sheet.Inert(cmp.Or(company.Service, "API"))
	return byLine{finish: t.close, write: func(p books.Posted, l event.Line) error {
		var class string
		if p.Revision > 1 {
			class = "Correction"
		}
		// What was paid in advance takes effect as it is used or expires.
		effective := l.Amount.Add(l.Earned)
		if l.Subkind == event.Purchase {
			effective = money.Amount{}
		}
		c, cost := focusChargeOf(l), focusCost(l.Amount)
		consumedUnit := c.unit
		if c.consumed == "" {
			consumedUnit = ""
		}
		tenant, start, end := sheet.Inert(p.Tenant), focusTime(p.PeriodStart), focusTime(p.PeriodEnd)
		return t.add(
			cost, cost, focusCost(effective.In(p.Currency)), cost, p.Currency, tenant, tenant, start, end, start, end, c.category, class, c.frequency, describe(p, l),
			c.priced, c.unit, c.consumed, consumedUnit, provider, provider, provider, service, "Other", "Other (Other)", p.StoredID,
			l.ID, string(l.Kind), sheet.Inert(l.Plan), sheet.Inert(l.Limit), l.Adjusts, string(l.Subkind), sheet.Inert(l.Reference),
		)
	}}
}

// focusCharge is how FOCUS classes a line. priced and consumed are numbers of the unit, or are empty.
type focusCharge struct{ category, frequency, priced, consumed, unit string }

func focusChargeOf(l event.Line) focusCharge {
	const one, none = "1.0", "0.0"
	units := strconv.FormatInt(l.Units, 10) + ".0"
	switch {
	case l.Subkind == event.Purchase:
		return focusCharge{"Purchase", "One-Time", one, "", "Units"}
	case l.Subkind == event.Expiry:
		return focusCharge{"Usage", "One-Time", one, none, "Units"}
	case l.Subkind == event.Term && l.Reference != "":
		return focusCharge{"Usage", "Usage-Based", units, units, focusUnit(l.Reference)}
	case l.Subkind == event.Grant && l.Units != 0:
		return focusCharge{"Usage", "Usage-Based", units, units, "Units"}
	// These are about money and have no quantity. A paid grant is no Credit, whose effective cost must be what it bills.
	case l.Subkind == event.Term, l.Subkind == event.Markup, l.Subkind == event.Grant && !l.Earned.IsZero():
		return focusCharge{"Usage", "Usage-Based", one, none, "Units"}
	// Both are billed after the period. As a Purchase, the validator would take them for a prepayment, with no effective cost.
	case l.Kind == event.Fee:
		return focusCharge{"Usage", "Recurring", units, units, "Days"}
	case l.Kind == event.Minimum:
		return focusCharge{"Usage", "One-Time", one, one, "Units"}
	case l.Kind == event.Credit:
		return focusCharge{category: "Credit", frequency: "One-Time"}
	case l.Kind == event.Debit:
		return focusCharge{category: "Adjustment", frequency: "One-Time"}
	}
	return focusCharge{"Usage", "Usage-Based", units, units, "Units"}
}

// plainMeter finds the meter in a term's name, if it is made of plain words.
var plainMeter = regexp.MustCompile(`^(?:unpriced: )?([a-z]+(?:[_-][a-z]+)*)(?: \(|$)`)

// focusUnit names a term's unit after its meter: input_tokens counts Input Tokens.
func focusUnit(term string) string {
	found := plainMeter.FindStringSubmatch(term)
	if found == nil {
		return "Units"
	}
	words := strings.FieldsFunc(found[1], func(r rune) bool { return r == '_' || r == '-' })
	for i, word := range words {
		words[i] = strings.ToUpper(word[:1]) + word[1:]
	}
	return strings.Join(words, " ")
}

// focusCost has a decimal point, in yen too, for readers that guess a column's type.
func focusCost(amount money.Amount) string {
	if text := amount.String(); strings.Contains(text, ".") {
		return text
	}
	return amount.String() + ".0"
}

func focusTime(at policy.Instant) string { return at.Time().UTC().Format(time.RFC3339) }
