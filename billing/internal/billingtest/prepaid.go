package billingtest

import (
	"testing"

	"quotaledger/policy"
)

// BilledPrepaid returns a ledger with a line of every subkind but `repaid`. It closed March and April 2026, and then
// adjusted both for a late call in March:
//
//	acme    pays 80.00 for 100.00 of credit; uses 30.00, then 10.00 late; the rest expires in April
//	        pays 10.00 for 3 calls beyond its quota, and uses them: 2 in March, with the late one, and 1 in April
//	globex  uses 20.00 in March: 5.00 included, 10.00 at a price of 1.10, 5.00 waived; 10% off; and a model with no price
func BilledPrepaid(t testing.TB) *Ledger {
	t.Helper()
	l := New(t, "2026-03-01", `
meters:
  cost: {currency: USD, sum: [{meter: input_tokens, match: {model: large}, price: {amount: 2.50, per: 1000000}}]}
plans:
  prepaid:
    currency: USD
    limits:
      balance: {quota: 0/lifetime, meter: cost}
      calls: {quota: 0/month}
  team:
    currency: USD
    negotiable: {discount: 10%}
    limits:
      spend: {quota: 5.00/month, meter: cost, overage: {max: 10.00, price: 1.10}}
tenants:
  acme: {plan: prepaid}
  globex: {plan: team}
`).KeepRecording()
	march := At("2026-03-02")
	for _, g := range []policy.Grant{
		{ID: "=order", Limit: "balance", Meter: "cost", Currency: "USD", Units: 100 * policy.Billionths, Expires: At("2026-04-20"), Paid: "80.00"},
		{ID: "pack", Limit: "calls", Meter: policy.Requests, Units: 3, Expires: policy.Forever, Paid: "10.00"},
	} {
		g.Tenant, g.At, g.Made, g.PaidCurrency = "acme", march, march, "USD"
		Must(t, l.History.AddGrant(g))
	}
	l.AddRecord(policy.TenantRecord{Tenant: "globex", At: march, Discount: policy.Discount{ID: "deal", Percent: 100_000}}, true)
	call := func(tenant, at, model string, tokens int64) Call {
		return Call{Tenant: tenant, At: At(at), Units: 1, Attributes: map[string]string{"model": model}, Usage: map[string]int64{"input_tokens": tokens}}
	}
	l.Enforcer().Call(call("acme", "2026-03-10", "large", 12e6)).Call(call("globex", "2026-03-10", "large", 8e6)).
		Call(call("globex", "2026-03-10", "new", 70)).Use("acme", "2026-04-10", 1).Record()
	l.Close("2026-05-01")
	l.Enforcer().Call(call("acme", "2026-03-11", "large", 4e6)).Record()
	l.Close("2026-05-03")
	return l
}
