package grants

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"quotaledger/internal/refusal"
	"quotaledger/policy"
)

const plans = `
meters:
  cost: {currency: USD, sum: [{meter: tokens, price: 0.01}]}
plans:
  team:
    currency: USD
    limits:
      spend: {quota: 5.00/month, meter: cost, overage: {}}
      calls: {quota: 100/day}
      apps: {quota: 100/day, per: [app]}
      hourly: {quota: 10/hour}
      trial: {quota: 10/day, mode: shadow}
  free:
    limits:
      calls: {quota: 100/day}
shared:
  everyone: {quota: 1000/day}
tenants:
  acme: {plan: team}
  hobby: {plan: free}
`

var march = policy.InstantOf(time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC))

func newHistory(t *testing.T) *policy.History {
	t.Helper()
	p, err := policy.Parse("policy.yaml", []byte(plans))
	h := policy.NewHistory(policy.PrivateKey{})
	if err == nil {
		err = h.AddRelease(policy.Release{Version: 1, Effective: march, Policy: p})
	}
	if err != nil {
		t.Fatal(err)
	}
	return h
}

func prepaid(change func(*Request)) *Request {
	r := &Request{Tenant: "acme", ID: "order-1", Limit: "spend", Amount: "110", Paid: "100", Expires: policy.Forever, Actor: "ada", Reason: "prepaid"}
	change(r)
	return r
}

func TestARequestIsRefusedWithItsField(t *testing.T) {
	h := newHistory(t)
	for want, change := range map[string]func(*Request){
		"expires: is 2026-03-01T00:00:00Z, and must be after":     func(r *Request) { r.Expires = march },
		"expires: is 2026-03-01T00:00:01Z, and must be after":     func(r *Request) { r.At, r.Expires = march.Add(time.Hour), march.Add(time.Second) },
		"grant: a lasting grant must be above 0":                  func(r *Request) { r.Amount = "-5" },
		"grant: is in EUR, and must be in USD":                    func(r *Request) { r.Amount = "5 eur" },
		"grant: 0.0000000001 is too large, or has more than":      func(r *Request) { r.Amount = "0.0000000001" },
		"grant: 99999999999 is too large":                         func(r *Request) { r.Amount = "99999999999" },
		"grant: an account may be granted 1000000000.00 USD":      func(r *Request) { r.Amount = "1000000000.01" },
		"grant: an account may be granted 1000000000000000 units": func(r *Request) { r.Limit, r.Amount = "calls", "1000000000000001" },
		`grant: "1.5" is not a whole number`:                      func(r *Request) { r.Limit, r.Amount = "calls", "1.5" },
		"paid: is in JPY":                                         func(r *Request) { r.Paid = "100 JPY" },
		"paid: is negative":                                       func(r *Request) { r.Paid = "-1" },
		"paid: 9.999 has more decimals than the 2 of USD":         func(r *Request) { r.Paid = "9.999" },
		"paid: 1000000000000000000 has more than the 18 digits":   func(r *Request) { r.Paid = "1000000000000000000" },
		`paid: the plan of tenant "hobby" has no currency`:        func(r *Request) { r.Tenant, r.Limit = "hobby", "calls" },
		`limit: quota "hourly" counts per hour`:                   func(r *Request) { r.Limit = "hourly" },
		`limit: quota "trial" is a shadow`:                        func(r *Request) { r.Limit = "trial" },
		`limit: quota "everyone" is shared`:                       func(r *Request) { r.Limit = "everyone" },
		`tenant: there is no tenant "acne"`:                       func(r *Request) { r.Tenant = "acne" },
		`limit: tenant "acme" has no quota "spent"`:               func(r *Request) { r.Limit = "spent" },
		`subject: quota "apps" counts per app`:                    func(r *Request) { r.Limit, r.Subject = "apps", "web" },
		"subject: quota \"spend\" has no `per` keys":              func(r *Request) { r.Subject = "app=web" },
		`id: "rollover" would read as`:                            func(r *Request) { r.ID = "rollover" },
		"reason: must be text":                                    func(r *Request) { r.Reason = " " },
	} {
		_, err := prepaid(change).grant(h, march)
		if _, ofField := errors.AsType[*policy.FieldError](err); !ofField || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAnOddGrantGetsAWarning(t *testing.T) {
	h, closing := newHistory(t), march.Add(48*time.Hour)
	if err := h.AddRecord(policy.TenantRecord{Tenant: "acme", Status: policy.Closed, At: closing}); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		change func(*Request)
		now    policy.Instant
		want   string
	}{
		{func(r *Request) { r.Paid = "110" }, march, "[]"},
		{func(r *Request) { r.Paid = "" }, march, "[]"},
		{func(r *Request) { r.Limit, r.Amount = "calls", "5" }, march, "[]"},
		{func(r *Request) { r.Paid = "110.01" }, march, "[the tenant pays 110.01 USD for only 110.00 USD of credit"},
		{func(r *Request) { r.At = closing }, march, `[tenant "acme" is closed`},
		{func(r *Request) { r.At = march }, closing, `[tenant "acme" is closed`},
	} {
		g, err := prepaid(c.change).grant(h, c.now)
		if got := fmt.Sprint(warningsOf(h, g)); err != nil || !strings.HasPrefix(got, c.want) {
			t.Errorf("got %s, %v; want %s", got, err, c.want)
		}
	}
}

func TestEarlierGrantsCountTowardsTheBounds(t *testing.T) {
	g := policy.Grant{Tenant: "acme", Limit: "calls", Units: 2}
	nearlyAll := policy.Grant{Limit: "calls", Units: policy.MaxUnits - 1}
	for want, earlier := range map[string][]policy.Grant{
		"<nil>":                          {{Limit: "calls", Subject: "app=web", Units: policy.MaxUnits}},
		"has room for 1 units":           {nearlyAll, {Limit: nearlyAll.Limit, Subject: nearlyAll.Subject, Units: 1, Voided: true}},
		"10000 lasting grants, which is": make([]policy.Grant, maxGrants),
	} {
		if got := fmt.Sprint(checkRoom(g, earlier)); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestARepeatIsTheSameContentHoweverItIsSpelled(t *testing.T) {
	g, err := prepaid(func(*Request) {}).grant(newHistory(t), march)
	if want := `a grant of 110.00 USD to "spend", paid with 100.00 USD, from 2026-03-01T00:00:00Z and never expiring`; err != nil || Describe(g) != want {
		t.Fatalf("got %s, %v", Describe(g), err)
	}
	for _, same := range []func(*Request){
		func(r *Request) { r.At, r.Actor = march, "bob" },
		func(r *Request) { r.Amount, r.Paid = "110.000 USD", "100.0 usd" },
	} {
		if done, err := prepaid(same).repeats(g); err != nil || !done.Repeat {
			t.Errorf("%+v: %v", prepaid(same), err)
		}
	}
	for _, other := range []func(*Request){
		func(r *Request) { r.At = march + 1 },
		func(r *Request) { r.Amount = "111" },
		func(r *Request) { r.Paid = "" },
		func(r *Request) { r.Expires-- },
		func(r *Request) { r.Limit = "calls" },
		func(r *Request) { r.Subject = "app=web" },
	} {
		if _, err := prepaid(other).repeats(g); !errors.Is(err, refusal.ErrIDTaken) {
			t.Errorf("%+v: %v", prepaid(other), err)
		}
	}
}
