package tables

import (
	"context"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// SubjectStatements lists the statements of one window of a limit, for the subjects after the given one, in their order.
func (t Tables) SubjectStatements(ctx context.Context, of ledger.Account, window policy.Window, after string, most int) ([]Statement, error) {
	of.Subject = after
	return t.statements(ctx, of, `limit_name = {limit:String} AND subject > {subject:String} AND window_start = `+from+` AND window_end = `+to+`
		ORDER BY subject`, between(window), Page{Rows: most})
}

// StatementsAfter lists a tenant's statements that come after the given one: the latest windows first, and then by
// limit and subject. An empty limit picks all.
func (t Tables) StatementsAfter(ctx context.Context, tenant, limit string, after ledger.AccountWindow, most int) ([]Statement, error) {
	after.Tenant = tenant
	return t.statements(ctx, after.Account, `({only:String} = '' OR limit_name = {only:String}) AND window_start <= `+from+`
		AND (window_start < `+from+` OR (toString(limit_name), subject, window_end) > ({limit:String}, {subject:String}, `+to+`))
		ORDER BY window_start DESC, limit_name, subject, window_end`, between(after.Window).With("only", limit), Page{Rows: most})
}

// CurrentStatements lists a tenant's windows that hold an instant: those of its own accounts, and then those of
// `per` accounts, each by how much of its quota it has used.
func (t Tables) CurrentStatements(ctx context.Context, tenant string, at policy.Instant, page Page) ([]Statement, error) {
	return t.statements(ctx, ledger.Account{Tenant: tenant}, `window_start <= `+from+` AND window_end > `+from+`
		ORDER BY subject != '', used / greatest(quota, 1) DESC, limit_name, subject`, startingAt(at), page)
}
