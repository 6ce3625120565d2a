package e2e

import (
	"crypto/sha256"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
)

func TestACallsPageSaysWhatTheLedgerKnowsOfIt(t *testing.T) {
	t.Parallel()
	env := []string{"QUOTALEDGER_TOKEN=operator", "QUOTALEDGER_CALLERS_1_TENANT=initech"}
	for i, role := range []string{"operator", "tenant"} {
		prefix := fmt.Sprintf("QUOTALEDGER_CALLERS_%d_", i)
		env = append(env, prefix+"NAME=the-"+role, prefix+"ROLE="+role, fmt.Sprintf("%sTOKEN_SHA256=%x", prefix, sha256.Sum256([]byte(role))))
	}
	s := &consoleSystem{system: newSystem(t, stores{env: env})}
	s.console = s.dev
	s.dev.start()
	s.awaitProof()

	const trace = "4bf92f3577b34da6a3ce929d0e0e4736"
	decisionID := regexp.MustCompile(`"decision_id": ?"([^"]+)"`)
	lastOf := func(calls int, tenant, attributes, more string) (id string) {
		for range calls {
			_, answer := s.fetch("operator", http.MethodPost, "/v1/check", fmt.Sprintf(`{"tenant": %q, "attributes": {%s}%s}`, tenant, attributes, more))
			id = decisionID.FindStringSubmatch(answer)[1]
		}
		return id
	}
	for i := range 20 {
		lastOf(1, fmt.Sprint("other", i), `"case": "pool", "round": "1"`, "")
	}
	byPool := lastOf(1, "initech", `"case": "pool", "round": "1"`, "")
	byApp := lastOf(6, "initech", `"case": "apps"`, `, "app": "web"`)
	inShadow := lastOf(2, "initech", `"case": "shadow"`, `, "trace_id": "`+trace+`"`)
	byRate := lastOf(60, "initech", `"case": "bucket"`, "")
	s.run("adjust", "initech", "--id", "more", "--limit", "app", "--subject", "app=web", "--grant", "50", "--reason", "a top-up").expect(0)
	s.awaitRows("SELECT count(), (SELECT sum(granted) FROM statements) FROM decisions", "(89,50)")

	// After the top-up, the numbers are still those that refused the call.
	const numbers = "the call asked for 1 requests, with 0 left; the enforcer saw 5 of 5 used"
	s.expectPage("tenant", "call?id="+byApp, 200, numbers, `subject "app=web"`, "5 used of an allowance of 55")
	s.run("explain", strings.ToUpper(strings.ReplaceAll(byApp, "-", " – "))).expect(0, numbers)
	equal(t, "the view", s.rows("SELECT limit_kind, subject, asked, remaining, used, cap FROM denials WHERE denied_by = 'app'")[0], "('quota','app=web',1,0,5,5)")
	s.expectPage("operator", "call?id="+byRate, 200, "a rate of 4 requests in 24h", "4 of 4 used")
	s.expectPage("operator", "call?id="+byPool, 200, "20 of 20 used", "pool allowed 20 requests in all")
	s.expectPage("operator", "call?id="+inShadow, 200, "would have been denied by trial")
	for id, want := range map[string]string{byPool: "shared with other tenants", inShadow: "enforced", byApp: numbers} {
		for _, path := range []string{"/console/call?id=" + id, "/v1/decisions/" + id + "?tenant=initech"} {
			status, text := s.fetch("tenant", http.MethodGet, path, "")
			if text = strings.ReplaceAll(text, id, ""); status != http.StatusOK || !strings.Contains(text, want) || strings.Contains(text, "trial") || strings.Contains(text, "of 20") {
				t.Errorf("%s: want %q and nothing of a shadow or a shared limit, got %d and:\n%s", path, want, status, text)
			}
		}
	}
	for _, page := range []string{"calls", "tenant", "statement?limit=enforced"} {
		s.expectPage("tenant", page, 200, "initech")
	}
	s.expectPage("tenant", "calls?tenant=other1", 403, "only about the tenant")

	const elsewhere = "calls?outcome=degraded&since=2001-01-01&until=2001-01-02&q="
	s.expectPage("operator", elsewhere+url.QueryEscape(" "+strings.ToUpper(strings.ReplaceAll(byApp, "-", ""))), 200, numbers)
	for _, pasted := range []string{trace, "4BF92F35-77B3-4DA6-A3CE-929D0E0E4736", "00-" + trace + "-00f067aa0ba902b7-01"} {
		s.expectPage("tenant", elsewhere+pasted, 200, "These have that trace id", inShadow)
	}
	s.expectPage("operator", "calls?q="+trace, 200, "These have that trace id", inShadow)
	s.expectPage("operator", elsewhere+"initech", 200, "No call matches from 2001-01-01 00:00:00 to 2001-01-02 00:00:00", "Search up to now")

	for path, link := range map[string]string{"calls?q=other1": ">Show them all", "calls?q=bucket": ` rel="next"`} {
		_, page := s.fetch("operator", http.MethodGet, "/console/"+path, "")
		address := regexp.MustCompile(`href="([^"]*)"` + link).FindStringSubmatch(page)
		if address == nil {
			t.Fatalf("%s has no link with %s:\n%s", path, link, words(page))
		}
		if _, page = s.fetch("operator", http.MethodGet, html.UnescapeString(address[1]), ""); !strings.Contains(page, `name="until" size="17" value=""`) || !strings.Contains(page, "latest first") {
			t.Errorf("%s leaves an end in the form, or lists no calls:\n%s", address[1], page)
		}
	}
	status, page := s.fetch("operator", http.MethodGet, "/console/calls?q=web&since=2026-01-01&until=soon", "")
	for _, kept := range []string{"Before: ", `value="web"`, `value="2026-01-01"`, `value="soon"`} {
		if status != http.StatusBadRequest || !strings.Contains(page, kept) {
			t.Errorf("after a bad time, want 400 and %s, got %d and:\n%s", kept, status, page)
		}
	}

	const unknown = "3k7qv2m4xw6zt5ab-42"
	s.expectPage("operator", "call?id="+unknown, 404, "The ledger is complete up to")
	must(t, s.ledger.Exec(t.Context(), `INSERT INTO watermarks (region, time) SELECT 'stuck', toDateTime64('2026-01-02 03:04:05', 6, 'UTC')`))
	const notice = "behind. It is complete up to 2026-01-02 03:04:05 UTC"
	for _, page := range []string{"", "tenants", "tenant?tenant=initech", "call?id=" + byApp, "outages", "releases", "periods", "regions", "changes"} {
		s.expectPage("operator", page, 200, notice, "furthest behind is stuck")
	}
	s.expectPage("tenant", "call?id="+unknown, 404, notice, "may have yet to arrive. Try again")
	s.expectPage("tenant", "calls?q="+unknown, 200, notice, "may have yet to arrive. Try again")
}
