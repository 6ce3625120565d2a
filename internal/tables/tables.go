// Package tables has the typed reads and writes of ClickHouse that are not public API.
//
// SQL stands in three packages and nowhere else, and a test holds the product to that:
//
//   - ledger/clickhouse has the schema, the entries, the tallies and the streams.
//   - billing/books has billing's accounting records.
//   - This package has all others, with a file for each group of tables. A new query belongs here,
//     because every name that the other two export is a promise to users.
//
// All three send their statements through chsql. This package imports nothing above ledger/, so any
// role may use it.
package tables

import (
	"context"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

// Tables reads and writes the tables of one ledger.
type Tables struct {
	db *chsql.DB
	// history is set by DrawingCredit.
	history *policy.History
}

// Of returns the tables of a store. It does no I/O.
func Of(store *clickhouse.Store) Tables { return Tables{db: (*chsql.DB)(store)} }

// ReadOnly has ClickHouse refuse any read of the returned context that would change something, and
// stop one that needs more memory than the given bytes. The driver passes on the context's deadline.
func ReadOnly(ctx context.Context, maxBytes int) context.Context {
	return chsql.WithSettings(ctx, chsql.Settings{"readonly": 2, "max_memory_usage": maxBytes})
}

// InBackground is ReadOnly for the reads that tenants may ask for. Each query gets one thread, and sorts and groups on disk
// before it runs out of memory. If ClickHouse may lower a thread's priority, it gets half of another's share of a
// processor: with much less, a busy ClickHouse would let the smallest read run out of time.
func InBackground(ctx context.Context, maxBytes int) context.Context {
	return chsql.WithSettings(ReadOnly(ctx, maxBytes), chsql.Settings{
		"max_threads": 1, "os_thread_priority": 3, "max_bytes_before_external_sort": maxBytes / 4, "max_bytes_before_external_group_by": maxBytes / 4,
	})
}

// TooCostly reports whether ClickHouse stopped a query for its time or its memory.
func TooCostly(err error) bool {
	return chsql.HasCode(err, chsql.TimeoutExceeded, chsql.MemoryExceeded)
}
