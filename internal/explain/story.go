package explain

import (
	"context"

	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
)

// Story is all that the ledger knows of a decision.
type Story struct {
	clickhouse.Decision
	// Refusal is nil unless a quota denied the call, and the ledger has usage in that window.
	Refusal *tables.Refusal `json:"refusal"`
	// Settlement is nil unless the call reserved.
	Settlement *tables.Settlement `json:"settlement,omitempty"`
	// Controls name staff and their reasons. A tenant is shown only Controls.ForTenant.
	Controls Controls `json:"controls,omitempty"`
}

// Read looks a decision up. For an id that the ledger lacks, the error is a clickhouse.ErrNotRecorded.
func Read(ctx context.Context, store *clickhouse.Store, id ledger.EntryID) (Story, error) {
	d, err := store.Decision(ctx, id)
	if err != nil {
		return Story{}, err
	}
	s, t := Story{Decision: d}, tables.Of(store)
	s.Controls, err = t.ControlsOf(ctx, d)
	if err == nil && d.DeniedBy != "" && (d.Reason == "quota" || d.Reason == "unavailable") {
		s.Refusal, err = t.RefusalOf(ctx, d)
	}
	if err == nil && d.Reserved {
		s.Settlement, err = t.SettlementOf(ctx, d)
	}
	return s, err
}
