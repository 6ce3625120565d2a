package tables

import (
	"context"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
)

// Overdrawn is a window whose corrections take back more Units than it has used.
type Overdrawn struct {
	ledger.AccountWindow
	Units int64
	// Currency is empty unless the units are money.
	Currency string
}

// OverdrawnWindows returns the first thousand. It looks only at quotas that have had a correction, since
// any other is below 0 only while a settlement is ahead of its decision.
func (t Tables) OverdrawnWindows(ctx context.Context) ([]Overdrawn, error) {
	return chsql.All(ctx, t.db, "read overdrawn windows", `
		SELECT `+chsql.AccountColumns+`, -sum(used) AS units, max(currency) FROM usage_totals AS t
		LEFT JOIN money_meters AS m USING (policy_version, meter)
		WHERE NOT shadow AND tenant IN (SELECT tenant FROM adjustments WHERE usage < 0)
			AND (tenant, limit_name) IN (SELECT tenant, limit_name FROM adjustments WHERE usage < 0)
		GROUP BY ALL HAVING units > 0 ORDER BY ALL LIMIT 1000`, nil,
		func(o *Overdrawn) []any { return append(chsql.IntoAccount(&o.AccountWindow), &o.Units, &o.Currency) })
}
