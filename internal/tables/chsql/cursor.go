package chsql

import (
	"context"
	"fmt"
	"time"

	"quotaledger/policy"
)

// Cursor is an instant on the server's clock, which is compared with the column `inserted_at`. Zero is the beginning.
type Cursor policy.Instant

// NewSince returns the condition that a row was stamped after the cursor.
func NewSince(c Cursor) string { return "inserted_at > " + Instant(policy.Instant(c)) }

// Bookmark is where a reader of new rows continues. The zero value is the beginning.
//
// A row is stamped when its insert begins, but is seen only when the insert ends, and the clock may
// jump. So a row can appear behind a cursor. To show that, every insert ends with a receipt that
// has its stamp, and a bookmark holds the sum of how far the receipts were behind its cursor. If the
// sum has since grown by N seconds, then rows have appeared behind the cursor, none by more than N
// seconds, and the reader goes back that far. A reader may therefore get a row twice.
type Bookmark struct {
	Cursor Cursor
	// Lateness is that sum, in seconds, as it was before the reader last read.
	Lateness int64
}

// Overlap is how far a cursor stays behind the clock. It makes going back rare, and covers the
// first release's recorders, which write no receipts.
type Overlap time.Duration

const (
	// PollOverlap is for the reconciler and the biller, which read often and so must reread little.
	PollOverlap = Overlap(4 * time.Second)
	// CheckpointOverlap is for checkpoints.
	CheckpointOverlap = Overlap(5 * time.Minute)
	// FoldOverlap is for folding a day again, where a longer overlap only sums a few more tenants anew.
	FoldOverlap = Overlap(time.Hour)
)

// CursorAfter returns where to continue after a read that began at an instant on the server's clock.
func CursorAfter(readBegan policy.Instant, overlap Overlap) Cursor {
	return Cursor(max(0, readBegan.Add(-time.Duration(overlap))))
}

func (c Cursor) second() int64 { return policy.Instant(c).Time().Unix() }

// lateness is the expression for a cursor's Lateness. The sum over the receipts up to a second is that over
// all of them, less that over the later ones.
func lateness(c Cursor) string {
	return fmt.Sprintf("sum((inserts * (%[1]d + 1) - sum_of_seconds) * multiIf(second = 0, 1, second > %[1]d, -1, 0))", c.second())
}

// Resume returns the cursor to read from now, and the bookmark to resume from once that read has been dealt with.
func (db *DB) Resume(ctx context.Context, last Bookmark, overlap Overlap) (since Cursor, next Bookmark, err error) {
	now, err := db.Now(ctx)
	if err != nil {
		return 0, next, err
	}
	next.Cursor = CursorAfter(now, overlap)
	checked := last.Cursor
	if checked <= 0 {
		checked = next.Cursor
	}
	var current int64
	err = db.One(ctx, "read the receipts of inserts",
		`SELECT `+lateness(checked)+`, `+lateness(next.Cursor)+` FROM insert_receipts WHERE second = 0 OR second > $1`,
		[]any{min(checked, next.Cursor).second()}, &current, &next.Lateness)
	// A sum that has fallen belongs to a database that was restored, where only the beginning is safe.
	if grown := current - last.Lateness; err == nil && grown >= 0 && grown < last.Cursor.second() {
		since = last.Cursor - Cursor(grown*time.Second.Microseconds())
	}
	return since, next, err
}

// Stamped runs inserts that set `inserted_at` to the given stamp, and then writes their receipt.
// After an error they must be run again.
func (db *DB) Stamped(ctx context.Context, insert func(stamp time.Time) error) error {
	now, err := db.Now(ctx)
	if err != nil {
		return err
	}
	if err := insert(now.Time()); err != nil {
		return err
	}
	return db.WriteReceipt(ctx, now.Time())
}

// WriteReceipt tells readers that rows with this stamp, or later ones, can now be seen. It is harmless to repeat.
func (db *DB) WriteReceipt(ctx context.Context, stamp time.Time) error {
	second := max(1, stamp.Unix())
	return db.Insert(ctx, "insert_receipts", [][]any{{int64(0), int64(1), second}, {second, int64(1), second}})
}

// Now reads the server's clock, which stamps every insert.
func (db *DB) Now(ctx context.Context) (now policy.Instant, err error) {
	err = db.One(ctx, "read the clock", `SELECT toUnixTimestamp64Micro(now64(6))`, nil, (*int64)(&now))
	return now, err
}
