package tables

import (
	"context"
	"time"

	"quotaledger/internal/tables/chsql"
)

// Grant is a row of the view `grants`.
type Grant struct {
	ID, Limit, Subject string
	Rollover           bool
	StartsAt           time.Time
	// ExpiresAt is nil for a grant that never expires.
	ExpiresAt                    *time.Time
	Granted, Used, Expired, Left int64
	// Currency is set if those four are billionths of its unit.
	Currency string
	// Paid is a decimal as ClickHouse writes it.
	Paid, PaidCurrency string
	Actor, Reason      string
}

// Grants lists a tenant's grants: those with something left, and then the others, each latest first.
func (t Tables) Grants(ctx context.Context, tenant string, most int) ([]Grant, error) {
	return list(ctx, t, "read grants", `
		SELECT id, limit_name, subject, rollover, starts_at, expires_at, granted, used, expired, left, currency, toString(paid), paid_currency, actor, reason
		FROM grants WHERE tenant = {tenant:String} ORDER BY left = 0, starts_at DESC, limit_name, subject, id`,
		chsql.Params{}.With("tenant", tenant), Page{Rows: most}, func(g *Grant) []any {
			return []any{
				&g.ID, &g.Limit, &g.Subject, &g.Rollover, &g.StartsAt, &g.ExpiresAt, &g.Granted, &g.Used, &g.Expired, &g.Left,
				&g.Currency, &g.Paid, &g.PaidCurrency, &g.Actor, &g.Reason,
			}
		})
}

// Balance is what an account's grants have left.
type Balance struct {
	Limit, Subject, Currency string
	Left                     int64
}

// Balances lists those of a tenant's accounts that have or had a grant.
func (t Tables) Balances(ctx context.Context, tenant string, most int) ([]Balance, error) {
	return list(ctx, t, "read balances", `SELECT limit_name, subject, currency, sum(left) FROM grants WHERE tenant = {tenant:String}
		GROUP BY limit_name, subject, meter, currency ORDER BY limit_name, subject, meter`,
		chsql.Params{}.With("tenant", tenant), Page{Rows: most}, func(b *Balance) []any { return []any{&b.Limit, &b.Subject, &b.Currency, &b.Left} })
}
