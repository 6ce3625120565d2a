package chsql

import (
	"context"
	"strings"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

var insertSettings = Settings{
	// An insert that has returned is on disk: the tables fsync, and nothing waits in a server's buffer.
	"async_insert": 0,
	// No row waits in a server's queue for a shard either.
	"distributed_foreground_insert": 1,
	// The tables make repeats harmless themselves, and two receipts that are alike must both count.
	"insert_deduplicate": 0,
	// An import may span any number of months.
	"max_partitions_per_insert_block": 0,
	// Batches arrive with their repeats already removed.
	"optimize_on_insert": 0,
	// Under 24.8's default, a tuple is stored by its elements' names and not their order, so a fold would lose fields.
	"enable_named_columns_in_function_tuple": 0,
	// The server builds dictionaries from plain strings faster than the client does.
	"low_cardinality_allow_in_native_format": 0,
}

// insert runs an insert with its settings. Every insert passes through here.
func (db *DB) insert(ctx context.Context, action string, run func(context.Context) error) error {
	server, err := db.serverFacts(ctx)
	if err == nil {
		ctx = ch.Context(ctx, ch.WithSettings(server.inserting(db.options.Settings)))
		_, err = awaitingQuorum(ctx, func() (struct{}, error) { return struct{}{}, run(ctx) })
	}
	return db.Failed(action, err)
}

// Insert adds rows to a table, which is written as "name" or "name (column, ...)".
func (db *DB) Insert(ctx context.Context, table string, rows [][]any) error {
	if len(rows) == 0 {
		return nil
	}
	return db.InsertBatch(ctx, table, func(batch driver.Batch) error {
		for _, row := range rows {
			if err := batch.Append(row...); err != nil {
				return err
			}
		}
		return nil
	})
}

// InsertBatch is Insert for a caller that fills the batch itself, such as a column at a time.
func (db *DB) InsertBatch(ctx context.Context, table string, fill func(driver.Batch) error) error {
	name, _, _ := strings.Cut(table, " ")
	return db.insert(ctx, "insert into "+name, func(ctx context.Context) error {
		batch, err := db.conn.PrepareBatch(ctx, "INSERT INTO "+table)
		if err != nil {
			return err
		}
		defer func() { _ = batch.Close() }()
		if err := fill(batch); err != nil {
			return err
		}
		return batch.Send()
	})
}

// InsertSelect runs an INSERT ... SELECT.
func (db *DB) InsertSelect(ctx context.Context, action, statement string, args ...any) error {
	return db.insert(ctx, action, func(ctx context.Context) error { return db.conn.Exec(ctx, statement, args...) })
}

// InsertSelectAlone is InsertSelect, unless the server is running the same action in this database already.
func (db *DB) InsertSelectAlone(ctx context.Context, action, statement string) (ran bool, err error) {
	err = db.insert(ctx, action, func(ctx context.Context) error {
		return db.conn.Exec(ch.Context(ctx, ch.WithQueryID(db.Name()+": "+action)), statement)
	})
	if HasCode(err, alreadyRunning) {
		return false, nil
	}
	return err == nil, err
}

// Define runs a statement that changes the schema. It returns the driver's error, for the migration to explain.
func (db *DB) Define(ctx context.Context, statement string, args ...any) error {
	return db.conn.Exec(ctx, statement, args...)
}
