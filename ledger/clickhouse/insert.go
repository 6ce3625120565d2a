package clickhouse

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// Insert adds rows to a table, which is written as "name" or "name (column, ...)". When it returns
// nil they are on disk, if the table sets fsync_after_insert.
func (s *Store) Insert(ctx context.Context, table string, rows [][]any) error {
	return s.db().Insert(ctx, table, rows)
}

// column is one column of a batch: its name, and how to fill it from the rows.
type column[Row any] struct {
	name string
	fill func(driver.BatchColumn, []Row) error
	// blank reports that each of the rows has the zero value. A column that is blank throughout is left out
	// of an insert, so only a time, which is never blank, may have a DEFAULT in its table.
	blank func([]Row) bool
}

// field is a column with one value for each row, appended as one slice.
func field[Row any, Value comparable](name string, of func(*Row) Value) column[Row] {
	fill := func(to driver.BatchColumn, rows []Row) error {
		values := make([]Value, len(rows))
		for i := range rows {
			values[i] = of(&rows[i])
		}
		return to.Append(values)
	}
	return column[Row]{name, fill, func(rows []Row) bool {
		var zero Value
		for i := range rows {
			if of(&rows[i]) != zero {
				return false
			}
		}
		return true
	}}
}

// list is an array column with a value for each element of a row's list. It appends row by row,
// which is the driver's one way to take arrays without reflection.
func list[Row, Element, Value any](name string, elements func(*Row) []Element, of func(Element) Value) column[Row] {
	fill := func(to driver.BatchColumn, rows []Row) error {
		var values []Value
		var none any = []Value{}
		for i := range rows {
			values = values[:0]
			for _, element := range elements(&rows[i]) {
				values = append(values, of(element))
			}
			row := none
			if len(values) > 0 {
				row = values
			}
			if err := to.AppendRow(row); err != nil {
				return err
			}
		}
		return nil
	}
	return column[Row]{name, fill, func(rows []Row) bool {
		for i := range rows {
			if len(elements(&rows[i])) > 0 {
				return false
			}
		}
		return true
	}}
}

func itself[Value any](v Value) Value { return v }

// stamped adds the column that cursors go by.
func stamped[Row any](columns []column[Row], stamp time.Time) []column[Row] {
	return append(slices.Clip(columns), field("inserted_at", func(*Row) time.Time { return stamp }))
}

// rowsPerFill is few enough rows to stay in the processor's cache while each column reads them.
const rowsPerFill = 256

// withoutBlanks returns the columns in which some row has a value. In most batches that is half of them.
func withoutBlanks[Row any](columns []column[Row], rows []Row) []column[Row] {
	blanks := slices.Clone(columns)
	for rows := range slices.Chunk(rows, rowsPerFill) {
		blanks = slices.DeleteFunc(blanks, func(c column[Row]) bool { return !c.blank(rows) })
	}
	return slices.DeleteFunc(slices.Clone(columns), func(c column[Row]) bool {
		return slices.ContainsFunc(blanks, func(blank column[Row]) bool { return blank.name == c.name })
	})
}

func insertColumns[Row any](ctx context.Context, s *Store, table string, columns []column[Row], rows []Row) error {
	if len(rows) == 0 {
		return nil
	}
	columns = withoutBlanks(columns, rows)
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = c.name
	}
	return s.db().InsertBatch(ctx, table+" ("+strings.Join(names, ", ")+")", func(batch driver.Batch) error {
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
