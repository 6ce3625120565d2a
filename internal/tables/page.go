package tables

import (
	"context"

	"quotaledger/internal/tables/chsql"
	"quotaledger/policy"
)

// Page is a part of an ordered result: at most Rows rows, after the first Skip.
type Page struct{ Skip, Rows int }

// list returns a page of a query. Its parameters may hold what a visitor typed, so the server binds them.
func list[Row any](ctx context.Context, t Tables, action, query string, p chsql.Params, page Page, into func(*Row) []any) ([]Row, error) {
	return chsql.All(ctx, t.db, action, query+` LIMIT {skip:UInt32}, {most:UInt32}`, p.With("skip", page.Skip).With("most", page.Rows), into)
}

// first returns the first of some rows, or nil if there are none.
func first[Row any](rows []Row, err error) (*Row, error) {
	if len(rows) == 0 {
		return nil, err
	}
	return &rows[0], err
}

// intoName scans the one column of a query of names.
func intoName(name *string) []any { return []any{name} }

// SQL for the parameters that startingAt and between bind.
const (
	from = `fromUnixTimestamp64Micro({from:Int64}, 'UTC')`
	to   = `fromUnixTimestamp64Micro({to:Int64}, 'UTC')`
)

// ofWantedTenant picks the rows of the parameter `tenant`, or of all tenants if it is empty.
const ofWantedTenant = `({tenant:String} = '' OR tenant = {tenant:String})`

func startingAt(i policy.Instant) chsql.Params { return chsql.Params{}.With("from", int64(i)) }

func between(w policy.Window) chsql.Params { return startingAt(w.Start).With("to", int64(w.End)) }
