package billingtest

import (
	"testing"

	"quotaledger/billing/books"
	"quotaledger/ledger/money"
)

// BilledMarch returns a ledger that closed March 2026 on 1 April, and adjusted it on 3 April:
//
//	=1+1   fee 49.00, overage 800.00, minimum 200.00, debit 2.50
//	acme   fee 49.00, overage 150.00, credit -5.00; then an adjustment of -70.00
//	tokyo  fee ¥10000
func BilledMarch(t testing.TB) *Ledger {
	t.Helper()
	l := New(t, "2026-03-01", `
plans:
  yen: {currency: JPY, fee: 10000}
  volume:
    currency: USD
    fee: 49
    limits:
      calls: {quota: 5/month, alerts: [100], overage: {price: {volume: [{up_to: 15, unit: 10}, {unit: 5}]}}}
  committed:
    currency: USD
    fee: 49
    minimum: 1049
    limits:
      calls: {quota: 0/month, overage: {price: 1}}
tenants:
  acme: {plan: volume}
  tokyo: {plan: yen}
  "=1+1": {plan: committed}
`)
	l.Enforcer().Use("acme", "2026-03-10", 20).Use("=1+1", "2026-03-10", 800).Record()
	l.SetClock("2026-03-20")
	for tenant, text := range map[string]string{"acme": "-5", "=1+1": "2.50"} {
		amount, err := money.Parse(text)
		Must(t, err)
		_, err = l.Adjust(books.Adjustment{Tenant: tenant, ID: "ticket-7", Amount: amount})
		Must(t, err)
	}
	l.Close("2026-04-01")
	l.Enforcer().Use("acme", "2026-03-11", 1).Record()
	l.Close("2026-04-03")
	return l
}
