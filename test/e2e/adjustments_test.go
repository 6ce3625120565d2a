package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"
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
  team: {currency: USD, fee: 700, negotiable: {discount: 25%}, limits: {spend: {quota: 0/lifetime, meter: cost}}}
tenants: {acme: {plan: team}}
`)
	s.dev.start()
	s.dev.awaitHealthy()
	r.env = append(r.env, "QUOTALEDGER_CONFIG="+s.config(), "ANN=ann", "BOB=bob")
	r.read("127.0.0.1:8080", s.dev.http)
	r.read("127.0.0.1:8081", s.dev.grpc)
	r.open()
	r.untyped = map[string][]string{page: r.untyped[page]}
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
	asAnn("tenant set acme --discount 10% --id deal").expect(0, "waits for a second person")
	// The stores' own commands wait for nobody.
	s.run("adjust", "acme", "--id", "direct", "--amount", "-900", "--reason", "why").expect(0, "Recorded")

	const discount = `{"tenant": "acme", "discount": "10%"}`
	for _, c := range []struct {
		caller, path, body string
		status             int
		words              string
	}{
		{"cy", "/v1/tenants", discount, http.StatusForbidden, "moves_money"},
		{"ann", "/v1/tenants", discount, http.StatusBadRequest, "/v1/discounts"},
		{"ann", "/v1/adjustments", `{"id": "x", "reason": "why", "tenant": "acme", "limit": "spend", "usage": "-1"}`, http.StatusConflict, "than were used"},
	} {
		if status, answer := s.fetch(c.caller, http.MethodPost, c.path, c.body); status != c.status || !strings.Contains(answer, c.words) {
			t.Errorf("%s %s: got %d %s, want %d and %q", c.path, c.body, status, answer, c.status, c.words)
		}
	}
	r.expectAllTyped()
}
