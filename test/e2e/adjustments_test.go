package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestASecondPersonApprovesThroughTheAPI(t *testing.T) {
	t.Parallel()
	const page = "adjustments.md"
	env := []string{"QUOTALEDGER_TOKEN=cy", "QUOTALEDGER_APPROVALS_ABOVE=USD:500.00,units:1000000"}
	for i, name := range []string{"ann", "bob", "cy"} {
		prefix := fmt.Sprintf("QUOTALEDGER_CALLERS_%d_", i)
		env = append(env, prefix+"NAME="+name, prefix+"ROLE=operator", fmt.Sprint(prefix, "MOVES_MONEY=", name != "cy"),
			fmt.Sprintf("%sTOKEN_SHA256=%x", prefix, sha256.Sum256([]byte(name))))
	}
	r, s := newReader(t), &consoleSystem{system: newSystem(t, stores{env: env})}
	s.console = s.dev
	s.writePolicy(`
meters:
  cost: {currency: USD, sum: [{meter: tokens, price: 1}]}
plans:
  free: {}
  team:
    currency: USD
    fee: 700
    negotiable: {discount: 25%}
    limits:
      spend: {quota: 0/lifetime, meter: cost}
      texts: {quota: 2000000/lifetime, meter: texts}
tenants: {acme: {plan: team}}
`)
	s.dev.start()
	s.awaitProof()
	r.env = append(r.env, "QUOTALEDGER_CONFIG="+s.config(), "ANN=ann", "BOB=bob")
	r.read("127.0.0.1:8080", s.dev.http)
	r.read("127.0.0.1:8081", s.dev.grpc)
	// Every line is a command here. open would pass over those that start with a token.
	// TestEveryCommandOfTheManualWorksAsWritten types the first block, which needs its policy and usage.
	r.untyped = map[string][]string{page: strings.Split(strings.TrimSpace(strings.Join(blocks(t, page, "sh")[1:], "")), "\n")}
	asAnn := func(command string) outcome {
		return r.shell("QUOTALEDGER_TOKEN=ann quotaledger " + command + " --reason why --api " + s.dev.grpc)
	}

	r.through(page, "order-1").expect(0, `"status":"recorded"`, `"left_after":"1000.00"`)
	r.through(page, "--amount").expect(0, `Asked for "case-90"`, "gives away 600.00 USD", "quotaledger approve")
	asAnn("approve acme case-90").expect(1, "another person must approve")
	r.through(page, "quotaledger approvals").expect(0, "pending", "a credit of 600.00 USD")
	r.through(page, "quotaledger approve ").expect(0, "-600.00", "is recorded")
	s.awaitRows("SELECT status FROM approvals", "('recorded')")
	r.through(page, "explain").expect(0, `by "bob": "agreed"`, "ann, approved by bob")
	r.through(page, "FROM approvals").expect(0, "600.00 USD")
	asAnn("void acme order-1").expect(0, "Its id is void-", "Grants voided: 1")
	asAnn("tenant set acme --discount 10% --dry-run").expect(0, "so it needs a second person", "dry run")
	asAnn("tenant set acme --discount 10%").expect(0, "Its id is discount-", "gives away", `quotaledger approve "acme" "discount-`)
	asAnn("restate acme --from "+time.Now().UTC().Format(time.DateOnly)+" --id again").expect(0, "No usage had to be restated")

	// A correction is in force when it returns. Its undoing needs a second person, by whatever route.
	asAnn("adjust acme --id missed --limit texts --usage 1500000").expect(0, "Recorded")
	if _, usage := s.fetch("cy", http.MethodGet, "/v1/usage?tenant=acme", ""); !strings.Contains(usage, "1500000") {
		t.Errorf("the enforcer does not count the correction: %s", usage)
	}
	asAnn("adjust acme --id undo --limit texts --usage -1500000").expect(0, "gives away 1500000 units")
	asAnn("reset acme --limit texts").expect(1, "gives away 1500000 units", "adjust --grant")
	// The stores' own commands wait for nobody.
	s.run("adjust", "acme", "--id", "direct", "--amount", "-900", "--reason", "why").expect(0, "Recorded")

	const discount = `{"tenant": "acme", "discount": "10%"}`
	move := func(tenant string, ago time.Duration) string {
		return fmt.Sprintf(`{"tenant": %q, "plan": "free", "at": %q}`, tenant, time.Now().Add(-ago).Format(time.RFC3339))
	}
	newcomer := move("globex", 72*time.Hour)
	for _, c := range []struct {
		caller, path, body string
		status             int
		words              string
	}{
		{"cy", "/v1/tenants", discount, http.StatusForbidden, "moves_money"},
		{"ann", "/v1/tenants", discount, http.StatusBadRequest, "/v1/discounts"},
		{"cy", "/v1/tenants", newcomer, http.StatusOK, "free"},
		{"cy", "/v1/tenants", newcomer, http.StatusOK, "free"},
		{"cy", "/v1/tenants", `{"tenant": "globex", "status": "closed", "at": "2026-01-01T00:00:00Z"}`, http.StatusBadRequest, "second person"},
		{"ann", "/v1/tenants", move("acme", 2*time.Hour), http.StatusBadRequest, "second person"},
		{"cy", "/v1/adjustments", `{"id": "x", "reason": "why", "tenant": "acme", "amount": "-1"}`, http.StatusForbidden, "moves_money"},
		{"ann", "/v1/adjustments", `{"id": "x", "reason": "why", "tenant": "acme", "limit": "spend", "usage": "-1"}`, http.StatusConflict, "than were used"},
		{"cy", "/v1/tenants", move("acme", time.Minute), http.StatusOK, "free"},
	} {
		if status, answer := s.fetch(c.caller, http.MethodPost, c.path, c.body); status != c.status || !strings.Contains(answer, c.words) {
			t.Errorf("%s %s: got %d %s, want %d and %q", c.path, c.body, status, answer, c.status, c.words)
		}
	}
	r.expectAllTyped()

	s.awaitRows("SELECT if(startsWith(id, 'discount-'), 'discount', id), status, actor FROM writes WHERE NOT startsWith(id, 'void-') ORDER BY id",
		"('again','recorded','ann') ('case-90','recorded','ann') ('discount','pending','ann') ('undo','pending','ann')")
	s.expectPage("cy", "changes?tenant=acme", http.StatusOK, "request for approval: a credit of 600.00 USD; worth 600.00 USD acme ann", "asked for by ann acme bob agreed",
		"credit: -600.00 USD acme ann, approved by bob", "worth 1,500,000 units; waiting", "voided grant:", "restatement: a restatement from", "plan change: plan free")
	s.dev.stop()
	s.run("rebuild").expect(0) // This records the last of the log.
	rebuilt := s.onAnEmptyLedger()
	rebuilt.rebuild().expect(0, "100%")
	rebuilt.expectViewsOf(s.system, "adjustments", "writes", "approvals", "tenants")
}
