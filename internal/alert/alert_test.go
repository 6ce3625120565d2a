package alert_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"quotaledger/internal/alert"
	"quotaledger/internal/balances"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

var opened = policy.InstantOf(time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC))

// story is one account, which takes a step every hour.
type story struct {
	t       *testing.T
	history *policy.History
	now     policy.Instant
	used    map[policy.Window][]ledger.Usage
	topUps  map[policy.Window][]alert.TopUp
	raised  map[ledger.AccountWindow][]alert.Raised
	ids     []string
}

var account = ledger.Account{Tenant: "acme", Limit: "calls"}

func newStory(t *testing.T, limit string) *story {
	parsed, err := policy.Parse("policy.yaml", fmt.Appendf(nil, `
plans:
  pro: {limits: {calls: {%s}}}
  big: {limits: {calls: {quota: 300/month, alerts: [80], alerts_below: [10]}}}
tenants: {acme: {plan: pro}}`, limit))
	s := &story{
		t: t, history: policy.NewHistory(policy.PrivateKey{}), now: opened,
		used: map[policy.Window][]ledger.Usage{}, topUps: map[policy.Window][]alert.TopUp{}, raised: map[ledger.AccountWindow][]alert.Raised{},
	}
	s.must(err)
	s.must(s.history.AddRelease(policy.Release{Version: 1, Effective: opened, Policy: parsed}))
	return s
}

func (s *story) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *story) take(step string) {
	var verb string
	var units, days int64
	_, _ = fmt.Sscan(step, &verb, &units, &days) // A step may leave out its numbers.
	s.now = s.now.Add(time.Hour)
	quota, _ := s.history.Account(account.Tenant, account.Limit, "", s.now)
	switch w := quota.Window; verb {
	case "use":
		s.used[w] = append(s.used[w], ledger.Usage{Terms: quota.Terms, Used: units})
	case "topup":
		before := ledger.NewStatement(ledger.AccountWindow{}, s.used[w], 0).Used
		s.topUps[w] = append(s.topUps[w], alert.TopUp{At: s.now, Units: units, UsedBefore: before})
		s.used[w] = append(s.used[w], ledger.Usage{Terms: quota.Terms, Granted: units})
	case "grant":
		g := policy.Grant{Tenant: account.Tenant, ID: s.now.String(), Limit: account.Limit, Meter: policy.Requests, Units: units, At: s.now, Expires: policy.Forever}
		if days > 0 {
			g.Expires = opened.Add(time.Duration(days) * 24 * time.Hour)
		}
		s.must(s.history.AddGrant(g))
	case "override", "reset":
		c, err := s.history.CheckControl(policy.Control{
			Kind: policy.ControlKind(verb), Tenant: account.Tenant, ID: s.now.String(), Limit: account.Limit, Units: units, At: s.now,
		})
		s.must(err)
		s.must(s.history.AddControl(c))
	case "upgrade":
		s.must(s.history.AddRecord(policy.TenantRecord{Tenant: account.Tenant, Plan: "big", At: s.now}))
	case "days":
		s.now = s.now.Add(time.Duration(units) * 24 * time.Hour)
	default:
		s.t.Fatalf("no such step: %s", step)
	}
}

// look does what a biller does, and names the alerts that it raises.
func (s *story) look() string {
	quota, _ := s.history.Quota(account.Tenant, account.Limit, s.now)
	w := ledger.AccountWindow{Account: account, Window: quota.Window}
	facts := alert.Facts{History: s.history, AccountWindow: w, Windows: balances.Draw(s.history, account, s.used, nil, s.now).Windows, TopUps: s.topUps[w.Window], Now: s.now}
	var names []string
	for _, data := range alert.Unraised(facts.Earned(), s.raised) {
		raised := alert.Raised{ID: data.EventID(), At: s.now}
		switch a := data.(type) {
		case *event.Threshold:
			raised.Threshold, names = *a, append(names, fmt.Sprint(a.Percent, "%"))
		case *event.LowBalance:
			names = append(names, "<"+a.Below.String())
		}
		if slices.Contains(s.ids, raised.ID) {
			s.t.Errorf("the id of %+v was used before", data)
		}
		s.raised[w], s.ids = append(s.raised[w], raised), append(s.ids, raised.ID)
	}
	return strings.Join(names, " ")
}

