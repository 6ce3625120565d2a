package tables

import (
	"context"
	"time"

	"quotaledger/internal/tables/chsql"
	"quotaledger/policy"
)

// Period is a closed period.
type Period struct {
	Tenant                 string
	Start, End             time.Time
	FirstDay, LastDay      time.Time
	ClosedAt               time.Time
	Currency               string
	Digest, PreviousDigest string
	// Total is the amount at the close, Adjusted the sum of the adjustments since, and Owed both
	// together. Each is a decimal as ClickHouse writes it.
	Total, Adjusted, Owed string
	// Others has the sum of the adjustments in each other currency than the close's, as a decimal.
	// A back-dated change of plan brings those about.
	Others map[string]string
}

// periods lists the closed periods that meet a condition, newest first.
func (t Tables) periods(ctx context.Context, where string, p chsql.Params, page Page) ([]Period, error) {
	return list(ctx, t, "read periods", `
		SELECT tenant, period_start, period_end, first_day, last_day, closed_at, currency, digest, previous_digest,
			toString(total), toString(sums[toString(currency)] AS adjusted), toString(total + adjusted),
			CAST(mapFilter((code, sum) -> code != currency, sums), 'Map(String, String)')
		FROM (SELECT * FROM periods WHERE `+where+`) AS p
		LEFT JOIN (
			SELECT tenant, period_start, mapFromArrays(groupArray(code), groupArray(in_code)) AS sums
			FROM (SELECT tenant, period_start, toString(currency) AS code, sum(amount) AS in_code FROM charges WHERE kind = 'adjustment' GROUP BY ALL)
			GROUP BY tenant, period_start
		) AS a USING (tenant, period_start)
		ORDER BY first_day DESC, tenant`, p, page, func(p *Period) []any {
		return []any{&p.Tenant, &p.Start, &p.End, &p.FirstDay, &p.LastDay, &p.ClosedAt, &p.Currency, &p.Digest, &p.PreviousDigest, &p.Total, &p.Adjusted, &p.Owed, &p.Others}
	})
}

// Periods lists the closed periods of a tenant that begin in a month such as 2026-03, newest first.
// An empty tenant or month picks all.
func (t Tables) Periods(ctx context.Context, tenant, month string, page Page) ([]Period, error) {
	return t.periods(ctx, `({tenant:String} = '' OR {tenant:String} = tenant) AND ({month:String} = '' OR {month:String} = formatDateTime(first_day, '%Y-%m'))`,
		chsql.Params{}.With("tenant", tenant).With("month", month), page)
}

// TenantPeriods lists the closed periods of exactly one tenant, newest first.
func (t Tables) TenantPeriods(ctx context.Context, tenant string, most int) ([]Period, error) {
	return t.periods(ctx, `tenant = {tenant:String}`, chsql.Params{}.With("tenant", tenant), Page{Rows: most})
}

// PeriodAt returns a tenant's closed period that holds an instant, or nil.
func (t Tables) PeriodAt(ctx context.Context, tenant string, at policy.Instant) (*Period, error) {
	return first(t.periods(ctx, `tenant = {tenant:String} AND period_start <= `+from+` AND period_end > `+from,
		startingAt(at).With("tenant", tenant), Page{Rows: 1}))
}

// ChargeLine is a row of the view `charges`.
type ChargeLine struct {
	// Kind differs from Item only for an adjustment, where Item is the kind of line that it adjusts.
	Kind, Item                    string
	Plan, Limit, Price, Reference string
	Units                         int64
	Subkind                       string
	// Amount and Earned are decimals as ClickHouse writes them.
	Amount, Earned, Currency string
	Version                  uint32
}

// LinesOf lists the lines of a period's close and of its adjustments, in the order of their posting.
func (t Tables) LinesOf(ctx context.Context, p Period, most int) ([]ChargeLine, error) {
	return list(ctx, t, "read charges", `SELECT kind, item, plan, limit_name, price, reference, units, toString(amount), currency, policy_version, subkind, toString(earned)
		FROM charges WHERE tenant = {tenant:String} AND period_start = `+from+` ORDER BY posted_at, limit_name, subkind != 'term', item, subkind, reference, line_id`,
		startingAt(policy.InstantOf(p.Start)).With("tenant", p.Tenant), Page{Rows: most}, func(l *ChargeLine) []any {
			return []any{&l.Kind, &l.Item, &l.Plan, &l.Limit, &l.Price, &l.Reference, &l.Units, &l.Amount, &l.Currency, &l.Version, &l.Subkind, &l.Earned}
		})
}
