package replay_test

import (
	"strings"
	"testing"
	"time"

	"quotaledger/policy"
)

const sold = `
meters:
  cost: {currency: USD, sum: [{meter: tokens, match: {model: large}, price: {amount: 1, per: 1000}}]}
plans:
  team: {currency: USD, limits: {spend: {quota: 2.00/month, meter: cost, overage: {max: 3.00}, precision: exact}}}
  daily: {limits: {calls: {quota: 10/day, rollover: {max: 6, windows: 1}, precision: exact}}}
tenants: {acme: {plan: team}, globex: {plan: daily}}
`

func TestAReplayKnowsMoneyGrantsAndRollover(t *testing.T) {
	w := newWorld(t, historyOf(t, sold))
	must(t, w.history.AddGrant(policy.Grant{
		Tenant: "acme", ID: "pack", Limit: "spend", Meter: "cost", Currency: "USD", Units: 10 * policy.Billionths, At: start, Expires: policy.Forever,
	}))
	dollar := policy.Request{Tenant: "acme", Attributes: map[string]string{"model": "large"}, Usage: map[string]int64{"tokens": 1000}}
	globex := policy.Request{Tenant: "globex"}
	w.calls(8, dollar) // March leaves 4.00 of the grant.
	w.now = start.Add(70 * 24 * time.Hour)
	w.calls(8, globex) // The day passes 2 on.
	w.now = w.now.Add(time.Hour)
	w.calls(1, dollar)
	since := w.now + 1
	w.calls(10, dollar) // 1.00 of May's allowance, 4.00 of credit and 3.00 of overage.
	w.calls(15, globex)
	w.now = w.now.Add(48 * time.Hour)
	w.calls(20, globex) // An idle day passes 6 on.
	store := w.record()
	with := func(from, to string) string { return strings.Replace(sold, from, to, 1) }

	expect(t, w.replay(store, sold, start), "62 calls")
	expect(t, w.replay(store, sold, since), "45 calls")
	expect(t, w.replay(store, with("amount: 1,", "amount: 0.60,"), since), "45 calls", "acme spend: 2 to 0, +0 -2", "acme 2026-05-01: 3.00 to 1.00 USD")
	expect(t, w.replay(store, with("model: large", "model: small"), since), "45 calls", "acme spend: 2 to 10, +8 -0", "acme 2026-05-01: 3.00 to 0.00 USD")
	expect(t, w.replay(store, with("max: 6", "max: 1"), since), "45 calls", "globex calls: 7 to 12, +5 -0")
}
