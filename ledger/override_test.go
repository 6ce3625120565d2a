package ledger_test

import (
	"testing"
	"time"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// An override's value bounds what is admitted. Usage that has happened past it is split by the terms alone.
func TestAStatementUnderAnOverride(t *testing.T) {
	const cent = 10_000_000
	now := policy.InstantOf(time.Date(2026, 3, 10, 0, 0, 0, 0, time.UTC))
	for _, c := range []struct {
		excess                  string
		value, topUp            int64
		included, overage, over int64
	}{
		{"waive", 200, 0, 200, 0, 40},
		{"waive", 200, 50, 240, 0, 0},
		{"waive", 80, 50, 150, 0, 90},
		{"bill", 200, 0, 100, 100, 40},
		{"bill", 200, 50, 150, 90, 0},
		{"bill", 300, 0, 100, 140, 0},
	} {
		p, err := policy.Parse("p.yaml", []byte(`
meters: {cost: {currency: USD, sum: [{meter: tokens, price: 0.01}]}}
plans: {p: {currency: USD, limits: {spend: {quota: 1.00/month, meter: cost, adjustable: {max: 10.00}, excess: `+c.excess+`}}}}
tenants: {acme: {plan: p}}`))
		if err != nil {
			t.Fatal(err)
		}
		h := policy.NewHistory(policy.PrivateKey{})
		if err := h.AddRelease(policy.Release{Version: 1, Policy: p}); err != nil {
			t.Fatal(err)
		}
		override, err := h.CheckControl(policy.Control{Kind: policy.Override, Tenant: "acme", ID: "o", Limit: "spend", Units: c.value * cent, At: now})
		if err != nil {
			t.Fatal(err)
		}
		if err := h.AddControl(override); err != nil {
			t.Fatal(err)
		}
		a, _ := h.Account("acme", "spend", "", now)
		s := ledger.NewStatement(ledger.AccountWindow{}, []ledger.Usage{{Terms: a.Terms, Used: 240 * cent, Granted: c.topUp * cent}}, 0)
		admits := a.Ceiling.Over(a.Terms.Cap(s.Granted, 0))
		if want := (policy.Split{Included: c.included * cent, Overage: c.overage * cent, Excess: c.over * cent}); s.Split != want || admits != c.value*cent {
			t.Errorf("%+v: got %+v under a cap of %d", c, s.Split, admits)
		}
	}
}
