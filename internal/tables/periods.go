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

const ofTenantAndMonth = ofWantedTenant + ` AND ({month:String} = '' OR {month:String} = formatDateTime(first_day, '%Y-%m'))`

// Periods lists the closed periods of a tenant that begin in a month such as 2026-03, newest first.
// An empty tenant or month picks all.
func (t Tables) Periods(ctx context.Context, tenant, month string, page Page) ([]Period, error) {
	return t.periods(ctx, ofTenantAndMonth, chsql.Params{}.With("tenant", tenant).With("month", month), page)
}

// PeriodTotal adds up the amounts of some periods that are in one currency. They mean what those of a Period do.
type PeriodTotal struct{ Currency, Total, Adjusted, Owed string }

// PeriodTotals adds up all that Periods lists, on every page.
func (t Tables) PeriodTotals(ctx context.Context, tenant, month string) ([]PeriodTotal, error) {
	return chsql.All(ctx, t.db, "add up periods", `
		SELECT toString(currency) AS code, toString(sumIf(total, revision = 1)), toString(sumIf(total, revision > 1)), toString(sum(total))
		FROM postings FINAL WHERE currency != '' AND `+ofTenantAndMonth+` GROUP BY code ORDER BY code`,
		chsql.Params{}.With("tenant", tenant).With("month", month), func(p *PeriodTotal) []any { return []any{&p.Currency, &p.Total, &p.Adjusted, &p.Owed} })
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
	// PostedBefore is when the period had last had a posting before this line's. For the close it is the start of 1970.
	PostedAt, PostedBefore time.Time
}

// LinesOf lists the lines of a period's close and of its adjustments, in the order of their posting.
func (t Tables) LinesOf(ctx context.Context, p Period, page Page) ([]ChargeLine, error) {
	const ofPeriod = ` WHERE tenant = {tenant:String} AND period_start = ` + from
	return list(ctx, t, "read charges", `WITH (SELECT groupArray(toUnixTimestamp64Micro(posted_at)) FROM postings`+ofPeriod+`) AS posted
		SELECT kind, item, plan, limit_name, price, reference, units, toString(amount), currency, policy_version, subkind, toString(earned),
			posted_at, fromUnixTimestamp64Micro(arrayMax(arrayFilter(at -> at < toUnixTimestamp64Micro(posted_at), posted)), 'UTC')
		FROM charges`+ofPeriod+` ORDER BY posted_at, limit_name, subkind != 'term', item, subkind, reference, line_id`,
		startingAt(policy.InstantOf(p.Start)).With("tenant", p.Tenant), page, func(l *ChargeLine) []any {
			return []any{
				&l.Kind, &l.Item, &l.Plan, &l.Limit, &l.Price, &l.Reference, &l.Units, &l.Amount, &l.Currency, &l.Version, &l.Subkind, &l.Earned,
				&l.PostedAt, &l.PostedBefore,
			}
		})
}
