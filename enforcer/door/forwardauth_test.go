package door

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
)

func TestForwardAuthAnswersWithTheStatusOfTheReason(t *testing.T) {
	s := serve(t, plans, Options{})
	search := []string{"Quotaledger-Tenant", "acme", "X-Forwarded-Method", "GET", "X-Forwarded-Uri", "/search/books?q=1"}
	allowed := s.http("GET", "/v1/auth", "", search...)
	s.expect(allowed, 200)
	equal(t, "headers", allowed.Header(), http.Header{
		"RateLimit-Policy": {`"rps";q=200;w=1, "daily";q=3;w=86400`}, "RateLimit": {`"daily";r=1;t=3600`},
		"Quotaledger-Decision-Id": {s.journal.Stream() + "-2"}, "Cache-Control": {"no-store"},
	})

	denied := s.http("POST", "/v1/auth", "", search...)
	s.expect(denied, 429, `"type":"https://iana.org/assignments/http-problem-types#quota-exceeded"`, `"violated-policies":["daily"]`)
	equal(t, "type", denied.Header().Get("Content-Type"), "application/problem+json")
	equal(t, "wait", denied.Header().Get("Retry-After"), "3600")

	forNginx := s.http("GET", "/v1/auth?deny=403", "", search...)
	equal(t, "for nginx", []any{forNginx.Code, forNginx.Header().Get("Quotaledger-Status"), forNginx.Body.Len()}, []any{403, "429", 0})
	if problem := forNginx.Header().Get("Quotaledger-Problem"); !strings.Contains(problem, `"reason":"quota"`) {
		t.Errorf("the problem for nginx is %q", problem)
	}

	s.expect(s.http("GET", "/v1/auth", "", "Quotaledger-Tenant", "nobody"), 403, `"reason":"unknown_tenant"`)
	s.breakJournal()
	s.expect(s.http("GET", "/v1/auth", "", "Quotaledger-Tenant", "writer"), 503, "#temporary-reduced-capacity")
	s.expect(s.http("GET", "/metrics", ""), 200, `quotaledger_unrecorded_refusals_total{door="auth"} 1`)
}

func TestForwardAuthReadsAttributesAndRefusesDoubledHeaders(t *testing.T) {
	s := serve(t, plans, Options{})
	as := func(user string, more ...string) []string {
		return append([]string{"Quotaledger-Tenant", "writer", "Quotaledger-Attribute-User-Id", user}, more...)
	}
	s.expect(s.http("GET", "/v1/auth", "", as("ann", "Quotaledger-Idempotency-Key", "r1")...), 200)
	s.expect(s.http("GET", "/v1/auth", "", as("ann", "Quotaledger-Idempotency-Key", "r1")...), 200)
	s.expect(s.http("GET", "/v1/auth", "", as("ann")...), 429)
	s.expect(s.http("GET", "/v1/auth", "", as("bob")...), 200)
	s.expect(s.http("GET", "/v1/auth", "", as("cy", "Quotaledger-Tenant", "acme")...), 400, `"field":"Quotaledger-Tenant"`)
	s.expect(s.http("GET", "/v1/auth", "", as("cy", "Quotaledger-Priority", "high")...), 400, `"field":"Quotaledger-Priority"`)
}

// FuzzForwardAuth holds that any headers get a decision or a 400, and that nginx can carry the refusal in a header.
func FuzzForwardAuth(f *testing.F) {
	f.Add("acme", "/search/%2e%2e/x?q", "Quotaledger-Attribute-User-Id", "ann")
	f.Add("wr\u00efter", "*", "Quotaledger-Priority", "-1\r\n")
	s := serve(f, plans, Options{})
	f.Fuzz(func(t *testing.T, tenant, uri, name, value string) {
		answer := s.http("GET", "/v1/auth?deny=403", "", "Quotaledger-Tenant", tenant, "X-Forwarded-Uri", uri, name, value)
		status, problem := answer.Header().Get("Quotaledger-Status"), answer.Header().Get("Quotaledger-Problem")
		if answer.Code != http.StatusOK && (!strings.HasPrefix(status, "4") || !json.Valid([]byte(problem)) || strings.ContainsAny(problem, "\r\n\x00")) {
			t.Errorf("the answer is %d, status %q, problem %q", answer.Code, status, problem)
		}
	})
}
