package billing_test

import (
	"testing"

	"quotaledger/billing/internal/billingtest"
	"quotaledger/policy"
)

func TestWhatControlsAdmitIsBilledAndStaysSoWhenRestated(t *testing.T) {
	t.Parallel()
	l := onStarter(t, `
plans:
  starter:
    currency: USD
    limits:
      budget: {quota: 100/month, adjustable: {max: 500}}
      calls: {quota: 100/month, overage: {max: 10, price: 1}, adjustable: {max: 500}}
  pro: {extends: starter, limits: {calls: {overage: {price: 2}}}}
`)
	control := func(kind policy.ControlKind, units int64, at, expires string) {
		for _, limit := range []string{"budget", "calls"} {
			c, err := l.Config.History.CheckControl(policy.Control{
				Kind: kind, Tenant: "acme", ID: limit + at, Limit: limit, Units: units, At: billingtest.At(at), Expires: billingtest.At(expires),
			})
			billingtest.Must(t, err)
			billingtest.Must(t, l.Config.History.AddControl(c))
		}
	}
	control(policy.Override, 40, "2026-03-02", "2026-03-04")
	control(policy.Override, 200, "2026-03-05", "2026-03-10")
	control(policy.Reset, 187, "2026-03-15", "2026-04-01")
	// The 7 come after the override has expired, and so are excess.
	l.Enforcer().Use("acme", "2026-03-03", 40).Use("acme", "2026-03-06", 140).Use("acme", "2026-03-12", 7).Use("acme", "2026-03-20", 50).Record()
	const splits, want = `SELECT limit_name, included, overage, excess FROM statements ORDER BY limit_name`, "budget 230 0 7; calls 100 130 7"
	l.Want(splits, want)
	l.Close("2026-04-02")
	wantPostings(l, "130")
	l.SetPlan("acme", "pro", "2026-03-01")
	l.Close("2026-04-03")
	l.Want(splits, want)
	wantPostings(l, "130; 130")
	l.Verified()
}
