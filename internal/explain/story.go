package explain

import (
	"context"

	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

// Story is all that the ledger knows of a decision.
type Story struct {
	clickhouse.Decision
	// Denial is nil unless a limit refused the call, and its entry has the numbers.
	Denial *tables.Denial `json:"denial,omitempty"`
	// Refusal is nil unless a quota denied the call, and the ledger has usage in that window.
	Refusal *tables.Refusal `json:"refusal"`
	// Settlement is nil unless the call reserved.
	Settlement *tables.Settlement `json:"settlement,omitempty"`
	// Controls name staff and their reasons.
	Controls Controls `json:"controls,omitempty"`

	// sharedDenial says that Denial and Refusal were taken out, because they hold other tenants' usage.
	sharedDenial bool
}

// Read looks a decision up. For an id that the ledger lacks, the error is a clickhouse.ErrNotRecorded.
func Read(ctx context.Context, store *clickhouse.Store, id ledger.EntryID) (Story, error) {
	d, err := store.Decision(ctx, id)
	if err != nil {
		return Story{}, err
	}
	s, t := Story{Decision: d}, tables.Of(store)
	s.Controls, err = t.ControlsOf(ctx, d)
	if err == nil && s.deniedByCount() {
		s.Denial, err = t.DenialOf(ctx, d)
	}
	if err == nil && s.deniedByCount() && s.mayBeDeniedByQuota() {
		s.Refusal, err = t.RefusalOf(ctx, d, s.Denial)
	}
	if err == nil && d.Reserved {
		s.Settlement, err = t.SettlementOf(ctx, d)
	}
	return s, err
}

func (s Story) mayBeDeniedByQuota() bool {
	if s.Denial != nil {
		return s.Denial.Kind == string(policy.Quota)
	}
	return s.Reason == "quota" || s.Reason == "unavailable"
}

// Limit returns a limit as the release that decided the call had it, or nil if the history does not know it.
func (s Story) Limit(h *policy.History, name string) *policy.Limit {
	if h == nil {
		return nil
	}
	r := h.Release(s.PolicyVersion)
	if r == nil {
		return nil
	}
	day, _ := h.Day(s.Tenant, policy.InstantOf(s.Time))
	return r.Policy.On(day).Limit(s.Plan, s.Tenant, name)
}
