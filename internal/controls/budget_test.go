package controls

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"quotaledger/internal/access"
	v1 "quotaledger/schemas/quotaledger/v1"
)

func TestATenantSetsBudgetsBesideOverridesAndAtABoundedPace(t *testing.T) {
	w := newWorld(t)
	s := w.service("")
	own := access.WithCaller(t.Context(), &access.Caller{Name: "acme", Role: access.Tenant, Tenant: "acme"})
	budget := func(id, limit, value string) *v1.OverrideRequest {
		return &v1.OverrideRequest{Id: id, Reason: "why", Tenant: "acme", Limit: limit, Value: value}
	}
	must(s.SetOverride(w.ctx, budget("o", "spend", "0.50")))
	w.want("a limit that is only staff's", outcome(s.SetBudget(own, budget("b", "calls", "5"))), "limit")
	w.want("past the bound", outcome(s.SetBudget(own, budget("b", "spend", "10.01"))), "value")
	w.want("ending an override", outcome(s.EndBudget(own, &v1.EndRequest{Tenant: "acme", Id: "o"})), "NotFound")

	set := must(s.SetBudget(own, budget("o", "spend", "3.00")))
	w.want("the warnings", set.GetOutcome().GetWarnings(), []string{
		"up to 2.00 USD beyond the plan's cap is billed as overage in each window",
		`the override "o" is lower, at 0.50 USD, and counts in its place while it is in force`,
	})
	w.want("the override", must(s.ListOverrides(w.ctx, &v1.ListRequest{Tenant: "acme"})).GetOverrides()[0].GetStatus(), inForce)

	must(s.SetBudget(w.ctx, budget("by staff", "spend", "2.00")))
	_, err := s.SetBudget(own, budget("by staff", "spend", "4.00"))
	w.want("a taken id names nobody", outcome(0, err) == "AlreadyExists" && !strings.Contains(err.Error(), "ann"), true)

	for i := 2; i < mostBudgetsADay; i++ {
		must(s.SetBudget(own, budget(fmt.Sprint(i), "spend", "1.00")))
	}
	w.want("one more", outcome(s.SetBudget(own, budget("more", "spend", "1.00"))), "ResourceExhausted")
	w.want("a repeat", outcome(s.SetBudget(own, budget("2", "spend", "1.00"))), "OK")
	w.now = w.now.Add(24 * time.Hour)
	w.want("a day later", outcome(s.SetBudget(own, budget("more", "spend", "1.00"))), "OK")
}
