package tables

import (
	"context"

	"quotaledger/policy"
)

// An imported row in `entries` and its void in `voided_rows` have the same hash. It covers what the view `imported_usage` matches them by.
const (
	importedRowHash = `cityHash64(reference, time, usage_meters[1], ` + generation + `)`
	voidedRowHash   = `cityHash64(id, time, usage_meters[1], generation)`
)

// RowOfEntry is the imported row or the event that an entry holds.
type RowOfEntry struct {
	// ID is what a void names it by.
	ID, Stream string
	// FromFile is false for an event.
	FromFile bool
	Voided   bool
}

// RowsOfEntries returns the rows of some of a tenant's entries within a span, by the entries' ids.
func (t Tables) RowsOfEntries(ctx context.Context, tenant string, ids []string, span policy.Window) (map[string]RowOfEntry, error) {
	rows := map[string]RowOfEntry{}
	entriesByHash := map[uint64][]string{}
	var rowIDs []string
	var entry string
	var row RowOfEntry
	var hash uint64
	err := t.db.Each(ctx, "read the ids of imported rows", `SELECT concat(toString(stream), '-', toString(seq)) AS entry, reference, toString(stream), toBool(line != 0),
			`+importedRowHash+` FROM entries
		WHERE tenant = $1 AND kind = 'import' AND `+during(span)+` AND has($2, entry)`,
		[]any{tenant, ids}, []any{&entry, &row.ID, &row.Stream, &row.FromFile, &hash}, func() error {
			rows[entry], entriesByHash[hash], rowIDs = row, append(entriesByHash[hash], entry), append(rowIDs, row.ID)
			return nil
		})
	if err != nil || len(rows) == 0 {
		return rows, err
	}
	err = t.db.Each(ctx, "read the voids of imported rows", `SELECT `+voidedRowHash+` FROM voided_rows
		WHERE tenant = $1 AND `+during(span)+` AND has($2, id)`,
		[]any{tenant, rowIDs}, []any{&hash}, func() error {
			for _, entry := range entriesByHash[hash] {
				voided := rows[entry]
				voided.Voided = true
				rows[entry] = voided
			}
			return nil
		})
	return rows, err
}
