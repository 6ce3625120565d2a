package adjustments

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"quotaledger/billing"
	"quotaledger/internal/api/convert"
	"quotaledger/ledger"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// readCallCorrection completes w from a request that names a call.
func (s *Service) readCallCorrection(w write, r *quotaledgerv1.AdjustRequest) (write, error) {
	w.kind = callCorrection
	if r.GetLimit()+r.GetGrant()+r.GetUsage()+r.GetAmount()+r.GetAt()+r.GetExpiresAt()+r.GetPaid() != "" || len(r.GetSubject()) > 0 {
		return w, convert.Invalid("decision_id", "goes with used, and with no other amount, limit, subject or time")
	}
	if _, err := convert.Name("decision_id", r.GetDecisionId()); err != nil {
		return w, err
	}
	decision, err := ledger.ParseEntryID(r.GetDecisionId())
	if err != nil {
		return w, convert.Invalid("decision_id", "%v", err)
	}
	if err := policy.ValidateUsage(r.GetUsed()); err != nil {
		return w, convert.Invalid("used", "%v", err)
	}
	var amounts []string
	for _, meter := range slices.Sorted(maps.Keys(r.GetUsed())) {
		amounts = append(amounts, fmt.Sprintf("%d of %q", r.GetUsed()[meter], meter))
	}
	w.request, w.digest = r, digestOf(callCorrection, decision.String(), amounts)
	w.make = func(ctx context.Context, a *attempt) (made, error) {
		result := made{description: fmt.Sprintf("a correction of the call %s to %s", decision, strings.Join(amounts, ", ")), enforce: backdated(a.tenant)}
		done, err := s.Biller.CorrectCall(ctx, billing.CallCorrection{
			Tenant: a.tenant, Decision: decision, Used: r.GetUsed(), Actor: a.actor, Reason: a.reason,
			Admit: func(done billing.Correction) (bool, error) {
				return a.admit(ctx, result.description, gift{effects: done.Effects, credits: done.Credits, room: done.Room})
			},
		})
		result.outcome = convert.Outcome(done.Effects, done.Credits)
		result.outcome.Warnings = done.Warnings
		return result, err
	}
	return w, nil
}
