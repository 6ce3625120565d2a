package tables

import (
	"context"
	"fmt"
	"slices"
	"time"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// Usage is what an account used and was granted in one window, on one day, under one set of terms.
type Usage struct {
	// At is when the usage was entered. Only EnteredUsage sets it.
	At policy.Instant
	ledger.AccountWindow
	Day policy.Day
	ledger.Usage
}

const usageColumns = `tenant, limit_name, subject, shadow, window_start, window_end, day,
	terms_since, policy_version, plan, quota, borrow_max, repay, overage_max`

// sumUsage sums the rows of a query that has usageColumns, used, granted and at. It keeps those of the
// tenants, or all if there are none. The tenants are $1, so the query's own arguments start at $2.
func (t Tables) sumUsage(ctx context.Context, tenants []string, query string, args []any, visit func(Usage) error) error {
	where := "true"
	if len(tenants) > 0 {
		where = "has($1, tenant)"
	}
	var u Usage
	into := slices.Concat(chsql.IntoAccount(&u.AccountWindow), chsql.IntoTerms(&u.Terms), []any{(*int64)(&u.At), (*int32)(&u.Day), &u.Used, &u.Granted})
	// Refunds come last, because a counter refunds no more than it holds.
	return t.db.Each(ctx, "read usage", `
		SELECT `+chsql.AccountColumns+`, `+chsql.TermsColumns+`, at, toInt32(day), sum(used) AS net, sum(granted)
		FROM (`+query+`) WHERE `+where+` GROUP BY ALL ORDER BY at, net < 0`,
		append([]any{append([]string{""}, tenants...)}, args...), into, func() error { return visit(u) })
}

// recentDays is a condition that holds for each day that can be a tenant's at an instant, or a later one.
func recentDays(at policy.Instant) string {
	return fmt.Sprintf("day >= toDate32('%s')", policy.DayOf(at.Time())-1)
}

// UsageBefore visits what the tenants, or all if there are none, used before an instant: in every window
// that is open then, in the named limits' windows that end after since, and in all windows of the limits
// with credit. Only the last days are read from the raw entries.
func (t Tables) UsageBefore(ctx context.Context, tenants []string, at, since policy.Instant, limits, withCredit []string, visit func(Usage) error) error {
	wanted := `(window_end > ` + chsql.Instant(at) + ` OR window_end > ` + chsql.Instant(since) + ` AND has($2, limit_name) OR has($3, limit_name))`
	return t.sumUsage(ctx, tenants, `
		SELECT `+usageColumns+`, used, granted, toInt64(0) AS at FROM usage_totals WHERE NOT `+recentDays(at)+` AND `+wanted+`
		UNION ALL
		SELECT `+usageColumns+`, units, granted, toInt64(0) FROM counted_charges
		WHERE `+recentDays(at)+` AND time >= `+chsql.Instant(at.Add(-72*time.Hour))+` AND time < `+chsql.Instant(at)+` AND `+wanted,
		[]any{append([]string{""}, limits...), append([]string{""}, withCredit...)}, visit)
}

// EnteredUsage visits the usage and top-ups in a span that no check made, in order: imports, less their
// voids, by the minute, and adjustments at their own time. It keeps those of the tenants, or all if there are none.
func (t Tables) EnteredUsage(ctx context.Context, tenants []string, span policy.Window, visit func(Usage) error) error {
	return t.sumUsage(ctx, tenants, `SELECT `+usageColumns+`, units AS used, granted,
			if(kind != 'adjustment', toInt64(toUnixTimestamp(toStartOfMinute(time))) * 1000000, toUnixTimestamp64Micro(time)) AS at
		FROM counted_charges WHERE kind IN ('import', 'void', 'adjustment') AND `+recentDays(span.Start)+`
			AND time >= `+chsql.Instant(span.Start)+` AND time < `+chsql.Instant(span.End), nil, visit)
}
