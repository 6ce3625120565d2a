package books

import (
	"context"
	"slices"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// Change says how far back in a tenant's past new rows reach. For usage that is Day, on the tenant's
// calendar, and IsDay is set. For a credit, a debit or a tenant record it is At.
type Change struct {
	Tenant string
	IsDay  bool
	Day    policy.Day
	At     policy.Instant
}

// Changes visits what ClickHouse has got since an instant that can change a period: usage, credits
// and debits, and tenant records. A tenant may come more than once.
func (b *Books) Changes(ctx context.Context, since policy.Instant, visit func(Change)) error {
	isNew := chsql.NewSince(chsql.Cursor(since))
	var c Change
	return b.db().Each(ctx, "read changes to periods", `
		SELECT tenant, true, toInt32(min(day)), toInt64(0) FROM tallies WHERE `+isNew+` AND NOT shadow AND tenant != '' GROUP BY tenant
		UNION ALL
		SELECT tenant, false, toInt32(0), toUnixTimestamp64Micro(min(time)) FROM adjustment_entries WHERE `+isNew+` AND amount != '' GROUP BY tenant
		UNION ALL
		SELECT tenant, false, toInt32(0), toUnixTimestamp64Micro(min(time)) FROM tenant_records WHERE `+isNew+` GROUP BY tenant`,
		nil, []any{&c.Tenant, &c.IsDay, (*int32)(&c.Day), (*int64)(&c.At)}, func() error { visit(c); return nil })
}

// ActiveTenants visits the tenants with usage, credits or debits since an instant.
func (b *Books) ActiveTenants(ctx context.Context, since policy.Instant, visit func(tenant string)) error {
	var tenant string
	return b.db().Each(ctx, "read active tenants", `
		SELECT DISTINCT tenant FROM usage_totals WHERE NOT shadow AND tenant != '' AND window_end > `+chsql.Instant(since)+`
		UNION DISTINCT SELECT tenant FROM adjustment_entries WHERE time >= `+chsql.Instant(since),
		nil, []any{&tenant}, func() error { visit(tenant); return nil })
}

// DayUsage is what an account used in one window, on one day, under one set of terms.
type DayUsage struct {
	ledger.AccountWindow
	Day policy.Day
	ledger.Usage
	// Ranges hold the entries that it comes from.
	Ranges []event.Range
	// Priced is what the usage of a money meter is made of, in the order of terms and prices. Used may have a remainder besides.
	Priced []policy.Priced
}

const dayOrder = `limit_name, subject, window_start, window_end, day, terms_since, policy_version, plan, quota, borrow_max, repay, overage_max`

func intoDayUsage(u *DayUsage) []any {
	into := append(intoWindow(&u.AccountWindow), (*int32)(&u.Day))
	return append(append(into, chsql.IntoTerms(&u.Terms)...), &u.Used, &u.Granted)
}

// Usage visits the tenants' usage in the windows that overlap a span, in order. It reads the tallies
// and not the daily totals, so that the units and the ranges of entries are from one moment.
func (b *Books) Usage(ctx context.Context, tenants []string, span policy.Window, visit func(DayUsage) error) error {
	ctx, err := withTenants(ctx, tenants)
	if err != nil {
		return err
	}
	var u DayUsage
	var priced chsql.Priced
	var streams []string
	var firsts, lasts []uint64
	return b.db().Each(ctx, "read usage", `
		SELECT `+windowColumns+`, toInt32(day), `+chsql.TermsColumns+`, sum(spent - refunded), sum(granted),
			(minMap([toString(stream)], [if(name = '', first_seq, seq)]) AS firsts).1, firsts.2, maxMap([toString(stream)], [seq]).2,
			`+chsql.PricedSums+`
		FROM tallies FINAL
		WHERE `+ofWantedTenants+` AND NOT shadow AND window_end > `+chsql.Instant(span.Start)+` AND window_start < `+chsql.Instant(span.End)+`
		GROUP BY tenant, `+dayOrder+` ORDER BY tenant, `+dayOrder,
		nil, slices.Concat(intoDayUsage(&u), []any{&streams, &firsts, &lasts}, priced.Into()), func() error {
			u.Priced, u.Ranges = priced.List(), make([]event.Range, len(streams))
			for i, stream := range streams {
				u.Ranges[i] = event.Range{Stream: stream, FirstSeq: firsts[i], LastSeq: lasts[i]}
			}
			return visit(u)
		})
}

// Repaid returns what the tenants' windows that end after an instant give up for earlier ones.
func (b *Books) Repaid(ctx context.Context, tenants []string, after policy.Instant) (map[Opening]int64, error) {
	ctx, err := withTenants(ctx, tenants)
	if err != nil {
		return nil, err
	}
	repaid := map[Opening]int64{}
	var o Opening
	var units int64
	err = b.db().Each(ctx, "read repayments", `
		SELECT tenant, limit_name, subject, toUnixTimestamp64Micro(repay_window_start), sum(repay_units)
		FROM statement_revisions FINAL
		WHERE `+ofWantedTenants+` AND repay_units != 0 AND repay_window_start >= `+chsql.Instant(after.Add(-policy.LongestPeriod))+` GROUP BY ALL`,
		nil, []any{&o.Tenant, &o.Limit, &o.Subject, (*int64)(&o.Start), &units}, func() error { repaid[o] = units; return nil })
	return repaid, err
}

// Unclosed visits each tenant with usage or a close, or only the named one. It gives the first day
// with usage outside its closed periods, or 0, and the end of its last closed period, or 0.
func (b *Books) Unclosed(ctx context.Context, only string, visit func(tenant string, firstDay policy.Day, closedUntil policy.Instant)) error {
	var tenant string
	var firstDay policy.Day
	var closedUntil policy.Instant
	return b.db().Each(ctx, "read unclosed periods", `
		SELECT tenant, minIf(day, has_usage AND NOT arrayExists(c -> day BETWEEN c.1 AND c.2, closed)), max(closed_until)
		FROM (
			SELECT DISTINCT tenant, toInt32(t.day) AS day, true AS has_usage FROM usage_totals AS t WHERE NOT shadow AND tenant != '' AND ($1 = '' OR tenant = $1)
			GROUP BY tenant, limit_name, subject, window_start, t.day, terms_since, policy_version, plan HAVING sum(used) != 0 OR sum(granted) != 0
		) AS u FULL JOIN (
			SELECT tenant, groupUniqArray((toInt32(first_day), toInt32(last_day))) AS closed, toUnixTimestamp64Micro(max(period_end)) AS closed_until
			FROM postings WHERE $1 = '' OR tenant = $1 GROUP BY tenant
		) AS p USING tenant
		GROUP BY tenant`,
		[]any{only}, []any{&tenant, (*int32)(&firstDay), (*int64)(&closedUntil)},
		func() error { visit(tenant, firstDay, closedUntil); return nil })
}
