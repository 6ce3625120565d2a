package policy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"quotaledger/policy"
)

const budgetedPlans = `
plans:
  pro:
    currency: USD
    limits:
      calls: {quota: 100/month, overage: {max: 50, price: 1}, adjustable: {max: 500, by: tenant}}
      each: {quota: 100/month, per: [app], adjustable: {max: 500, by: tenant}}
      staffs: {quota: 100/month, adjustable: {max: 500}}
      trial: {quota: 1/month, mode: shadow, adjustable: {max: 1, by: tenant}}
  closed: {extends: pro, limits: {each: {adjustable: {by: staff}}}}
tenants: {acme: {plan: pro}}`

func TestABudgetNeverOutdoesAnOverride(t *testing.T) {
	h := historyOf(t, budgetedPlans)
	set := func(day int, kind policy.ControlKind, limit, subject string, units int64) policy.Control {
		return control(t, h, policy.Control{Kind: kind, Limit: limit, Subject: subject, Units: units, At: march(t, day)})
	}
	set(2, policy.Budget, "each", "app=web", 400)
	set(2, policy.Budget, "calls", "", 200)
	lowered := set(3, policy.Override, "each", "", 10)
	set(3, policy.Override, "calls", "", 300)
	set(4, policy.Budget, "each", "app=web", 500)
	set(4, policy.Budget, "each", "", 5)
	set(4, policy.Budget, "calls", "", 500)
	lowered.Ended = march(t, 5)
	succeed(t, h.AddControl(lowered), h.AddRecord(policy.TenantRecord{Tenant: "acme", Plan: "closed", At: march(t, 6)}))
	for _, c := range []struct {
		day              int
		limit, app, want string
	}{
		{2, "each", "web", "400+0 cap 400"},
		{2, "each", "ios", "100+0 cap 100"},
		{2, "calls", "web", "100+100 cap 200"},
		{3, "each", "web", "100+0 cap 10"},
		{3, "calls", "web", "100+200 cap 200"},
		{4, "each", "web", "100+0 cap 10"},
		{4, "each", "ios", "100+0 cap 5"},
		{4, "calls", "web", "100+200 cap 300"},
		{5, "each", "web", "500+0 cap 500"},
		// On a plan that takes no budgets, one that was set is only a ceiling.
		{6, "each", "web", "100+0 cap 100"},
		{6, "each", "ios", "100+0 cap 5"},
	} {
		for _, h := range []*policy.History{h, h.Clone()} {
			if got := numbersOf(t, h, c.limit, c.app, c.day); got != c.want {
				t.Errorf("%+v: got %s", c, got)
			}
		}
	}
	for limit, want := range map[string]string{"each": "at most 500", "staffs": "not a quota on which", "trial": "not a quota on which", "trail": "not a quota on which"} {
		_, err := h.CheckControl(policy.Control{Kind: policy.Budget, Tenant: "acme", ID: "b", Limit: limit, Units: 501, At: march(t, 2)})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("a budget on %s: got %v, want %q", limit, err, want)
		}
	}
}

func TestTheEndOfABudgetIsAnAccountsNextChange(t *testing.T) {
	for _, subject := range []string{"", "app=web"} {
		h := historyOf(t, budgetedPlans)
		control(t, h, policy.Control{Kind: policy.Budget, Limit: "each", Subject: subject, At: march(t, 2), Expires: march(t, 3)})
		stopped, _ := h.Account("acme", "each", "app=web", march(t, 2))
		var changes []policy.Instant
		for at, next := range h.Ahead(&stopped, march(t, 2)) {
			if changes = append(changes, at); next.Ceiling.Set {
				t.Errorf("for %q, the budget still counts at %s", subject, at)
			}
		}
		if want := []policy.Instant{march(t, 3), march(t, 32)}; !slices.Equal(changes, want) {
			t.Errorf("for %q, the account changes at %v, want %v", subject, changes, want)
		}
	}
}

func TestNoReleaseLetsATenantRaiseALimitForNothing(t *testing.T) {
	const budget = "b: {quota: 100/month, per: [app], adjustable: {max: 500, by: tenant}}"
	for plans, blocked := range map[string]bool{
		"limits: {" + budget + "}": true,
		"limits: {b: {quota: 100/month, adjustable: {max: 100, by: tenant}}}":                              false,
		"limits: {b: {quota: 100/month, overage: {max: 1, price: 1}, adjustable: {max: 500, by: tenant}}}": false,
		"limits: {" + budget + ", all: {quota: 1000/month}}":                                               false,
		"limits: {" + budget + ", all: {quota: 0/month, overage: {price: 1}}}":                             false,
		"limits: {" + budget + ", all: {quota: 0/month, overage: {}}}":                                     true,
		"limits: {" + budget + ", all: {quota: 1000/month, mode: soft}}":                                   true,
		"limits: {" + budget + ", all: {quota: 1000/month, meter: tokens}}":                                true,
		"limits: {" + budget + ", all: {quota: 1000/month, match: {app: web}}}":                            true,
		"limits: {" + budget + ", all: {quota: 1000/month, adjustable: {max: 2000, by: tenant}}}":          true,
		"limits: {" + budget + ", all: {quota: 1000/month}}}, q: {extends: p, limits: {all: null}":         true,
	} {
		findings := parse(t, "plans: {p: {currency: USD, "+plans+"}}").Lint()
		if slices.ContainsFunc(findings, func(f policy.Finding) bool { return f.Blocks && strings.Contains(f.Message, "for nothing") }) != blocked {
			t.Errorf("%s: got %v", plans, findings)
		}
	}
	if _, err := policy.Parse("p.yaml", []byte("plans: {p: {limits: {r: {rate: 1/s, adjustable: {max: 5, by: tenant}}}}}")); !strings.Contains(fmt.Sprint(err), "only on quotas") {
		t.Errorf("a budget on a rate: got %v", err)
	}
}
