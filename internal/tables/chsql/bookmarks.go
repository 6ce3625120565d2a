package chsql

import (
	"context"
	"slices"
	"sync"

	"quotaledger/policy"
)

// SaveBookmark stores a reader's bookmark under the version of the reader's own record, which is written after it.
func (db *DB) SaveBookmark(ctx context.Context, reader string, version policy.Instant, b Bookmark) error {
	return db.Insert(ctx, "bookmarks", [][]any{{reader, int64(version), int64(b.Cursor), b.Lateness}})
}

// LoadBookmark returns the reader's latest bookmark up to a version. If there is none, as after an
// upgrade, it returns one at the given cursor, which counts every receipt behind that as new.
func (db *DB) LoadBookmark(ctx context.Context, reader string, version policy.Instant, otherwise Cursor) (Bookmark, error) {
	b := Bookmark{Cursor: otherwise}
	err := db.Each(ctx, "read a bookmark",
		`SELECT cursor, lateness FROM bookmarks WHERE reader = $1 AND version <= $2 ORDER BY version DESC, cursor LIMIT 1`,
		[]any{reader, int64(version)}, []any{(*int64)(&b.Cursor), &b.Lateness}, func() error { return nil })
	return b, err
}

// maxRecentBookmarks is far more than the readers of one pool: each has two in use.
const maxRecentBookmarks = 256

// recentBookmarks holds the bookmarks of readers that keep only a cursor, the last used at the end.
type recentBookmarks struct {
	mu   sync.Mutex
	list []Bookmark
}

// take removes and returns the bookmark at a cursor. The caller has mu.
func (r *recentBookmarks) take(c Cursor) (b Bookmark, found bool) {
	i := slices.IndexFunc(r.list, func(b Bookmark) bool { return b.Cursor == c })
	if i < 0 {
		return Bookmark{Cursor: c}, false
	}
	b = r.list[i]
	r.list = slices.Delete(r.list, i, i+1)
	return b, true
}

// bookmarkAt returns the bookmark at a cursor that Poll returned, and keeps it for longer.
func (r *recentBookmarks) bookmarkAt(c Cursor) (b Bookmark, known bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if b, known = r.take(c); known {
		r.list = append(r.list, b)
	}
	return b, known
}

// NothingNew reports that a table has no row after a cursor that Poll returned, and that none has appeared behind it.
func (db *DB) NothingNew(ctx context.Context, table string, last Cursor) (nothing bool, err error) {
	if b, known := db.recent.bookmarkAt(last); known {
		err = db.One(ctx, "look for new rows", `
			SELECT toBool(`+lateness(last)+` = $1 AND ifNull((SELECT 1 FROM `+table+` WHERE `+NewSince(last)+` LIMIT 1), 0) = 0)
			FROM insert_receipts WHERE second = 0 OR second > $2`, []any{b.Lateness, last.second()}, &nothing)
	}
	return nothing, err
}

// Poll is Resume for a reader that keeps only the cursor. One that this pool did not return is taken as it is.
func (db *DB) Poll(ctx context.Context, last Cursor) (since, next Cursor, err error) {
	r := &db.recent
	bookmark, known := r.bookmarkAt(last)
	since, after, err := db.Resume(ctx, bookmark, PollOverlap)
	if err != nil {
		return 0, 0, err
	}
	if !known {
		since = last
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.list = append(r.list[max(0, len(r.list)+1-maxRecentBookmarks):], after)
	return since, after.Cursor, nil
}
