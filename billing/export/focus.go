package export

import (
	"cmp"
	"io"
	"strconv"
	"strings"
	"time"

	"quotaledger/billing/books"
	"quotaledger/ledger/event"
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

func newFOCUS(w io.Writer, company Company) encoder {
	t := newTable(w, focusColumns...)
	provider, service := sheet.Inert(cmp.Or(company.Provider, "quotaledger")), sheet.Inert(cmp.Or(company.Service, "API"))
	return byLine{finish: t.close, write: func(p books.Posted, l event.Line) error {
		var category, frequency, class, quantity, unit string
		switch units := strconv.FormatInt(l.Units, 10) + ".0"; l.Kind {
		// Both are billed after the period. As a Purchase, the validator would take them for a prepayment, with no effective cost.
		case event.Fee:
			category, frequency, quantity, unit = "Usage", "Recurring", units, "Days"
		case event.Minimum:
			category, frequency, quantity, unit = "Usage", "One-Time", "1.0", "Units"
		case event.Credit:
			category, frequency = "Credit", "One-Time"
		case event.Debit:
			category, frequency = "Adjustment", "One-Time"
		default:
			category, frequency, quantity, unit = "Usage", "Usage-Based", units, "Units"
		}
		if p.Revision > 1 {
			class = "Correction"
		}
		// Readers that guess a column's type must see a decimal, in yen too.
		cost := l.Amount.String()
		if !strings.Contains(cost, ".") {
			cost += ".0"
		}
		tenant, start, end := sheet.Inert(p.Tenant), focusTime(p.PeriodStart), focusTime(p.PeriodEnd)
		return t.Write([]string{
			cost, cost, cost, cost, p.Currency, tenant, tenant, start, end, start, end, category, class, frequency, describe(p, l),
			quantity, unit, quantity, unit, provider, provider, provider, service, "Other", "Other (Other)", p.StoredID,
			l.ID, string(l.Kind), sheet.Inert(l.Plan), sheet.Inert(l.Limit), l.Adjusts,
		})
	}}
}

func focusTime(at policy.Instant) string { return at.Time().UTC().Format(time.RFC3339) }
