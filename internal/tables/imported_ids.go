package tables

import (
	"context"
	"fmt"

	"github.com/cespare/xxhash/v2"

	"quotaledger/internal/tables/chsql"
)

// HashOfID is the hash under which AllIDs and NewIDs give a tenant's id.
func HashOfID(tenant, id string) uint64 { return xxhash.Sum64String(tenant + "\x00" + id) }

// IDBookmark is where a reader of ids continues.
type IDBookmark struct{ chsql.Bookmark }

// CountIDs returns about how many ids AllIDs would give, without reading them.
func (t Tables) CountIDs(ctx context.Context) (count uint64, err error) {
	err = t.db.One(ctx, "count imported rows", `SELECT count() FROM imported_rows`, nil, &count)
	return count, err
}

// AllIDs visits the hash of every id for which ImportedRows has a row, some more than once.
func (t Tables) AllIDs(ctx context.Context, visit func(hash uint64)) (IDBookmark, error) {
	_, next, err := t.db.Resume(ctx, chsql.Bookmark{}, chsql.PollOverlap)
	if err != nil {
		return IDBookmark{}, err
	}
	const hashes = `SELECT xxHash64(concat(tenant, char(0), id)) AS hash FROM `
	ctx = chsql.WithSettings(ctx, chsql.Settings{"max_threads": 1})
	return IDBookmark{next}, t.eachHash(ctx, hashes+`imported_rows UNION ALL `+hashes+`voided_rows`, visit)
}

// NewIDs is AllIDs for the rows that have come since a bookmark. It is not complete if there are over so many, or if
// the database was restored, which may bring back rows that are only in the tables by id.
func (t Tables) NewIDs(ctx context.Context, last IDBookmark, most int, visit func(hash uint64)) (_ IDBookmark, complete bool, _ error) {
	since, next, err := t.db.Resume(ctx, last.Bookmark, chsql.PollOverlap)
	if err != nil || since == 0 {
		return last, false, err
	}
	read := 0
	err = t.eachHash(ctx, fmt.Sprintf(`SELECT hash FROM imported_ids WHERE %s LIMIT %d`, chsql.NewSince(since), most+1), func(hash uint64) {
		read++
		visit(hash)
	})
	return IDBookmark{next}, read <= most, err
}

func (t Tables) eachHash(ctx context.Context, query string, visit func(uint64)) error {
	var hash uint64
	return t.db.Each(ctx, "read the ids of imported rows", query, nil, []any{&hash}, func() error { visit(hash); return nil })
}

// Receipts returns a number that changes whenever a recorder has stored entries, unless it is of the first release.
func (t Tables) Receipts(ctx context.Context) (int64, error) { return t.db.Inserts(ctx) }