// Each step is followed by the alerts that it earns.
func TestAlertsFollowTheFacts(t *testing.T) {
	for name, c := range map[string]struct{ limit, steps string }{
		"once without a top-up":   {"quota: 100/month, alerts: [80, 100], alerts_below: [10, 50]", "use 50; use 1: <50; use 29: 80%; use 30: 100% <10; use 5"},
		"again after each top-up": {"quota: 100/month, alerts: [80]", "use 80: 80%; topup 100; use 79; use 1: 80%; topup 100; topup 100; use 159; use 1: 80%"},
		"again after each grant": {
			"quota: 0/lifetime, alerts: [100], alerts_below: [10]",
			"grant 100; use 90; use 1: <10; use 9: 100%; grant 100; use 100: 100% <10; grant 10; use 10: 100% <10",
		},
		"prepaid credit, topped up in either way": {
			"quota: 0/month, alerts: [80, 100]",
			"grant 50; use 50: 80% 100%; grant 50; use 50: 80% 100%; topup 50; use 50: 80% 100%; days 32; grant 50; use 50: 80% 100%",
		},
		"a lifetime of top-ups":                 {"quota: 0/lifetime, alerts: [100]", "topup 50; use 50: 100%; topup 50; use 49; use 1: 100%; topup 50; use 50: 100%"},
		"a pack that is small beside the past":  {"quota: 0/lifetime, alerts: [80]", "grant 1000; use 1000: 80%; grant 100; use 79; use 1: 80%"},
		"a grant that is too small":             {"quota: 0/lifetime, alerts_below: [10]", "grant 5; use 5; grant 20; use 11: <10; use 9; grant 9; use 1; grant 2; use 1: <10"},
		"a top-up that is too small":            {"quota: 20/month, alerts_below: [10]", "use 11: <10; use 9; topup 9; use 1; topup 2; use 1: <10"},
		"a top-up taken back":                   {"quota: 20/month, alerts_below: [10]", "topup 50; use 15; topup -50: <10"},
		"overage is not what remains":           {"quota: 20/month, overage: {max: 500}, alerts: [100], alerts_below: [10]", "use 70: 100% <10; grant 100; use 90; use 10: 100% <10"},
		"credit is allowance":                   {"quota: 100/month, alerts: [50], alerts_below: [10]", "grant 100; use 99; use 1: 50%; use 91: <10"},
		"an expiry":                             {"quota: 0/lifetime, alerts_below: [10]", "grant 100 3; grant 5; use 20; days 1; days 3: <10; use 5"},
		"an expiry as a window begins":          {"quota: 0/month, alerts_below: [10]", "grant 100 31; use 20; days 29; days 3: <10; days 31"},
		"a new window":                          {"quota: 20/month, alerts_below: [10]", "use 15: <10; days 32; use 10; use 1: <10"},
		"a new window that is still under":      {"quota: 0/month, alerts_below: [10]", "grant 20; use 15: <10; days 32; use 1"},
		"rollover":                              {"quota: 20/month, rollover: {max: 15, windows: 1}, alerts_below: [10]", "use 1; days 32; use 25; use 1: <10"},
		"a lower override":                      {"quota: 100/month, alerts: [80], alerts_below: [5]", "override 50; use 39; use 1: 80%; use 6: <5; override 100; use 33; use 1: 80%"},
		"a higher override":                     {"quota: 100/month, adjustable: {max: 500}, alerts: [80]", "use 80: 80%; override 200; use 79; use 1: 80%"},
		"an override within the overage":        {"quota: 5/month, overage: {max: 500}, alerts: [80]", "override 50; use 39; use 1: 80%"},
		"an override that lowers with no usage": {"quota: 100/month, alerts: [80]", "use 50; override 55; override 100; override 60; use 1: 80%"},
		"a reset":                               {"quota: 100/month, alerts: [100]", "use 100: 100%; reset 100; use 99; use 1: 100%"},
		"a reset of a quota that lends":         {"quota: 100/month, borrow: {max: 5}, alerts: [100]", "use 100: 100%; reset 100; use 99; use 1: 100%"},
		"an upgrade":                            {"quota: 100/month, alerts: [80], alerts_below: [10]", "use 95: 80% <10; upgrade; use 150; use 50: <10"},
	} {
		t.Run(name, func(t *testing.T) {
			watched, unwatched := newStory(t, c.limit), newStory(t, c.limit)
			for step := range strings.SplitSeq(c.steps, "; ") {
				step, want, _ := strings.Cut(step, ": ")
				if watched.take(step); strings.HasPrefix(step, "days") {
					unwatched.look()
				}
				unwatched.take(step)
				if got := watched.look(); got != want {
					t.Errorf("after %q at %s: got %q, want %q", step, watched.now, got, want)
				}
			}
			unwatched.look()
			if slices.Sort(watched.ids); !slices.Equal(watched.ids, slices.Sorted(slices.Values(unwatched.ids))) {
				t.Errorf("a biller that looks once raises %v, and one that looks often %v", unwatched.ids, watched.ids)
			}
		})
	}
}

func TestAnAlertOfTheFirstReleaseIsNotRepeated(t *testing.T) {
	s := newStory(t, "quota: 100/month, alerts: [80]")
	for _, step := range []string{"use 90", "topup 100", "use 80"} {
		s.take(step)
	}
	quota, _ := s.history.Quota(account.Tenant, account.Limit, s.now)
	w := ledger.AccountWindow{Account: account, Window: quota.Window}
	old := event.Threshold{Window: event.WindowOf(w), Percent: 80, Allowance: 200, Used: 170}
	s.raised[w], s.ids = []alert.Raised{{ID: old.EventID(), At: s.now, Threshold: old}}, []string{old.EventID()}
	if got := s.look(); got != "" {
		t.Errorf("raised %s again", got)
	}
	s.take("topup 100")
	s.take("use 70")
	if got := s.look(); got != "80%" {
		t.Errorf("after the next top-up, raised %s", cmp.Or(got, "nothing"))
	}
}
