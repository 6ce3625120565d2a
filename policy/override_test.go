package policy_test

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"testing"

	"quotaledger/policy"
)

const controlledPlans = `
meters: {cost: {currency: USD, sum: [{meter: tokens, price: 0.01}]}}
shared: {pool: {rate: 1000/second}}
plans:
  pro:
    currency: USD
    limits:
      budget: {quota: 100/month, per: [app], adjustable: {max: 500}}
      priced: {quota: 100/month, overage: {max: 50, price: 1}, adjustable: {max: 500}}
      lends: {quota: 100/month, borrow: {max: 20}, adjustable: {max: 500}}
      open: {quota: 100/month, overage: {price: 1}}
      prepaid: {quota: 0/lifetime}
      spend: {quota: 5.00/month, meter: cost, adjustable: {max: 20.00}}
      speed: {rate: 10/second, burst: 30, adjustable: {max: 50}}
      slots: {concurrency: 4}
      trial: {rate: 1/second, mode: shadow}
      free: {unlimited: true}
  tight: {extends: pro, limits: {budget: {adjustable: {max: 150}}, speed: {adjustable: null}}}
  other: {extends: pro, limits: {speed: {rate: 10/minute}, budget: null}}
tenants: {acme: {plan: pro}}`

// control checks and adds one of acme's, and returns it.
func control(t *testing.T, h *policy.History, c policy.Control) policy.Control {
	t.Helper()
	c.Tenant, c.ID = "acme", fmt.Sprint(len(h.Controls("acme")))
	c, err := h.CheckControl(c)
	succeed(t, err, h.AddControl(c))
	return c
}

// numbersOf spells what one of acme's limits admits to an app on a day of March.
func numbersOf(t *testing.T, h *policy.History, limit, app string, day int) string {
	t.Helper()
	for _, a := range matchOf(t, h, policy.Request{Tenant: "acme", App: app}, march(t, day)).Limits {
		switch {
		case a.Limit.Name != limit:
		case a.Limit.Kind != policy.Quota:
			return fmt.Sprint(a.Limit.Units, " burst ", a.Limit.Burst)
		default:
			return fmt.Sprint(a.Terms.Quota, "+", a.Terms.OverageMax, " cap ", a.Ceiling.Over(a.Terms.Cap(0, 0)))
		}
	}
	return "none"
}

func march(t *testing.T, day int) policy.Instant {
	t.Helper()
	return instant(t, "2026-03-01") + policy.Instant(day-1)*86400e6
}

func TestWhatAControlGivesAnAccount(t *testing.T) {
	for _, c := range []struct {
		kind  policy.ControlKind
		limit string
		units int64
		want  string
	}{
		{policy.Override, "budget", 0, "100+0 cap 0"},
		{policy.Override, "budget", 500, "500+0 cap 500"},
		{policy.Override, "priced", 120, "100+50 cap 120"},
		{policy.Override, "priced", 200, "100+100 cap 200"},
		{policy.Override, "lends", 200, "100+80 cap 200"},
		{policy.Override, "open", 9000, fmt.Sprint("100+", policy.Unbounded, " cap 9000")},
		{policy.Override, "speed", 50, "50 burst 150"},
		{policy.Override, "speed", 1, "1 burst 3"},
		{policy.Override, "speed", 0, "0 burst 0"},
		{policy.Override, "slots", 2, "2 burst 0"},
		{policy.Reset, "priced", 130, "100+180 cap 280"},
	} {
		h := historyOf(t, controlledPlans)
		basis, before := h.Basis("acme", march(t, 20)), numbersOf(t, h, c.limit, "web", 9)
		control(t, h, policy.Control{Kind: c.kind, Limit: c.limit, Units: c.units, At: march(t, 10), Expires: march(t, 32)})
		if got := numbersOf(t, h, c.limit, "web", 10); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
		if numbersOf(t, h, c.limit, "web", 9) != before || numbersOf(t, h, c.limit, "web", 32) != before || h.Basis("acme", march(t, 20)) != basis {
			t.Errorf("%+v changes another time, or the tenant's basis", c)
		}
	}
}

