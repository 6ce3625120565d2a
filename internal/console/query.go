package console

import (
	"context"
	"fmt"
	"time"

	ch "github.com/ClickHouse/clickhouse-go/v2"

	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

// The console shares ClickHouse with the recorder, and must never starve it.
const (
	pagesAtOnce = 8
	turnWait    = 5 * time.Second
	pageWait    = 30 * time.Second
	queryMemory = 2 << 30
	pageSize    = 50

	// The pages that lead to a rollback wait only so long for ClickHouse, and for a turn at it.
	glanceWait     = 10 * time.Second
	glanceTurnWait = time.Second
)

// readOnly has ClickHouse refuse writes, and stop a query that grows too large. The driver passes on the deadline.
func readOnly(ctx context.Context) context.Context {
	return ch.Context(ctx, ch.WithSettings(ch.Settings{"readonly": 2, "max_memory_usage": queryMemory}))
}

// SQL for the parameters that between binds.
const (
	from = `fromUnixTimestamp64Micro({from:Int64}, 'UTC')`
	to   = `fromUnixTimestamp64Micro({to:Int64}, 'UTC')`
)

// params are a query's {name:Type} parameters. They travel apart from its text, and the server binds them.
type params []any

func between(w policy.Window) params {
	return params{}.with("from", int64(w.Start)).with("to", int64(w.End))
}

func (p params) with(name string, value any) params {
	return append(p[:len(p):len(p)], ch.Named(name, value))
}

// selectRows returns at most limit rows of a query.
func selectRows[Row any](ctx context.Context, store *clickhouse.Store, limit int, query string, p params) ([]Row, error) {
	var rows []Row
	if err := store.Conn().Select(ctx, &rows, query+` LIMIT {most:UInt32}`, p.with("most", limit)...); err != nil {
		return nil, fmt.Errorf("ClickHouse: %w", err)
	}
	return rows, nil
}

// listing is one page of rows, with links to its neighbours.
type listing[Row any] struct {
	Rows           []Row
	Previous, Next string
}

// selectPage returns the page of a query that the visit asks for.
func selectPage[Row any](v *visit, store *clickhouse.Store, query string, p params) (listing[Row], error) {
	rows, err := selectRows[Row](v.ctx, store, pageSize+1, `SELECT * FROM (`+query+` LIMIT {skip:UInt32}, {most:UInt32})`, p.with("skip", v.skip()))
	return pageOf(v, rows), err
}

// pageOf takes the rows from the visit's page on.
func pageOf[Row any](v *visit, rows []Row) listing[Row] {
	l := listing[Row]{Rows: rows[:min(len(rows), pageSize)]}
	if v.page > 1 {
		l.Previous = v.change("page", v.page-1)
	}
	if len(rows) > pageSize && v.page < lastPage {
		l.Next = v.change("page", v.page+1)
	}
	return l
}
