package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const prepaidConsolePolicy = `
meters: {cost: {currency: USD, sum: [{meter: tokens, price: 0.01}]}}
plans:
  prepaid:
    currency: USD
    limits:
      spend: {quota: 0/month, meter: cost, excess: bill}
      budget: {quota: 500.00/month, meter: cost, per: [app], adjustable: {max: 2000.00, by: tenant}}
tenants:
  acme: {plan: prepaid}
`

func TestFormsSayWhatAControlDoesToAPrepaidTenant(t *testing.T) {
	t.Parallel()
	s := &consoleSystem{system: newSystem(t, stores{})}
	s.console = s.dev
	s.writePolicy(prepaidConsolePolicy)
	s.dev.start()
	s.awaitProof()

	// Of a grant of 200.00, an earlier month used 50.00 and this one 31.00. Another grant was voided.
	past := monthsAgo(2).Format(time.RFC3339)
	s.post("/v1/adjustments", `{"tenant": "acme", "id": "g1", "limit": "spend", "grant": "200.00", "at": "`+past+`", "expires_at": "never", "reason": "bought"}`, http.StatusOK)
	s.post("/v1/adjustments", `{"tenant": "acme", "id": "g2", "limit": "spend", "grant": "50.00", "expires_at": "never", "reason": "a slip"}`, http.StatusOK)
	s.post("/v1/voids", `{"tenant": "acme", "id": "v1", "ids": ["g2"], "reason": "a slip"}`, http.StatusOK)
	usage := filepath.Join(s.dir, "usage.csv")
	must(t, os.WriteFile(usage, []byte("id,time,tenant,meter,units\nr-1,"+past+",acme,tokens,5000\n"), 0o600))
	s.run("import", usage).expect(0)
	s.awaitAnswer(`"app": "web", "usage": {"tokens": 3100}`, "ok")
	s.awaitRows("SELECT sum(used) FROM statements WHERE limit_name = 'spend'", "(81000000000)")

	// A review leaves out what the ledger is slow to tell it, so it is asked for until it has the warning.
	review := func(action, warning string, typed ...string) (p screen) {
		t.Helper()
		eventually(t, "the review warns that "+warning, func() bool {
			p = s.open("", "act?tenant=acme&do="+action).press("review", append(typed, "reason", "why")...).expect(200)
			return strings.Contains(words(p.page), warning)
		})
		return p
	}
	s.open("", "act?tenant=acme&do=override").press("review", "limit", "spend", "value", "250", "reason", "why").expect(400, "the most is 200.00")
	review("override", "admit only 150.00 USD in this window", "limit", "spend", "value", "200").confirmTwice()
	s.open("", "tenant?tenant=acme").expect(200, "Now at most 200.00 USD a month, as far as its credit goes", "spend 0 31.00 USD 0 31.00 USD 0 0 0 open")
	review("override", "already 31.00 USD, so further calls are refused at once", "limit", "spend", "value", "31")
	review("reset", "has used 31.00 USD in this window, and gets 0.00 USD back", "limit", "spend")

	const stops = `already 31.00 USD by "app=web", so further calls`
	review("budget", stops, "value", "10")
	first := review("budget", stops, "subject", "App = web", "value", "10").expect(200, "Account app=web")
	first.confirmTwice()
	removal := s.open("", "tenant?tenant=acme").follow("Remove this budget").press("review", "reason", "why")
	enough := review("budget", "It replaces the budget", "subject", "web", "value", "31.01").confirmTwice()
	equal(t, "a budget above the usage stops calls", strings.Contains(enough.page, "refused at once"), false)
	for _, step := range []string{"review", "confirm"} {
		late := removal.press(step).expect(200, "Nothing was changed", "replaced already")
		equal(t, "a late removal is recorded, or can be confirmed", strings.Contains(late.page, "Recorded") || strings.Contains(late.page, `value="confirm"`), false)
	}
	first.press("confirm").expect(200, "to make it again, start a new form")

	s.run("budget", "acme", "--limit", "spend", "--value", "5", "--reason", "why").expect(2, "--limit", "lets the tenant set a budget")
	s.run("budget", "acme", "--limit", "budget", "--subject", "app=web", "--value", "20", "--id", "by-phone", "--reason", "why").expect(0, "20.00", "in_force")
	s.awaitAnswer(`"app": "web", "usage": {"tokens": 1}`, "quota")
	s.run("budget", "acme", "--end", "by-phone", "--api", s.dev.grpc).expect(0, "ended")
	s.awaitAnswer(`"app": "web", "usage": {"tokens": 1}`, "ok")
	s.run("budget", "acme", "--list").expect(0, "by-phone", "31.01")
	equal(t, "a budget is listed as an override", strings.Contains(s.run("override", "acme", "--list").expect(0).stdout, "by-phone"), false)
}