func TestWhichOverrideCounts(t *testing.T) {
	h := historyOf(t, controlledPlans)
	set := func(day int, limit, subject string, units int64) policy.Control {
		return control(t, h, policy.Control{Kind: policy.Override, Limit: limit, Subject: subject, Units: units, At: march(t, day)})
	}
	set(2, "budget", "app=web", 30)
	if ios, _ := h.Account("acme", "budget", "app=ios", march(t, 2)); ios.Terms.Since > ios.Window.Start {
		t.Errorf("one account's override began new terms for another: %+v", ios.Terms)
	}
	set(3, "budget", "", 70)
	ended := set(4, "budget", "app=web", 400)
	set(4, "speed", "", 50)
	ended.Ended = march(t, 8)
	succeed(t, h.AddControl(ended),
		h.AddRecord(policy.TenantRecord{Tenant: "acme", Plan: "tight", At: march(t, 6)}),
		h.AddRecord(policy.TenantRecord{Tenant: "acme", Plan: "other", At: march(t, 10)}))
	for _, c := range []struct {
		day              int
		limit, app, want string
	}{
		{2, "budget", "ios", "100+0 cap 100"},
		{3, "budget", "web", "100+0 cap 30"},
		{3, "budget", "ios", "100+0 cap 70"},
		{4, "budget", "web", "400+0 cap 400"},
		{6, "budget", "web", "150+0 cap 150"},
		{8, "budget", "web", "100+0 cap 70"},
		{10, "budget", "web", "none"},
		{5, "speed", "", "50 burst 150"},
		{6, "speed", "", "10 burst 30"},
		{10, "speed", "", "10 burst 30"},
	} {
		for _, h := range []*policy.History{h, h.Clone()} {
			if got := numbersOf(t, h, c.limit, c.app, c.day); got != c.want {
				t.Errorf("%+v: got %s", c, got)
			}
		}
	}
}

func TestAResetGivesNoCreditBack(t *testing.T) {
	h := historyOf(t, controlledPlans)
	succeed(t, h.AddGrant(policy.Grant{Tenant: "acme", ID: "g", Limit: "prepaid", Meter: policy.Requests, Units: 80, At: march(t, 1), Expires: policy.Forever}))
	if reset := control(t, h, policy.Control{Kind: policy.Reset, Limit: "prepaid", Units: 80, At: march(t, 2)}); reset.Units != 0 {
		t.Errorf("the reset gives %d units", reset.Units)
	}
	// A ceiling within the credit needs no `adjustable`, and adds nothing to the terms.
	control(t, h, policy.Control{Kind: policy.Override, Limit: "prepaid", Units: 50, At: march(t, 3)})
	if a, _ := h.Account("acme", "prepaid", "", march(t, 3)); a.Terms.Cap(0, 0) != 0 || a.Ceiling.Over(80) != 50 {
		t.Errorf("got %+v under %+v", a.Ceiling, a.Terms)
	}
}

func TestOnlyGrantsThatCanCoverTheWindowMakeRoomForAnOverride(t *testing.T) {
	h := historyOf(t, controlledPlans)
	grant := func(id, meter string, at, expires policy.Instant, voided bool) {
		succeed(t, h.AddGrant(policy.Grant{Tenant: "acme", ID: id, Limit: "budget", Subject: "app=web", Meter: meter, Units: 1000, At: at, Expires: expires, Voided: voided}))
	}
	grant("live", policy.Requests, march(t, 1), policy.Forever, false)
	grant("mistake", policy.Requests, march(t, 1), policy.Forever, false)
	grant("of February", policy.Requests, march(t, 1)-1, march(t, 1), false)
	grant("of tokens", "tokens", march(t, 1), policy.Forever, false)
	override := control(t, h, policy.Control{Kind: policy.Override, Limit: "budget", Subject: "app=web", Units: 2100, At: march(t, 2)})
	grant("mistake", policy.Requests, march(t, 1), policy.Forever, true)
	if units, why := h.OverrideCounts(override, march(t, 3)); units != 1500 || why == "" {
		t.Errorf("after the void it counts as %d, %q", units, why)
	}
	if _, err := h.CheckControl(override); err == nil || !strings.Contains(err.Error(), "as far as 1100") {
		t.Errorf("after the void: got %v", err)
	}
}

