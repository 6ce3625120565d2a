package tenants_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"quotaledger/internal/tenants"
	"quotaledger/policy"
)

func TestAFileIsWarnedOf(t *testing.T) {
	customers, err := os.ReadFile("testdata/customers.csv")
	if err != nil {
		t.Fatal(err)
	}
	for file, want := range map[string][]string{
		string(customers):                                                      {`ignored the columns ["Start date"]`, `"ACME" is a new tenant beside "acme"`},
		"tenant,plan\nNew,pro\nnew,pro\n":                                      {`"New" is a new tenant beside "new"`, `"new" is a new tenant beside "New"`},
		"tenant,plan,at\nacme,free,2026-02-03T10:20:30.123456Z\n":              {"t.csv:2: the row repeats the time of an old record"},
		"tenant,plan,at\nacme,free,2026-02-03 10:20\n":                         {"t.csv:2: the row repeats the time of an old record"},
		"tenant,plan,status,at\nacme,pro,active,2026-02-03T10:20:30.123456Z\n": nil,
		"tenant,plan\n007,pro\n7,pro\n70,pro\n":                                {`"007" is a new tenant beside "7"`, `"7" is a new tenant beside "007"`},
		`{"tenant": "acme", "plan": "free", "starts": "2026-04-01"}`:           {`ignored the columns ["starts"]`},
		"tenant,plan,at\nacme,free,2026-04-01\n":                               nil,
		"tenant,billing_day,at\nacme,15,2026-04-01\n":                          {`of "acme" starts at 2026-06-01T00:00:00Z`},
	} {
		before := newChanges(t)
		set(t, before, policy.TenantRecord{Tenant: "acme", Plan: "pro"}, "2026-02-03T10:20:30.123456Z")
		c := tenants.Changes{History: before.History, Now: now}
		if err := c.AddFile(strings.NewReader(file), "t.csv"); err != nil || !slices.EqualFunc(c.Warnings, want, strings.Contains) {
			t.Errorf("%q gave %q, %v", file, c.Warnings, err)
		}
	}
}

func TestWarningsOfOneKindAreBounded(t *testing.T) {
	file := "tenant,plan\n"
	for i := range 100 {
		file += fmt.Sprintf("a%d,pro\nA%[1]d,pro\n", i)
	}
	c := newChanges(t)
	if err := c.AddFile(strings.NewReader(file), "t.csv"); err != nil || len(c.Warnings) != 21 || !strings.HasPrefix(c.Warnings[20], "more are left out") {
		t.Errorf("got %q, %v", c.Warnings, err)
	}
}

func TestAQuotaThatKeepsItsOldRuleIsWarnedOf(t *testing.T) {
	p, err := policy.Parse("policy.yaml", []byte(`
plans:
  metered: {limits: {q: {quota: 5/month, overage: {}}}}
  monthly: {limits: {q: {quota: 0/month}}}
  yearly: {limits: {q: {quota: 7/year}}}
  lifetime: {limits: {q: {quota: 0/lifetime}}}
`))
	if err != nil {
		t.Fatal(err)
	}
	for plans, want := range map[[2]string][]string{
		{"metered", "lifetime"}: {`quota "q" of "acme" keeps its old rule, 5/month with overage, until 2026-04-01T00:00:00Z`},
		{"yearly", "monthly"}:   {"7/year, until 2026-04-01T00:00:00Z"},
		{"metered", "monthly"}:  nil,
		{"lifetime", "metered"}: nil,
	} {
		c := &tenants.Changes{History: policy.NewHistory(policy.PrivateKey{}), Now: now}
		if err := c.History.AddRelease(policy.Release{Version: 1, Effective: 1, Policy: p}); err != nil {
			t.Fatal(err)
		}
		set(t, c, policy.TenantRecord{Tenant: "acme", Plan: plans[0]}, "2026-02-01")
		_, err := c.Try(policy.TenantRecord{Tenant: "acme", Plan: plans[1]}, "2026-03-10", tenants.Discount{})
		if err != nil || !slices.EqualFunc(c.Warnings, want, strings.Contains) {
			t.Errorf("%v gave %q, %v", plans, c.Warnings, err)
		}
	}
}

func TestAnOverrideThatAPlanClipsIsWarnedOf(t *testing.T) {
	p, err := policy.Parse("policy.yaml", []byte(`
plans:
  basic: {limits: {q: {quota: 100/month, adjustable: {max: 500}}}}
  pro: {limits: {q: {quota: 200/month, adjustable: {max: 350}}}}
  large: {limits: {q: {quota: 900/month}}}
`))
	if err != nil {
		t.Fatal(err)
	}
	for plan, want := range map[string][]string{"pro": {`the override "o" of "acme" counts only as 350`}, "large": nil} {
		c := &tenants.Changes{History: policy.NewHistory(policy.PrivateKey{}), Now: now}
		if err := c.History.AddRelease(policy.Release{Version: 1, Effective: 1, Policy: p}); err != nil {
			t.Fatal(err)
		}
		set(t, c, policy.TenantRecord{Tenant: "acme", Plan: "basic"}, "2026-02-01")
		override, err := c.History.CheckControl(policy.Control{Kind: policy.Override, Tenant: "acme", ID: "o", Limit: "q", Units: 500, At: now - 1})
		if err != nil || c.History.AddControl(override) != nil {
			t.Fatal(override, err)
		}
		_, err = c.Try(policy.TenantRecord{Tenant: "acme", Plan: plan}, "", tenants.Discount{})
		if err != nil || !slices.EqualFunc(c.Warnings, want, strings.Contains) {
			t.Errorf("%s gave %q, %v", plan, c.Warnings, err)
		}
	}
}
