package e2e

import (
	"crypto/sha256"
	"fmt"
	"html"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

const spendPolicy = `
keep: [model]
meters:
  cost: {currency: EUR, sum: [{meter: tokens, match: {model: large}, price: 1}, {meter: tokens, match: {model: {not: large}}, price: 0.10}]}
plans:
  free:
    limits:
      burst: {rate: 100/second}
  team:
    currency: EUR
    fee: 1000
    negotiable: {discount: 25%}
    limits:
      each: {quota: 1/lifetime, per: [user], match: {user: {present: true}, tenant: {not: rival}}}
      spend: {quota: 100.00/month, meter: cost, overage: {max: 9000.00}, adjustable: {max: 20000.00}}
      secret: {quota: 1/lifetime, mode: shadow}
default_plan: free
tenants: {acme: {plan: team, timezone: Asia/Kolkata}}
`

func TestATenantsPagesHaveAllThatIsKnownOfIt(t *testing.T) {
	t.Parallel()
	env := []string{"QUOTALEDGER_TOKEN=operator", "QUOTALEDGER_CALLERS_0_MOVES_MONEY=true", "QUOTALEDGER_CALLERS_2_TENANT=acme"}
	for i, role := range []string{"operator", "viewer", "tenant"} {
		prefix := fmt.Sprintf("QUOTALEDGER_CALLERS_%d_", i)
		env = append(env, prefix+"NAME=the-"+role, prefix+"ROLE="+role, fmt.Sprintf("%sTOKEN_SHA256=%x", prefix, sha256.Sum256([]byte(role))))
	}
	s := &consoleSystem{system: newSystem(t, stores{env: env})}
	s.console = s.dev
	s.writePolicy(spendPolicy)
	s.dev.start()
	s.awaitProof()
	write := func(route, fields string) { s.post("/v1/"+route, `{"tenant": "acme", `+fields+`}`, http.StatusOK) }
	for user := range 15 {
		write("check", fmt.Sprintf(`"app": "chat", "attributes": {"user": "u%02d", "model": "small"}, "usage": {"tokens": 10}`, user))
	}
	write("check", `"app": "search", "attributes": {"model": "large"}, "usage": {"tokens": 40}`)
	s.post("/v1/check", `{"tenant": "Walk-in"}`, http.StatusOK)
	write("adjustments", `"id": "g1", "limit": "spend", "grant": "2500.00", "expires_at": "2100-01-01", "paid": "2000", "reason": "bought"`)
	write("overrides", `"id": "o1", "limit": "spend", "value": "12000.00", "expires_at": "2100-01-01", "reason": "launch"`)
	write("blocks", `"id": "b1", "match": {"app": "bot"}, "reason": "scraper"`)
	write("discounts", `"id": "d1", "discount": "10%", "reason": "loyal"`)

	// Each step waits for its posting, so that each adjustment has one cause.
	past := monthsAgo(2).Format(time.RFC3339)
	importRow := func(name string) {
		file := filepath.Join(s.dir, name+".csv")
		must(t, os.WriteFile(file, fmt.Appendf(nil, "id,time,tenant,meter,units\n%s,%s,acme,tokens,3000\n", name, past), 0o600))
		s.run("import", file, "--actor", "ada", "--reason", "the "+name+" batch").expect(0)
	}
	const postings = "SELECT uniqExact(event_id) FROM charges WHERE period_end < now()"
	importRow("first")
	s.awaitRows(postings, "(1)")
	importRow("late")
	s.awaitRows(postings, "(2)")
	write("voids", `"id": "v1", "ids": ["late"], "reason": "sent twice"`)
	s.awaitRows(postings, "(3)")
	write("adjustments", `"id": "c1", "amount": "-1234.5", "at": "`+past+`", "reason": "goodwill"`)
	s.awaitRows(postings, "(4)")
	s.run("void", "acme", "first", "--actor", "bob", "--reason", "no id").expect(0)
	s.awaitRows(postings, "(5)")

	s.expectPage("viewer", "tenants?q=walk", 200, "1 tenant", "Walk-in free (the default) active UTC 1 0")
	s.expectPage("viewer", "tenant?tenant=Walk-in", 200, "Plan free (the default)")
	s.expectPage("viewer", "tenant?tenant=walk-in", 404, "no such tenant")
	s.expectPage("operator", "period?tenant=acmee", 404, "no such tenant")

	s.expectPage("tenant", "tenant", 200, "Credit left for spend 2,500.00 EUR", "spend 100.00 EUR 55.00 EUR", "user=u10", "Next",
		"Spend by app", "search 40.00 EUR chat 15.00 EUR Total 55.00 EUR", "Until (Asia/Kolkata)", "override o1 spend 12,000.00 EUR a month 2100-01-01 00:00:00",
		"block b1 every call with app=bot", "Now at most 12,000.00 EUR a month", "only for calls with", "user: {present: true}")
	s.expectPage("tenant", "tenant?now_page=2", 200, "user=u14")
	s.expectPage("tenant", "tenant?by=model", 200, "large 40.00 EUR small 15.00 EUR")
	s.expectPage("tenant", "tenant?by=model&where=app%3Dchat&meter=tokens", 200, "small 150 Total 150")
	s.expectPage("tenant", "tenant?by=colour", 200, "This cannot be added up", "Credit left")
	s.expectPage("viewer", "tenant?tenant=acme", 200, "Until (UTC)", "2099-12-31 18:30:00 the-operator launch", "secret", "tenant: {not: rival}")
	own := s.crawl("tenant")
	for _, hidden := range []string{"secret", "rival", "launch", "the-operator", "UTC"} {
		if i := strings.Index(own, hidden); i >= 0 {
			t.Errorf("the tenant's pages hold %q: %s", hidden, own[max(0, i-200):i+len(hidden)])
		}
	}

	s.expectPage("operator", "changes?tenant=acme", 200, "import: late.csv", "rows of this tenant: 1", "ada the late batch", "credit: -1,234.50 EUR",
		"lasting grant: 2,500.00 EUR of spend, for 2,000.00 EUR", "override: spend to 12,000.00 EUR", "block: app=bot", "discount: a discount of 10%",
		"the-operator sent twice v1", "bob no id", "plan change, by release 1 : plan team")
	_, changes := s.fetch("viewer", http.MethodGet, "/console/changes", "")
	equal(t, "how often a void with an id is listed", strings.Count(changes, "sent twice"), 1)
	equal(t, "a viewer sees money", regexp.MustCompile(`goodwill|loyal|\b2,000`).FindString(changes), "")

	period := "period?tenant=acme&at=" + monthsAgo(2).Format(time.DateOnly)
	s.expectPage("operator", period, 200, "by ada: the late batch", "by the-operator: sent twice", "by the-operator: goodwill", "by bob: no id")
	_, page := s.fetch("operator", http.MethodGet, "/console/"+period, "")
	equal(t, "an adjustment has no cause", strings.Contains(page, "No change was found"), false)
	followed := map[string]bool{}
	for _, cause := range regexp.MustCompile(`<li><a href="/console/([^"]*)">[^<]*</a>, by [^:]*: ([^<]*)`).FindAllStringSubmatch(page, -1) {
		if !followed[cause[1]] {
			followed[cause[1]] = true
			s.expectPage("operator", html.UnescapeString(cause[1]), 200, cause[2])
		}
	}
	equal(t, "each of the four causes has a link", len(followed) >= 4, true)
	s.expectPage("operator", "periods", 200, "Total in EUR -1,234.50 EUR")

	for path, typed := range map[string][2]string{"periods?month=May": {"Month:", "May"}, "calls?q=x&until=soon": {"Before:", "soon"}} {
		status, page := s.fetch("operator", http.MethodGet, "/console/"+path, "")
		equal(t, path+" keeps its form and names the field", status == 400 && strings.Contains(page, typed[0]) && strings.Contains(page, `value="`+typed[1]+`"`), true)
	}
}
