package chsql_test

import (
	"database/sql"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quotaledger/internal/tables/chsql"
	"quotaledger/test/ledgertest"
)

func open(t *testing.T) *chsql.DB {
	store := ledgertest.Store(t)
	return (*chsql.DB)(store)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestStatements(t *testing.T) {
	db := open(t)

	t.Run("settings add up for reads and leave writes alone", func(t *testing.T) {
		ctx := chsql.WithSettings(chsql.WithSettings(t.Context(), chsql.Settings{"readonly": 2}), chsql.Settings{"max_block_size": 77})
		var got string
		must(t, db.One(ctx, "read settings", `SELECT concat(toString(getSetting('readonly')), ' ', toString(getSetting('max_block_size')))`, nil, &got))
		if got != "2 77" {
			t.Errorf("the read had the settings %q, want both", got)
		}
		must(t, db.Insert(ctx, "billing_progress", [][]any{{int64(1), int64(2), int64(3)}}))
	})

	t.Run("reads are sequentially consistent", func(t *testing.T) {
		var on bool
		if must(t, db.One(t.Context(), "read a setting", `SELECT toBool(getSetting('select_sequential_consistency'))`, nil, &on)); !on {
			t.Error("select_sequential_consistency is off")
		}
	})

	t.Run("a table that drops repeated inserts keeps ours", func(t *testing.T) {
		// This setting gives a plain table what replicated and Cloud tables have by default.
		must(t, db.Define(t.Context(), `CREATE TABLE twice (n UInt8) ENGINE = MergeTree ORDER BY n SETTINGS non_replicated_deduplication_window = 100`))
		for range 2 {
			must(t, db.Insert(t.Context(), "twice", [][]any{{uint8(1)}}))
			must(t, db.InsertSelect(t.Context(), "insert", `INSERT INTO twice SELECT 2 ORDER BY ALL`))
		}
		var n uint64
		if must(t, db.One(t.Context(), "count", `SELECT count() FROM twice`, nil, &n)); n != 4 {
			t.Errorf("it has %d rows of 4", n)
		}
	})

	t.Run("a row keeps nothing of the one before", func(t *testing.T) {
		type row struct {
			List     []uint64
			Optional *uint64
		}
		rows, err := chsql.All(t.Context(), db, "read rows", `SELECT [number], nullIf(number, 1) FROM numbers(3)`, nil,
			func(r *row) []any { return []any{&r.List, &r.Optional} })
		must(t, err)
		if diff := cmp.Diff([]row{{[]uint64{0}, new(uint64(0))}, {[]uint64{1}, nil}, {[]uint64{2}, new(uint64(2))}}, rows); diff != "" {
			t.Error(diff)
		}
	})

	t.Run("a failure names the server and the action once", func(t *testing.T) {
		var n uint64
		err := db.Failed("do more", db.One(t.Context(), "read nothing", `SELECT number FROM numbers(0)`, nil, &n))
		if !errors.Is(err, sql.ErrNoRows) || !strings.HasPrefix(err.Error(), "ClickHouse at "+db.Address()+": read nothing: sql:") {
			t.Errorf("without a row: %v", err)
		}
		if err := db.One(t.Context(), "read", `SELECT count() FROM absent`, nil, &n); !chsql.HasCode(err, chsql.UnknownTable) {
			t.Errorf("without the table: %v", err)
		}
	})

	t.Run("the visitor's error ends the read and is returned as it is", func(t *testing.T) {
		var n uint64
		enough := errors.New("enough")
		err := db.Each(t.Context(), "count", `SELECT number FROM numbers(1000)`, nil, []any{&n}, func() error { return enough })
		if !errors.Is(err, enough) || err.Error() != "enough" || n != 0 {
			t.Errorf("stopped at row %d with %v", n, err)
		}
	})
}
