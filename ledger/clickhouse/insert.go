package clickhouse

import (
	"context"
	"slices"
	"strings"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

var insertSettings = ch.Settings{
	// An insert that has returned is on disk: the tables fsync, and nothing waits in a server's buffer.
	"async_insert": 0,
	// Nor in its queue for a shard.
	"distributed_foreground_insert": 1,
	// The tables make repeats harmless themselves, and a repeat must renew `inserted_at`.
	"insert_deduplicate": 0,
	// An import may span any number of months.
	"max_partitions_per_insert_block": 0,
	// Batches arrive with their repeats already removed.
	"optimize_on_insert": 0,
	// The server builds dictionaries from plain strings faster than the client does.
	"low_cardinality_allow_in_native_format": 0,
}

// Insert adds rows to a table, which is written as "name" or "name (column, ...)". When it returns
// nil they are on disk, if the table sets fsync_after_insert.
func (s *Store) Insert(ctx context.Context, table string, rows [][]any) error {
	if len(rows) == 0 {
		return nil
	}
	return s.send(ctx, table, func(batch driver.Batch) error {
		for _, row := range rows {
			if err := batch.Append(row...); err != nil {
				return err
			}
		}
		return nil
	})
}

// column is one column of a batch: its name, and how to fill it from the rows.
type column[Row any] struct {
	name string
	fill func(driver.BatchColumn, []Row) error
}

// field is a column with one value for each row, appended as one slice.
func field[Row, Value any](name string, of func(*Row) Value) column[Row] {
	return column[Row]{name, func(to driver.BatchColumn, rows []Row) error {
		values := make([]Value, len(rows))
		for i := range rows {
			values[i] = of(&rows[i])
		}
		return to.Append(values)
	}}
}

// rowsPerFill is few enough rows to stay in the processor's cache while each column reads them.
const rowsPerFill = 256

func insertColumns[Row any](ctx context.Context, s *Store, table string, columns []column[Row], rows []Row) error {
	if len(rows) == 0 {
		return nil
	}
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = c.name
	}
	return s.send(ctx, table+" ("+strings.Join(names, ", ")+")", func(batch driver.Batch) error {
		for rows := range slices.Chunk(rows, rowsPerFill) {
			for i, c := range columns {
				if err := c.fill(batch.Column(i), rows); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (s *Store) send(ctx context.Context, table string, fill func(driver.Batch) error) error {
	name, _, _ := strings.Cut(table, " ")
	batch, err := s.conn.PrepareBatch(ch.Context(ctx, ch.WithSettings(insertSettings)), "INSERT INTO "+table)
	if err != nil {
		return s.failed("insert into "+name, err)
	}
	defer func() { _ = batch.Close() }()
	if err = fill(batch); err == nil {
		err = batch.Send()
	}
	return s.failed("insert into "+name, err)
}
