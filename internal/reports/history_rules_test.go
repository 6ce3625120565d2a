package reports

import (
	"strings"
	"testing"
	"time"

	"quotaledger/policy"
)

var someDay = policy.InstantOf(time.Date(2026, 3, 10, 0, 0, 0, 0, time.UTC))

func historyWith(t *testing.T, limits string) *policy.History {
	t.Helper()
	parsed, err := policy.Parse("policy.yaml", []byte("private: [user]\nplans: {team: {currency: USD, limits: {"+limits+"}}}\ntenants: {acme: {plan: team}}"))
	if err != nil {
		t.Fatal(err)
	}
	h := policy.NewHistory(policy.PrivateKey{ID: "k1", Secret: []byte(strings.Repeat("s", 32))})
	if err := h.AddRelease(policy.Release{Version: 1, Effective: someDay, Policy: parsed}); err != nil {
		t.Fatal(err)
	}
	return h
}

func TestAHistoryFollowsTheCorrectionsOfOneQuota(t *testing.T) {
	// In each case it is z, which is last by name.
	for _, c := range []struct{ limits, keys string }{
		{"a: {quota: 9/month, match: {app: web}}, z: {quota: 9/day, per: [app]}", ""},
		{"a: {quota: 9/month, per: [app]}, z: {quota: 9/day}", "method"},
		{"a: {quota: 9/month}, z: {quota: 9/day, overage: {price: 1.00}}", ""},
		{"a: {quota: 9/day}, z: {quota: 9/month}", ""},
		{"a: {quota: 9/month, mode: shadow}, b: {quota: 9/month, meter: tokens}, z: {quota: 9/day}", ""},
		{"a: {quota: 9/month}, b: {quota: 9/month, per: [app, user]}, z: {quota: 9/day, per: [app]}", "app"},
		{"a: {quota: 9/month, per: [app]}, z: {quota: 9/day, per: [app, user]}", "user app"},
	} {
		if got := closestQuota(historyWith(t, c.limits).Accounts("acme", someDay), policy.Requests, strings.Fields(c.keys)); got != "z" {
			t.Errorf("of %s, by %q it follows %q", c.limits, c.keys, got)
		}
	}
}

func TestAFilterTakesAPrivateValueOrItsHash(t *testing.T) {
	h := historyWith(t, "each: {quota: 9/day, per: [user]}")
	var m policy.Match
	if err := h.Match(&policy.Request{Tenant: "acme", Attributes: map[string]string{"user": "ann"}}, someDay, &m); err != nil {
		t.Fatal(err)
	}
	hash := m.Attributes[0].Value
	for _, value := range []string{"ann", hash} {
		if where, err := filters(h, "acme", []string{"user=" + value}, someDay); err != nil || where[0].Stored != hash || hash == "ann" {
			t.Errorf("%s gave %v, %v, and entries have %s", value, where, err, hash)
		}
	}
}
