package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"
)

func TestDiscountsWorkAsWritten(t *testing.T) {
	t.Parallel()
	const page = "tenants.md"
	const quarter = "SELECT toFloat64(sum(amount)) FROM charges WHERE toYYYYMM(period_start) = 202602"
	r, s := newReader(t), &consoleSystem{system: newSystem(t, stores{})}
	s.console = s.dev
	r.env = append(r.env, "QUOTALEDGER_CONFIG="+s.config())
	const document = `
plans:
  team: {currency: USD, fee: 300, period: quarter, negotiable: {discount: 25%}, limits: {calls: {quota: 90/quarter, overage: {price: 1}}}}
`
	s.writePolicy(document)
	s.dev.start()
	s.awaitProof()
	r.save("policy.yaml", document)
	r.shell("quotaledger billing quote --policy policy.yaml --plan team --discount 20% calls=190").expect(0, "300 per quarter", "-80.00", "320.00")
	r.shell("quotaledger billing quote --policy policy.yaml --plan team --discount 30%").expect(1, "at most 25%")

	r.save("usage.csv", "id,time,tenant,units\n1,2026-02-20T10:00:00Z,acme,100\n2,2026-04-20T10:00:00Z,acme,50\n")
	r.shell("quotaledger tenant set acme --plan team --at 2026-02-10 && quotaledger import usage.csv").expect(0)
	s.awaitRows(quarter, "(329.66)")

	// April has 30 of the quarter's 89 days, and 50 units of overage.
	const april = "quotaledger tenant set acme --at 2026-04-01 --discount "
	r.shell(april+"26%").expect(1, "at most 25%")
	r.shell(april+"20% --expires 2026-05-01").expect(0, "329.66", "299.44", "closed period")
	s.awaitRows(quarter, "(299.44)")
	s.expectRows("SELECT item, price, toFloat64(amount) FROM charges WHERE subkind = 'discount'", "('credit','20% off',-30.22)")
	r.shell(april+"0%").expect(0, "299.44", "329.66")
	s.awaitRows(quarter, "(329.66)")

	r.open()
	r.untyped[page] = slices.DeleteFunc(r.untyped[page], func(command string) bool { return !strings.Contains(command, "--discount") })
	r.through(page, "--discount 10%").expect(0, "10%", "2099-01-01")
	r.shell("quotaledger tenant list --format csv").expect(0, ",at,discount,discount_expires_at", ",10%,2099-01-01")
	s.awaitRows("SELECT toFloat64(discount_percent), discount_id, toYear(discount_expires_at), reason FROM tenants WHERE latest", "(10,'deal-41',2099,'long contract')")
	r.through(page, "--discount 0%").expect(0)
	s.awaitRows("SELECT toFloat64(discount_percent), discount_id FROM tenants WHERE latest", "(0,'')")

	const signUp = `{"tenant": "globex", "plan": "team", "discount": "12.5%", "discount_id": "promo", "discount_expires_at": "2099-01-01T00:00:00Z", "reason": "coupon"}`
	for range 2 {
		_, answer := s.fetch("", http.MethodPost, "/v1/tenants", signUp)
		equal(t, answer, strings.Contains(answer, `"discount":"12.5%"`), true)
	}
	status, answer := s.fetch("", http.MethodPost, "/v1/tenants", `{"tenant": "globex", "discount": "50%"}`)
	equal(t, answer, status, http.StatusBadRequest)
	s.awaitRows("SELECT toFloat64(discount_percent), reason FROM tenants WHERE tenant = 'globex'", "(12.5,'coupon')")
	s.verify()
}
