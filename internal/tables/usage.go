package tables

import (
	"context"
	"fmt"
	"slices"
	"time"

	"quotaledger/internal/restate"
	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// Usage is what an account used and was granted in one window, on one day, under one set of terms.
type Usage struct {
	// At is when the usage was entered. It is 0 in what UsageBefore visits.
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

// EnteredUnbilled visits the usage and top-ups of shared and shadow limits in a span that no check made, in order: imports,
// less their voids, by the minute, and adjustments at their own time. It keeps those of the tenants, or all if there are none.
func (t Tables) EnteredUnbilled(ctx context.Context, tenants []string, span policy.Window, visit func(Usage) error) error {
	return t.sumUsage(ctx, tenants, `SELECT `+usageColumns+`, units AS used, granted,
			if(kind != 'adjustment', toInt64(toUnixTimestamp(toStartOfMinute(time))) * 1000000, toUnixTimestamp64Micro(time)) AS at
		FROM counted_charges WHERE kind IN ('import', 'void', 'adjustment') AND (tenant = '' OR shadow OR plan = '') AND `+recentDays(span.Start)+`
			AND time >= `+chsql.Instant(span.Start)+` AND time < `+chsql.Instant(span.End), nil, visit)
}

// TenantsWith returns the tenants that have an entry of one of the kinds in a span, sorted. Given tenants, it returns only those.
func (t Tables) TenantsWith(ctx context.Context, tenants []string, span policy.Window, kinds ...restate.Kind) ([]string, error) {
	ctx, wanted, err := ofTenants(ctx, tenants)
	if err != nil {
		return nil, err
	}
	names := make([]string, len(kinds))
	for i, kind := range kinds {
		names[i] = string(kind)
	}
	return chsql.All(ctx, t.db, "list tenants with entries", `
		SELECT DISTINCT tenant FROM entries WHERE tenant != '' AND has($1, toString(kind)) AND `+during(span)+` AND `+wanted+` ORDER BY tenant`,
		[]any{names}, intoName)
}
