package books

import (
	"context"

	"quotaledger/internal/tables/chsql"
	"quotaledger/policy"
)

// billerReader names the biller's bookmarks.
const billerReader = "biller"

// Progress says how far a biller has got. Every event that follows from the rows that it saw, stamped up to
// Inserted, has been emitted, for the windows that end by Windows and the periods that end by Periods.
type Progress struct {
	Inserted, Windows, Periods policy.Instant
	// lateness completes Inserted to a chsql.Bookmark.
	lateness int64
}

func (p Progress) bookmark() chsql.Bookmark {
	return chsql.Bookmark{Cursor: chsql.Cursor(p.Inserted), Lateness: p.lateness}
}

// Progress returns the latest that any biller saved, or zero.
func (b *Books) Progress(ctx context.Context) (Progress, error) {
	var p Progress
	err := b.db().Each(ctx, "read billing progress",
		`SELECT inserted_until, windows_until, periods_until FROM billing_progress ORDER BY inserted_until DESC LIMIT 1`,
		nil, []any{(*int64)(&p.Inserted), (*int64)(&p.Windows), (*int64)(&p.Periods)}, func() error { return nil })
	if err != nil || p.Inserted == 0 {
		return p, err
	}
	bookmark, err := b.db().LoadBookmark(ctx, billerReader, p.Inserted, chsql.Cursor(p.Inserted))
	p.Inserted, p.lateness = policy.Instant(bookmark.Cursor), bookmark.Lateness
	return p, err
}

// SaveProgress stores a biller's progress.
func (b *Books) SaveProgress(ctx context.Context, p Progress) error {
	// The table keeps its highest row, so one that was saved while the clock was ahead has to be outdone.
	var ahead policy.Instant
	err := b.db().One(ctx, "read billing progress",
		`SELECT max(inserted_until) FROM billing_progress WHERE inserted_until > toUnixTimestamp64Micro(now64(6))`, nil, (*int64)(&ahead))
	if err != nil {
		return err
	}
	version := p.Inserted
	if ahead > 0 {
		version = ahead + 1
	}
	if err := b.db().SaveBookmark(ctx, billerReader, version, p.bookmark()); err != nil {
		return err
	}
	return b.store.Insert(ctx, "billing_progress", [][]any{{int64(version), int64(p.Windows), int64(p.Periods)}})
}

// Resume begins a pass. since is last, moved back if rows have appeared behind it, as after a slow insert
// or a jump of ClickHouse's clock. until is for the caller to complete with Windows and Periods, and to save.
func (b *Books) Resume(ctx context.Context, last Progress) (since, until Progress, err error) {
	from, next, err := b.db().Resume(ctx, last.bookmark(), chsql.PollOverlap)
	return Progress{Inserted: policy.Instant(from), Windows: last.Windows, Periods: last.Periods},
		Progress{Inserted: policy.Instant(next.Cursor), lateness: next.Lateness}, err
}

// Inserts returns a count that changes with every insert of entries, releases, tenant records or grants.
func (b *Books) Inserts(ctx context.Context) (int64, error) { return b.db().Inserts(ctx) }

// InsertedUntil returns an instant a few seconds behind ClickHouse's clock. A slower insert can still
// appear behind it, which Resume allows for.
func (b *Books) InsertedUntil(ctx context.Context) (policy.Instant, error) {
	now, err := b.db().Now(ctx)
	return policy.Instant(chsql.CursorAfter(now, chsql.PollOverlap)), err
}
