package door

import (
	"strings"
	"testing"
)

const moneyPlans = `
meters:
  cost: {currency: USD, sum: [{meter: requests, match: {country: FR}, price: 0.075}, {meter: parts, match: {country: FR}, when: {parts: {up_to: 3}}, price: 0.01}]}
plans:
  sms:
    currency: USD
    limits:
      spend: {quota: 5.00/day, meter: cost, precision: exact}
      open: {quota: 0/day, meter: cost, overage: {}, precision: exact}
  large: {limits: {spend: {quota: 100_000_000/day, meter: cost, precision: exact}}}
tenants:
  acme: {plan: sms}
  globex: {plan: large}
`

func TestAnswersShowMoneyAsMoney(t *testing.T) {
	s := serve(t, moneyPlans, Options{})
	answer, err := s.api.Check(t.Context(), &checkRequest{Tenant: "acme", Attributes: map[string]string{"country": "FR"}, Reserve: true})
	must(t, err)
	spend, open := answer.GetLimits()[0], answer.GetLimits()[1]
	equal(t, "a cap", []any{spend.GetCurrency(), spend.GetLimitAmount(), spend.GetRemainingAmount(), spend.GetRemaining()}, []any{"USD", "5.00", "4.925", int64(4_925_000_000)})
	equal(t, "no cap", []any{open.GetCurrency(), open.LimitAmount == nil, open.RemainingAmount == nil}, []any{"USD", true, true})
	equal(t, "headers", answer.GetHeaders(), map[string]string{
		"RateLimit-Policy": `"spend";q=5000000000;w=86400;quotaledger-meter="cost";quotaledger-amount="5.00";quotaledger-currency="USD"`,
		"RateLimit":        `"spend";r=4925000000;t=3600;quotaledger-amount="4.925";quotaledger-currency="USD"`,
	})
	s.expect(s.http("POST", "/v1/settle", `{"ticket": "`+answer.GetTicket()+`", "usage": {"parts": 4}}`), 200, `"settled":true`, `"unpriced":"parts"`)
	s.expect(s.http("GET", "/metrics", ""), 200, "quotaledger_unpriced_settlements_total 1\n")
	s.expect(s.http("GET", "/v1/usage?tenant=acme", ""), 200,
		`"currency":"USD","quota_amount":"5.00","limit_amount":"5.00","used_amount":"0.075","remaining_amount":"4.925","included_amount":"0.075"`,
		`"quota_amount":"0.00","used_amount":"0.075","included_amount":"0.00","borrowed_amount":"0.00","overage_amount":"0.075"`)

	large := s.http("GET", "/v1/auth", "", "Quotaledger-Tenant", "globex", "Quotaledger-Attribute-Country", "FR")
	equal(t, "past the draft's integers", large.Header()["RateLimit"], //nolint:staticcheck // The door keeps the draft's spelling.
		[]string{`"spend";r=999999999999999;t=3600;quotaledger-amount="99999999.925";quotaledger-currency="USD"`})
}

func TestACallWithNoPriceIsForbiddenAndNotToBeRetried(t *testing.T) {
	s := serve(t, moneyPlans, Options{})
	s.expect(s.http("POST", "/v1/check", `{"tenant": "acme", "attributes": {"country": "AQ"}}`), 200,
		`"allowed":false,"reason":"unpriced"`, `"retry_after":"0s"`, `"headers":{},"denied_by":"spend"`, `prices this call's \"requests\"`)
	refused := s.http("GET", "/v1/auth", "", "Quotaledger-Tenant", "acme")
	s.expect(refused, 403, `"reason":"unpriced"`, `"violated-policies":["spend"]`, `"decision_id":"`)
	for name := range refused.Header() {
		if name == "Retry-After" || strings.HasPrefix(name, "RateLimit") {
			t.Errorf("the refusal has the header %s", name)
		}
	}
	s.expect(s.http("GET", "/metrics", ""), 200, `quotaledger_decisions_total{door="auth",reason="unpriced"} 1`)
}
