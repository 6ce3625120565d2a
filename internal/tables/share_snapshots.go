package tables

import "context"

// SaveShareSnapshot replaces the snapshot of the shares topic in a format.
func (t Tables) SaveShareSnapshot(ctx context.Context, format uint32, state []byte) error {
	return t.db.Insert(ctx, "share_snapshots", [][]any{{format, string(state)}})
}

// ShareSnapshot returns the latest that was saved in a format. If there is none, the error is an sql.ErrNoRows.
func (t Tables) ShareSnapshot(ctx context.Context, format uint32) ([]byte, error) {
	var state string
	err := t.db.One(ctx, "read the snapshot of the shares", `SELECT state FROM share_snapshots FINAL WHERE format = $1`, []any{format}, &state)
	return []byte(state), err
}
