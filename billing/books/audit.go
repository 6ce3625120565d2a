package books

import (
	"context"
	"slices"

	"quotaledger/internal/tables/chsql"
	"quotaledger/policy"
)

// EntriesBehind visits the usage that each posting's ranges of entries add up to, in the order of
// Usage. It reads the entries themselves, not their tallies. The index is the posting's in the list.
func (b *Books) EntriesBehind(ctx context.Context, postings []Posted, visit func(index int, u DayUsage)) error {
	var rows [][]any
	span := policy.Window{Start: policy.Forever}
	for i, p := range postings {
		span = policy.Window{Start: min(span.Start, p.PeriodStart), End: max(span.End, p.PeriodEnd)}
		for _, r := range p.Ranges {
			rows = append(rows, []any{
				int64(i), p.Tenant, r.Stream, r.FirstSeq, r.LastSeq, p.PeriodStart.Time(), p.PeriodEnd.Time(), int32(p.LastDay),
			})
		}
	}
	if len(rows) == 0 {
		return nil
	}
	ctx, err := chsql.WithTable(ctx, "wanted", []chsql.Column{
		{Name: "posting", Type: "Int64"}, {Name: "tenant", Type: "String"}, {Name: "stream", Type: "String"}, {Name: "first_seq", Type: "UInt64"}, {Name: "last_seq", Type: "UInt64"},
		{Name: "period_start", Type: "DateTime64(6, 'UTC')"}, {Name: "period_end", Type: "DateTime64(6, 'UTC')"}, {Name: "last_day", Type: "Int32"},
	}, rows)
	if err != nil {
		return err
	}
	inRanges := func(named string) string {
		return `SELECT posting, tenant, ` + dayOrder + `, units, granted, ` + chsql.PricedColumns + `, tally_name, time, stream, seq, place
			FROM (
				SELECT * FROM entry_charges FINAL WHERE named = ` + named + ` AND NOT shadow AND ` + ofWantedTenants + `
				AND window_end > ` + chsql.Instant(span.Start) + ` AND window_start < ` + chsql.Instant(span.End) + `
			) AS c JOIN wanted AS w USING (tenant, stream)
			WHERE seq BETWEEN first_seq AND last_seq AND window_end > period_start
				AND (window_end <= period_end OR (window_start < period_end AND toInt32(day) <= last_day))`
	}
	var index int64
	var u DayUsage
	var priced chsql.Priced
	return b.db().Each(ctx, "read the entries behind closes", `
		SELECT posting, `+windowColumns+`, toInt32(day), `+chsql.TermsColumns+`, sum(units), sum(granted), `+chsql.PricedSums+`
		FROM (`+inRanges("false")+` UNION ALL (`+inRanges("true")+`
			ORDER BY time, stream, seq, place LIMIT 1 BY posting, limit_name, subject, window_start, window_end, tally_name))
		GROUP BY posting, tenant, `+dayOrder+` ORDER BY posting, `+dayOrder,
		nil, slices.Concat([]any{&index}, intoDayUsage(&u), priced.Into()), func() error {
			u.Priced = priced.List()
			visit(int(index), u)
			return nil
		})
}

// ExpiredUntil returns, for each stream whose first entries have expired, the last of those.
func (b *Books) ExpiredUntil(ctx context.Context) (map[string]uint64, error) {
	expired := map[string]uint64{}
	var stream string
	var last uint64
	err := b.db().Each(ctx, "read expired entries", `SELECT stream, max(last_seq) FROM stream_runs WHERE expired GROUP BY stream`,
		nil, []any{&stream, &last}, func() error { expired[stream] = last; return nil })
	return expired, err
}

// Unprojected visits the events that no stored row agrees with, up to a limit.
func (b *Books) Unprojected(ctx context.Context, limit int, visit func(id, eventType, tenant string)) error {
	var id, eventType, tenant string
	// The set of events is chosen first. Each event is stored after its posting or statement, so if a
	// later read finds no row for one of them, the row is really missing and not merely late.
	next, err := b.NextOffsets(ctx)
	if err != nil {
		return err
	}
	var rows [][]any
	for partition, offset := range next {
		rows = append(rows, []any{partition, offset})
	}
	if len(rows) == 0 {
		return nil
	}
	if ctx, err = chsql.WithTable(ctx, "wanted", []chsql.Column{{Name: "partition", Type: "Int32"}, {Name: "next", Type: "Int64"}}, rows); err != nil {
		return err
	}
	return b.db().Each(ctx, "read billing events", `
		WITH JSONExtract(event, 'data', 'Tuple(digest String, quota Int64, granted Int64, repaid Int64, used Int64, included Int64,
			borrowed Int64, overage Int64, excess Int64, approximate Int64, repay_units Int64, credited Int64)') AS d
		SELECT event_id, type, tenant FROM billing_event_records AS e FINAL JOIN wanted USING partition
		WHERE offset < next AND multiIf(
			startsWith(type, 'quotaledger.period.'), cityHash64(event_id, d.1) NOT IN (SELECT cityHash64(event_id, digest) FROM postings FINAL),
			startsWith(type, 'quotaledger.statement.'), cityHash64(event_id, d.2, d.3, d.4, d.5, d.6, d.7, d.8, d.9, d.10, d.11, d.12) NOT IN (
				SELECT cityHash64(event_id, quota, granted, repaid, used, included, borrowed, overage, excess, approximate, repay_units, credited)
				FROM statement_revisions FINAL),
			startsWith(type, 'quotaledger.grant.'), cityHash64(event) NOT IN (SELECT cityHash64(event) FROM grant_event_records),
			false)
		ORDER BY partition, offset LIMIT $1`,
		[]any{limit}, []any{&id, &eventType, &tenant}, func() error { visit(id, eventType, tenant); return nil })
}
