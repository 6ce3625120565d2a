package tables

import (
	"context"

	"quotaledger/internal/tables/chsql"
)

// Overearned is a grant whose posted lines have earned more than they charged for it, or less than nothing.
type Overearned struct {
	Tenant, GrantID string
	// Paid and Earned are decimals in Currency.
	Paid, Earned, Currency string
}

// OverearnedGrants lists the first thousand.
func (t Tables) OverearnedGrants(ctx context.Context) ([]Overearned, error) {
	return chsql.All(ctx, t.db, "add up what grants have earned", `
		SELECT tenant, reference, toString(sumIf(amount, subkind = 'purchase') AS paid), toString(sum(earned) AS all_earned), toString(currency) AS code
		FROM charges WHERE subkind IN ('purchase', 'grant', 'expiry')
		GROUP BY tenant, reference, code HAVING all_earned > paid OR all_earned < 0 ORDER BY tenant, reference LIMIT 1000`, nil,
		func(o *Overearned) []any { return []any{&o.Tenant, &o.GrantID, &o.Paid, &o.Earned, &o.Currency} })
}