func TestAControlThatThePolicyDoesNotAllowIsRefused(t *testing.T) {
	h := historyOf(t, controlledPlans)
	for want, c := range map[string]policy.Control{
		`value: is 501, and the policy lets limit "budget" go as far as 500`:    {Limit: "budget", Units: 501},
		`value: is 20.01, and the policy lets limit "spend" go as far as 20.00`: {Limit: "spend", Units: 20_010_000_000},
		"value: is 5, and limit \"slots\" has no `adjustable`":                  {Limit: "slots", Units: 5},
		"value: is -1":                       {Limit: "slots", Units: -1},
		`limit: "pool" is a shared limit`:    {Limit: "pool"},
		`limit: "trial" is a shadow`:         {Limit: "trial"},
		`limit: "free" is unlimited`:         {Limit: "free"},
		`did you mean "budget"`:              {Limit: "budgt"},
		"subject: must be empty":             {Limit: "slots", Subject: "app=web"},
		"subject: must give app":             {Limit: "budget", Subject: "app=web,user=u"},
		"subject: must give app and nothing": {Limit: "budget", Kind: policy.Reset},
		`tenant: "nobody" has no plan`:       {Limit: "slots", Tenant: "nobody"},
		"expires_at: is 2026-03-01":          {Limit: "slots", Expires: march(t, 1)},
	} {
		c.Kind, c.Tenant, c.ID, c.At = cmp.Or(c.Kind, policy.Override), cmp.Or(c.Tenant, "acme"), "c", march(t, 2)
		_, err := h.CheckControl(c)
		if refusal, is := errors.AsType[*policy.FieldError](err); !is || !strings.Contains(refusal.Field+": "+refusal.Problem, want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAdjustableInAPolicy(t *testing.T) {
	for text, want := range map[string]string{
		"shared: {a: {rate: 1/s, adjustable: {max: 5}}}":                 "a shared limit has no `adjustable`",
		"plans: {p: {limits: {a: {rate: 1/s, adjustable: {}}}}}":         "needs a `max`",
		"plans: {p: {limits: {a: {rate: 1/s, adjustable: 5}}}}":          "{max: 5000}",
		"plans: {p: {limits: {a: {rate: 1/s, adjustable: {max: 1.5}}}}}": "a whole number",
	} {
		if _, err := policy.Parse("p.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
	limit := func(most string) *policy.Policy {
		return parse(t, "plans: {p: {limits: {a: {quota: 5/day, overage: {max: 5}, adjustable: {max: "+most+"}}}}}")
	}
	if idle, useful := limit("10").Lint(), limit("11").Lint(); len(idle) != 1 || !strings.Contains(idle[0].Message, "raises nothing") || len(useful) != 0 {
		t.Errorf("got the findings %v and %v", idle, useful)
	}
	if got := fmt.Sprint(policy.Diff(limit("10"), limit("11"))); !strings.Contains(got, "adjustable {max: 10} {max: 11}") {
		t.Errorf("got the changes %s", got)
	}
}

func TestOverridesCostACheckNoMemory(t *testing.T) {
	h, request, at := historyOf(t, controlledPlans), policy.Request{Tenant: "acme", App: "web"}, march(t, 5)
	var m policy.Match
	allocations := func() float64 { return testing.AllocsPerRun(20, func() { succeed(t, h.Match(&request, at, &m)) }) }
	without := allocations()
	control(t, h, policy.Control{Kind: policy.Override, Limit: "speed", Units: 20, At: at})
	c := control(t, h, policy.Control{Kind: policy.Override, Limit: "budget", Subject: "app=web", Units: 200, At: at})
	for i := range 5000 {
		c.ID, c.Subject = fmt.Sprint("many-", i), fmt.Sprint("app=", i)
		succeed(t, h.AddControl(c))
	}
	if with := allocations(); with > without {
		t.Errorf("a check allocates %v times with overrides, and %v without", with, without)
	}
}

func TestAnOverrideOfZeroAdmitsNothingAfterAReset(t *testing.T) {
	h := historyOf(t, controlledPlans)
	for i, step := range []struct {
		kind  policy.ControlKind
		units int64
		want  string
	}{
		{policy.Reset, 120, "100+170 cap 270"},
		{policy.Override, 0, "100+170 cap 0"},
		{policy.Reset, 130, "100+180 cap 0"},
		{policy.Override, 10, "100+180 cap 140"},
	} {
		control(t, h, policy.Control{Kind: step.kind, Limit: "priced", Units: step.units, At: march(t, 2+i)})
		if got := numbersOf(t, h, "priced", "", 2+i); got != step.want {
			t.Errorf("%+v: got %s", step, got)
		}
	}
}
