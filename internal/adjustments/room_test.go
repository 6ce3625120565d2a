package adjustments

import (
	"strings"
	"testing"
	"time"

	"quotaledger/ledger"
	"quotaledger/policy"
)

func TestTheSameUsageIsGivenAwayOnce(t *testing.T) {
	t.Parallel()
	const (
		spend  = "spend: {quota: 50/month, meter: cost, overage: {}}"
		budget = "budget: {quota: 500/month, meter: cost, per: [project]}"
		daily  = "daily: {quota: 500/day, meter: cost}"
	)
	large := func(more string) string {
		return "large: {quota: 500/month, meter: cost, match: {model: large}" + more + "}"
	}
	now := policy.InstantOf(time.Date(2026, 3, 10, 9, 0, 0, 0, time.UTC))
	approvals := must(NewApprovals(map[string]string{"USD": "0"}, time.Hour))
	// dollars are by limit and subject.
	type dollars = map[string]int64
	for name, c := range map[string]struct {
		limits []string
		room   dollars
		want   string
	}{
		"a budget":               {[]string{spend, budget}, dollars{"spend": 60, "budget project=a": 40, "budget project=b": 20}, "60.00 USD"},
		"several caps":           {[]string{spend, budget, daily, large("")}, dollars{"spend": 60, "budget project=a": 60, "daily": 60, "large": 60}, "60.00 USD"},
		"only the budget":        {[]string{spend, budget}, dollars{"spend": 0, "budget project=a": 60, "budget project=b": 60}, "120.00 USD"},
		"two that bill":          {[]string{spend, large(", overage: {}")}, dollars{"spend": 60, "large": 60}, "120.00 USD"},
		"none counts every call": {[]string{budget, large("")}, dollars{"budget project=a": 60, "large": 60}, "120.00 USD"},
		"one replaces the other": {[]string{spend, large(", replaces: [spend]")}, dollars{"spend": 60, "large": 60}, "120.00 USD"},
		"a shorter window":       {[]string{daily, large("")}, dollars{"daily": 60, "large": 60}, "120.00 USD"},
		"two meters":             {[]string{spend, "disk: {quota: 500/month, meter: storage}"}, dollars{"spend": 60, "disk": 60}, "120.00 USD"},
	} {
		text := "meters:\n  cost: {currency: USD, sum: [{meter: tokens, price: 1}]}\n  storage: {currency: USD, sum: [{meter: bytes, price: 1}]}\n" +
			"tenants: {acme: {plan: team}}\nplans:\n  team:\n    currency: USD\n    limits:\n      " + strings.Join(c.limits, "\n      ") + "\n"
		h := policy.NewHistory(policy.PrivateKey{})
		must(0, h.AddRelease(policy.Release{Version: 1, Effective: 1, Policy: must(policy.Parse("policy.yaml", []byte(text)))}))
		room := map[ledger.Account]int64{}
		for account, more := range c.room {
			limit, subject, _ := strings.Cut(account, " ")
			room[ledger.Account{Tenant: "acme", Limit: limit, Subject: subject}] = more * policy.Billionths
		}
		if got := approvals.exceededBy(h, now, gift{room: room}); got != c.want {
			t.Errorf("%s: gives away %s, and should give away %s", name, got, c.want)
		}
	}
}
