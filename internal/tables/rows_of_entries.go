package tables

import (
	"context"

	"quotaledger/policy"
)

// RowOfEntry is the imported row or the event that an entry holds.
type RowOfEntry struct {
	// ID is what a void names it by.
	ID, Stream string
	// FromFile is false for an event.
	FromFile bool
}

// RowsOfEntries returns the rows of some of a tenant's entries within a span, by the entries' ids.
func (t Tables) RowsOfEntries(ctx context.Context, tenant string, ids []string, span policy.Window) (map[string]RowOfEntry, error) {
	rows := map[string]RowOfEntry{}
	var entry string
	var row RowOfEntry
	err := t.db.Each(ctx, "read the ids of imported rows", `SELECT concat(toString(stream), '-', toString(seq)) AS entry, reference, toString(stream), toBool(line != 0) FROM entries
		WHERE tenant = $1 AND kind = 'import' AND `+during(span)+` AND has($2, entry)`,
		[]any{tenant, ids}, []any{&entry, &row.ID, &row.Stream, &row.FromFile}, func() error {
			rows[entry] = row
			return nil
		})
	return rows, err
}
