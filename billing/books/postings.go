package books

import (
	"context"
	"fmt"
	"slices"

	"github.com/shopspring/decimal"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// Posted is a posting as the books hold it.
type Posted struct {
	event.Posting
	At policy.Instant
	// StoredID is the event id that the views show.
	StoredID string
}

// lists are a posting's lines and ranges, a column at a time.
type lists struct {
	ids, kinds, plans, limits, prices, references, adjusts, streams []string
	units                                                           []int64
	amounts                                                         []decimal.Decimal
	versions                                                        []uint32
	firsts, lasts                                                   []uint64
	// These are empty for a posting that has no row in `posting_details`.
	subkinds           []string
	earned, unitPrices []decimal.Decimal
}

// detailRows returns the posting's row of `posting_details`, if it needs one.
func detailRows(p *event.Posting, at policy.Instant) [][]any {
	if !slices.ContainsFunc(p.Lines, func(l event.Line) bool { return l.Subkind != "" }) {
		return nil
	}
	var c lists
	for _, l := range p.Lines {
		c.subkinds, c.earned, c.unitPrices = append(c.subkinds, string(l.Subkind)), append(c.earned, stored(l.Earned)), append(c.unitPrices, stored(l.UnitPrice))
	}
	return [][]any{{
		p.Tenant, p.PeriodStart.Time(), p.Revision, p.PeriodEnd.Time(), policy.Day(p.FirstDay).Time(), at.Time(), c.subkinds, c.earned, c.unitPrices,
	}}
}

const detailColumns = `posting_details (tenant, period_start, revision, period_end, first_day, posted_at, line_subkinds, line_earned, line_unit_prices)`

func postingRow(p *event.Posting, at policy.Instant) []any {
	var c lists
	for _, l := range p.Lines {
		c.ids, c.kinds, c.plans = append(c.ids, l.ID), append(c.kinds, string(l.Kind)), append(c.plans, l.Plan)
		c.limits, c.prices, c.references = append(c.limits, l.Limit), append(c.prices, l.Price), append(c.references, l.Reference)
		c.units, c.amounts = append(c.units, l.Units), append(c.amounts, stored(l.Amount))
		c.versions, c.adjusts = append(c.versions, l.PolicyVersion), append(c.adjusts, l.Adjusts)
	}
	for _, r := range p.Ranges {
		c.streams, c.firsts, c.lasts = append(c.streams, r.Stream), append(c.firsts, r.FirstSeq), append(c.lasts, r.LastSeq)
	}
	return []any{
		p.Tenant, p.PeriodStart.Time(), p.Revision, p.PeriodEnd.Time(), policy.Day(p.FirstDay).Time(), policy.Day(p.LastDay).Time(),
		p.Number, p.Currency, stored(p.Total), at.Time(), p.EventID(), p.UsageDigest, p.PreviousDigest, p.Digest,
		c.ids, c.kinds, c.plans, c.limits, c.prices, c.references, c.units, c.amounts, c.versions, c.adjusts,
		c.streams, c.firsts, c.lasts,
	}
}

func (c *lists) fill(p *event.Posting) (err error) {
	p.Lines, p.Ranges = make([]event.Line, len(c.ids)), make([]event.Range, len(c.streams))
	lengths := []int{
		len(c.kinds), len(c.plans), len(c.limits), len(c.prices), len(c.references), len(c.units), len(c.amounts), len(c.versions), len(c.adjusts),
	}
	if len(c.subkinds) > 0 {
		lengths = append(lengths, len(c.subkinds), len(c.earned), len(c.unitPrices))
	}
	if slices.Min(lengths) != len(c.ids) || slices.Max(lengths) != len(c.ids) || len(c.firsts) != len(c.streams) || len(c.lasts) != len(c.streams) {
		return fmt.Errorf("tenant %q, period from %s: the stored row was edited, and its lists differ in length; rebuild ClickHouse", p.Tenant, p.PeriodStart)
	}
	for i := range p.Lines {
		p.Lines[i] = event.Line{
			ID:    c.ids[i],
			Item:  event.Item{Kind: event.LineKind(c.kinds[i]), Plan: c.plans[i], Limit: c.limits[i], Price: c.prices[i], Reference: c.references[i]},
			Units: c.units[i], PolicyVersion: c.versions[i], Adjusts: c.adjusts[i],
		}
		if p.Lines[i].Amount, err = amountOf(c.amounts[i], p.Currency); err != nil {
			return err
		}
	}
	for i, subkind := range c.subkinds {
		l := &p.Lines[i]
		l.Subkind = event.Subkind(subkind)
		if l.Earned, err = amountOf(c.earned[i], p.Currency); err != nil {
			return err
		}
		if l.UnitPrice, err = amountOf(c.unitPrices[i], p.Currency); err != nil {
			return err
		}
	}
	for i := range p.Ranges {
		p.Ranges[i] = event.Range{Stream: c.streams[i], FirstSeq: c.firsts[i], LastSeq: c.lasts[i]}
	}
	return nil
}

// Postings visits postings in the order of tenant, period and revision.
func (b *Books) Postings(ctx context.Context, s Selection, visit func(Posted) error) error {
	return b.postings(ctx, s.where(), []any{s.Tenant}, visit)
}

// HasSubkinds reports whether any line of the selected postings has a subkind.
func (b *Books) HasSubkinds(ctx context.Context, s Selection) (has bool, err error) {
	err = b.db().One(ctx, "read postings", `SELECT toBool(count() > 0) FROM posting_details WHERE `+s.where(), []any{s.Tenant}, &has)
	return has, err
}

// PostingsAfter is Postings for some tenants' periods that end after an instant.
func (b *Books) PostingsAfter(ctx context.Context, tenants []string, after policy.Instant, visit func(Posted) error) error {
	ctx, err := withTenants(ctx, tenants)
	if err != nil {
		return err
	}
	return b.postings(ctx, ofWantedTenants+` AND period_end > `+chsql.Instant(after), nil, visit)
}

func (b *Books) postings(ctx context.Context, where string, args []any, visit func(Posted) error) error {
	var p Posted
	var c lists
	var total decimal.Decimal
	return b.db().Each(chsql.WithSettings(ctx, chsql.Settings{"max_bytes_before_external_sort": 256 << 20}), "read postings", `
		SELECT tenant, toUnixTimestamp64Micro(period_start), revision, toUnixTimestamp64Micro(period_end), toInt32(first_day),
			toInt32(last_day), number, currency, total, toUnixTimestamp64Micro(posted_at), event_id, usage_digest, previous_digest, digest,
			line_ids, line_kinds, line_plans, line_limits, line_prices, line_references, line_units, line_amounts, line_versions,
			line_adjusts, range_streams, range_firsts, range_lasts, line_subkinds, line_earned, line_unit_prices
		FROM (SELECT * FROM postings FINAL WHERE `+where+`) AS p
		LEFT JOIN (SELECT tenant, period_start, revision, line_subkinds, line_earned, line_unit_prices FROM posting_details FINAL WHERE `+where+`) AS d
		USING (tenant, period_start, revision) ORDER BY tenant, period_start, revision`, args,
		[]any{
			&p.Tenant, (*int64)(&p.PeriodStart), &p.Revision, (*int64)(&p.PeriodEnd), (*int32)(&p.FirstDay),
			(*int32)(&p.LastDay), &p.Number, &p.Currency, &total, (*int64)(&p.At), &p.StoredID, &p.UsageDigest, &p.PreviousDigest, &p.Digest,
			&c.ids, &c.kinds, &c.plans, &c.limits, &c.prices, &c.references, &c.units, &c.amounts, &c.versions,
			&c.adjusts, &c.streams, &c.firsts, &c.lasts, &c.subkinds, &c.earned, &c.unitPrices,
		}, func() (err error) {
			if p.Total, err = amountOf(total, p.Currency); err != nil {
				return err
			}
			if err := c.fill(&p.Posting); err != nil {
				return err
			}
			return visit(p)
		})
}

// Chain is where a tenant's chain of closes stands.
type Chain struct {
	// Number and Digest are those of the latest close.
	Number uint32
	Digest string
	// Start is that of the earliest closed period.
	Start policy.Instant
}

// Chains returns the chain of each of the tenants that has a close.
func (b *Books) Chains(ctx context.Context, tenants []string) (map[string]Chain, error) {
	ctx, err := withTenants(ctx, tenants)
	if err != nil {
		return nil, err
	}
	chains := map[string]Chain{}
	var tenant string
	var c Chain
	err = b.db().Each(ctx, "read closes", `
		SELECT tenant, max(number), argMax(digest, number), toUnixTimestamp64Micro(min(period_start))
		FROM postings WHERE `+ofWantedTenants+` AND revision = 1 GROUP BY tenant`,
		nil, []any{&tenant, &c.Number, &c.Digest, (*int64)(&c.Start)}, func() error { chains[tenant] = c; return nil })
	return chains, err
}
