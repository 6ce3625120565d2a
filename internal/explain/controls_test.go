package explain_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"quotaledger/internal/explain"
	"quotaledger/policy"
)

func TestAClippedOverrideIsExplained(t *testing.T) {
	p, err := policy.Parse("policy.yaml", []byte(`
plans:
  basic: {limits: {q: {quota: 100/month, adjustable: {max: 500}}}}
  pro: {limits: {q: {quota: 200/month, adjustable: {max: 350}}}}
tenants: {acme: {plan: basic}}`))
	if err != nil {
		t.Fatal(err)
	}
	h, at := policy.NewHistory(policy.PrivateKey{}), policy.InstantOf(time.Date(2026, 3, 10, 0, 0, 0, 0, time.UTC))
	released := h.AddRelease(policy.Release{Version: 1, Effective: 1, Policy: p})
	override, err := h.CheckControl(policy.Control{Kind: policy.Override, Tenant: "acme", ID: "o", Limit: "q", Units: 500, At: at})
	if err := errors.Join(released, err, h.AddControl(override), h.AddRecord(policy.TenantRecord{Tenant: "acme", Plan: "pro", At: at})); err != nil {
		t.Fatal(err)
	}
	// A call that basic decided came before the record was entered.
	for plan, clipped := range map[string]bool{"pro": true, "basic": false} {
		s := explain.Story{Controls: explain.Controls{{Kind: "override", Tenant: "acme", ID: "o", Limit: "q", Units: 500}}}
		s.Time, s.Plan = at.Time(), plan
		s.NoteOverrides(h)
		if got := fmt.Sprint(s.Lines()); strings.Contains(got, `"o" counts only as 350`) != clipped {
			t.Errorf("under %s: %s", plan, got)
		}
	}
}
