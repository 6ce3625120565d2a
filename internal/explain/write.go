package explain

import (
	"context"
	"fmt"
	"time"

	"quotaledger/internal/tables"
	"quotaledger/ledger/clickhouse"
)

// Write looks up an adjustment, a lasting grant, a discount, a void or a restatement by the id that its caller chose.
// Its answer names staff and their reasons. For an id that the ledger lacks, the error is a clickhouse.ErrNotRecorded.
func Write(ctx context.Context, store *clickhouse.Store, tenant, id string) (Explanation, error) {
	records, err := tables.Of(store).WritesWithID(ctx, tenant, id)
	if err == nil && len(records) == 0 {
		err = fmt.Errorf("the write %q of tenant %q: %w", id, tenant, clickhouse.ErrNotRecorded)
	}
	return written{tenant, id, records}, err
}

// written is all that the ledger has under one id, oldest first.
type written struct {
	Tenant  string         `json:"tenant"`
	ID      string         `json:"id"`
	Records []tables.Write `json:"records"`
}

func (w written) Call() clickhouse.Decision {
	return clickhouse.Decision{ID: w.ID, Tenant: w.Tenant, Time: w.Records[0].AskedAt}
}

func (w written) Lines() (lines []Line) {
	for _, r := range w.Records {
		lines = append(lines,
			Line{"Write", fmt.Sprintf("%q, of the kind %s, is %s: %s", w.ID, r.Kind, r.Status, r.Description)},
			Line{"Entered", fmt.Sprintf("by %q at %s: %q", r.Actor, r.AskedAt.Format(time.RFC3339), r.Reason)})
		if r.Worth != "" {
			lines = append(lines, Line{"Worth", r.Worth + ", which needs a second person"})
		}
		if topic := "Approved"; r.Approver != "" {
			if r.Status == "rejected" {
				topic = "Rejected"
			}
			lines = append(lines, Line{topic, fmt.Sprintf("by %q: %q", r.Approver, r.ApproverReason)})
		}
	}
	return lines
}
