package books

import (
	"context"
	"time"

	"quotaledger/policy"
)

// insertOverlap is how far back a reader of `inserted_at` must look: a row is stamped when its
// insert begins, and seen when it ends. The recorder repeats an insert that takes longer.
const insertOverlap = 4 * time.Second

// Progress says what needs no second look: every event has been emitted for the windows and
// periods that end by these instants, as far as follows from what ClickHouse got until Inserted.
type Progress struct {
	Inserted, Windows, Periods policy.Instant
}

// Progress returns the latest that any biller saved, or zero.
func (b *Books) Progress(ctx context.Context) (Progress, error) {
	var p Progress
	err := b.each(ctx, "billing progress",
		`SELECT inserted_until, windows_until, periods_until FROM billing_progress ORDER BY inserted_until DESC LIMIT 1`,
		nil, []any{(*int64)(&p.Inserted), (*int64)(&p.Windows), (*int64)(&p.Periods)}, func() error { return nil })
	return p, err
}

// SaveProgress stores a biller's progress.
func (b *Books) SaveProgress(ctx context.Context, p Progress) error {
	return b.store.Insert(ctx, "billing_progress", [][]any{{int64(p.Inserted), int64(p.Windows), int64(p.Periods)}})
}

// InsertedUntil returns an instant such that every later read sees all rows stamped by then.
func (b *Books) InsertedUntil(ctx context.Context) (policy.Instant, error) {
	var now policy.Instant
	err := b.each(ctx, "the clock", `SELECT toUnixTimestamp64Micro(now64(6))`, nil, []any{(*int64)(&now)}, func() error { return nil })
	return now.Add(-insertOverlap), err
}
