// Package books holds billing's SQL: the projection of the billing topic, and the reads of the
// ledger that closing rests on. Every write may be repeated without changing anything.
package books

import (
	"context"
	"fmt"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/ext"
	chcolumn "github.com/ClickHouse/clickhouse-go/v2/lib/column"

	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

// Books reads and writes billing's tables.
type Books struct{ store *clickhouse.Store }

// New returns the books in a ledger's database.
func New(store *clickhouse.Store) *Books { return &Books{store} }

// each runs a query, and calls visit after scanning each row into the given variables.
func (b *Books) each(ctx context.Context, what, query string, args, into []any, visit func() error) error {
	failed := func(err error) error {
		if err == nil {
			return nil
		}
		return fmt.Errorf("ClickHouse: read %s: %w", what, err)
	}
	// Closing the rows would otherwise read a long result to its end.
	ctx, cancel := context.WithCancel(ctx)
	rows, err := b.store.Conn().Query(ctx, query, args...)
	if err != nil {
		cancel()
		return failed(err)
	}
	defer func() {
		cancel()
		_ = rows.Close()
	}()
	for rows.Next() {
		if err := rows.Scan(into...); err != nil {
			return failed(err)
		}
		if err := visit(); err != nil {
			return err
		}
	}
	return failed(rows.Err())
}

// column is the name and the type of a column of an external table.
type column struct {
	name string
	kind chcolumn.Type
}

// withTable sends rows along with a query, as the table `wanted`. Unlike a list in the query's text, it has no size limit.
func withTable(ctx context.Context, columns []column, rows [][]any) (context.Context, error) {
	defined := make([]func(*ext.Table) error, len(columns))
	for i, c := range columns {
		defined[i] = ext.Column(c.name, c.kind)
	}
	table, err := ext.NewTable("wanted", defined...)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		if err := table.Append(row...); err != nil {
			return nil, err
		}
	}
	return ch.Context(ctx, ch.WithExternalTable(table)), nil
}

const ofWantedTenants = `tenant IN (SELECT tenant FROM wanted)`

func withTenants(ctx context.Context, tenants []string) (context.Context, error) {
	return withNames(ctx, "tenant", tenants)
}

// withNames is withTable for one column of text.
func withNames(ctx context.Context, heading string, names []string) (context.Context, error) {
	rows := make([][]any, len(names))
	for i, name := range names {
		rows[i] = []any{name}
	}
	return withTable(ctx, []column{{heading, "String"}}, rows)
}

const (
	windowColumns = `tenant, limit_name, subject, toUnixTimestamp64Micro(window_start), toUnixTimestamp64Micro(window_end)`
	termsColumns  = `toUnixTimestamp64Micro(terms_since), policy_version, plan, quota, borrow_max, repay, overage_max`
	// The test of the tenant alone is the one that primary keys can use.
	ofWantedAccounts = ofWantedTenants + ` AND (tenant, limit_name, subject) IN (SELECT tenant, limit_name, subject FROM wanted)`
)

// withWindows also returns the earliest start among the windows.
func withWindows(ctx context.Context, windows []ledger.AccountWindow) (context.Context, policy.Instant, error) {
	rows, earliest := make([][]any, len(windows)), policy.Forever
	for i, w := range windows {
		rows[i] = []any{w.Tenant, w.Limit, w.Subject, w.Window.Start.Time(), w.Window.End.Time()}
		earliest = min(earliest, w.Window.Start)
	}
	ctx, err := withTable(ctx, []column{
		{"tenant", "String"}, {"limit_name", "String"}, {"subject", "String"},
		{"window_start", "DateTime64(6, 'UTC')"}, {"window_end", "DateTime64(6, 'UTC')"},
	}, rows)
	return ctx, earliest, err
}

func intoWindow(w *ledger.AccountWindow) []any {
	return []any{&w.Tenant, &w.Limit, &w.Subject, (*int64)(&w.Window.Start), (*int64)(&w.Window.End)}
}

func intoTerms(t *policy.Terms) []any {
	return []any{(*int64)(&t.Since), &t.PolicyVersion, &t.Plan, &t.Quota, &t.BorrowMax, &t.Repay, &t.OverageMax}
}

// instant is an instant in SQL.
func instant(i policy.Instant) string {
	return fmt.Sprintf("fromUnixTimestamp64Micro(toInt64(%d), 'UTC')", i)
}
