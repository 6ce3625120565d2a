package explain

import (
	"context"
	"fmt"
	"slices"
	"time"

	"quotaledger/internal/restate"
	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
)

// maxRows bounds the imported rows that are told of one id. There is one for each meter and generation.
const maxRows = 10

// Named looks up all that has an id which its caller chose: controls, imported rows and events, and with money also
// adjustments, lasting grants, tenant records, discounts, voids and restatements. They are the tenant's, or name no tenant.
// Its answer names staff and their reasons. For an id that the ledger lacks, the error is a clickhouse.ErrNotRecorded.
func Named(ctx context.Context, store *clickhouse.Store, tenant, id string, money bool) (_ Explanation, err error) {
	n, t := named{Tenant: tenant, ID: id}, tables.Of(store)
	if money {
		if n.Records, err = t.WritesWithID(ctx, tenant, id); err != nil {
			return nil, err
		}
	}
	if n.Controls, err = t.ControlsWithID(ctx, tenant, id); err != nil {
		return nil, err
	}
	if tenant != "" {
		if n.Rows, n.MoreRows, err = rowsWithID(ctx, store, tenant, id); err != nil {
			return nil, err
		}
	}
	if len(n.Records)+len(n.Controls)+len(n.Rows) == 0 {
		return nil, fmt.Errorf("the id %q of tenant %q: %w", id, tenant, clickhouse.ErrNotRecorded)
	}
	return n, nil
}

func rowsWithID(ctx context.Context, store *clickhouse.Store, tenant, id string) (rows []Explanation, more int, err error) {
	var ids []ledger.EntryID
	err = tables.Restating(tables.Of(store)).Rows(ctx, restate.Rows{Tenant: tenant, IDs: []string{id}}, func(row *restate.Entry) error {
		if len(ids) < maxRows {
			ids = append(ids, row.ID)
		} else {
			more++
		}
		return nil
	})
	rows = make([]Explanation, len(ids))
	for i := 0; i < len(ids) && err == nil; i++ {
		rows[i], err = Entry(ctx, store, ids[i])
	}
	return rows, more, err
}

// named is all that the ledger has under one id. Each list is oldest first.
type named struct {
	Tenant   string         `json:"tenant"`
	ID       string         `json:"id"`
	Records  []tables.Write `json:"records,omitempty"`
	Controls Controls       `json:"controls,omitempty"`
	Rows     []Explanation  `json:"rows,omitempty"`
	// MoreRows counts those beyond maxRows.
	MoreRows int `json:"more_rows,omitempty"`
}

func (n named) Call() clickhouse.Decision {
	d := clickhouse.Decision{ID: n.ID, Tenant: n.Tenant}
	switch {
	case len(n.Records) > 0:
		d.Time = n.Records[0].AskedAt
	case len(n.Controls) > 0:
		d.Time = n.Controls[0].StartsAt
	default:
		return n.Rows[0].Call()
	}
	return d
}

func (n named) Lines() (lines []Line) {
	// An adjustment that waited for approval has a row for the request, and one for what was then made.
	asked := slices.ContainsFunc(n.Records, func(r tables.Write) bool { return r.Kind == "adjustment" && r.Approver != "" && r.Status != "rejected" })
	for _, r := range n.Records {
		var entry string
		if r.EntryID != "" {
			entry = ", as the entry " + r.EntryID
		}
		by := fmt.Sprintf("by %q at %s", r.Actor, r.AskedAt.Format(time.RFC3339))
		if asked && (r.EntryID != "" || r.Kind == "lasting grant") {
			lines = append(lines, Line{"Made", by + entry})
			continue
		}
		lines = append(lines,
			Line{"Write", fmt.Sprintf("%q, of the kind %s, is %s: %s%s", n.ID, r.Kind, r.Status, r.Description, entry)},
			Line{"Entered", fmt.Sprintf("%s: %q", by, r.Reason)})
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
	lines = append(lines, n.Controls.lines()...)
	for _, row := range n.Rows {
		lines = append(lines, row.Lines()...)
	}
	if n.MoreRows > 0 {
		lines = append(lines, Line{"More", fmt.Sprintf("%d more entries have this id, and are not told here", n.MoreRows)})
	}
	return lines
}
