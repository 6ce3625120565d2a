package reports

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/big"
	"slices"
	"strings"

	"quotaledger/internal/api/convert"
	"quotaledger/internal/tables"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const (
	// A page ends with the step that brings it to rowsPerPage, so it holds whole steps.
	rowsPerPage = 5000
	// These are for one step. With them a page stays within what a gRPC client takes by default, unless its values are very long.
	maxGroups     = 1000
	maxRowsOfStep = 10_000
)

// UsageHistory implements quotaledgerv1.ReportsServer.
func (s *Service) UsageHistory(ctx context.Context, r *quotaledgerv1.UsageHistoryRequest) (*quotaledgerv1.UsageHistoryResponse, error) {
	return ofTenant(ctx, s, r.GetTenant(), func(ctx context.Context, tenant string) (*quotaledgerv1.UsageHistoryResponse, error) {
		q, err := historyQuery(s.History, tenant, r, s.Now())
		if err != nil {
			return nil, err
		}
		var onlyMeter string
		if r.GetMeter() != "" {
			if onlyMeter, err = convert.Name("meter", r.GetMeter()); err != nil {
				return nil, err
			}
		}
		// The watermark is read first, so that the rows have all that it covers.
		complete, err := s.Store.CompleteUpTo(ctx)
		if err != nil {
			return nil, err
		}
		page, err := s.readPage(ctx, q, onlyMeter)
		if err != nil {
			return nil, err
		}
		answer := &quotaledgerv1.UsageHistoryResponse{
			CompleteUntil: convert.Timestamp(complete), Timezone: convert.CalendarOf(s.History, tenant, q.Span.Start).Zone.String(),
		}
		if page.end < q.Span.End {
			answer.Next = convert.Next(page.end.String())
		}
		answer.Rows, err = page.rows(q.GroupBy)
		return answer, err
	})
}

func (s *Service) readPage(ctx context.Context, q tables.HistoryQuery, onlyMeter string) (*historyPage, error) {
	calls, err := tables.Of(s.Store).History(ctx, q)
	if err != nil {
		return nil, err
	}
	page := &historyPage{onlyMeter: onlyMeter, end: q.Span.End, steps: map[policy.Instant]*stepSums{}}
	rater := newRater(s.History, q.Tenant)
	inDoubt := false
	err = calls.Sums(ctx, func(sum *tables.HistorySum) error {
		if inDoubt = inDoubt || sum.InDoubt; sum.InDoubt {
			return nil
		}
		return page.add(sum.Cell, rater.meter(sum.Meter, sum.Version), &sum.Units)
	})
	if inDoubt && (err == nil || errors.Is(err, errPageFull)) {
		page.beginAgain()
		var units big.Int
		err = calls.Doubtful(ctx, page.end, func(c *tables.DoubtfulCall) error {
			for _, a := range rater.amounts(c) {
				if err := page.add(c.Cell, a.meter, units.SetInt64(a.units)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err == nil || errors.Is(err, errPageFull) {
		page.beginAgain()
		err = tables.Of(s.Store).UsageCorrections(ctx, q.Tenant, policy.Window{Start: q.Span.Start, End: page.end}, func(c *tables.UsageCorrection) error {
			return page.addCorrection(s.History, q, c, rater.meter(c.Meter, c.Version))
		})
	}
	if errors.Is(err, errPageFull) {
		err = nil
	}
	return page, err
}

// historyPage adds up amounts that come in the order of their steps.
type historyPage struct {
	// onlyMeter is empty for a page of every meter.
	onlyMeter string
	// end is the start of the first step that the page has no room for, or else the end of the span.
	end   policy.Instant
	steps map[policy.Instant]*stepSums
	// last is the step of the latest amount, and added counts the rows that are new since the order began.
	last  policy.Instant
	added int
}

type stepSums struct {
	groups map[group]bool
	sums   map[rowKey]*big.Int
}

type group [maxGroupKeys]string

type rowKey struct {
	group group
	meter
}

var errPageFull = errors.New("the page is full")

// beginAgain prepares for more amounts, which start again from the first step.
func (p *historyPage) beginAgain() { p.added = 0 }

func (p *historyPage) add(cell tables.Cell, m meter, units *big.Int) error {
	if units.Sign() == 0 || p.onlyMeter != "" && m.name != p.onlyMeter {
		return nil
	}
	if cell.Step != p.last && p.added >= rowsPerPage {
		p.end = cell.Step
		return errPageFull
	}
	p.last = cell.Step
	step := p.steps[cell.Step]
	if step == nil {
		step = &stepSums{groups: map[group]bool{}, sums: map[rowKey]*big.Int{}}
		p.steps[cell.Step] = step
	}
	key := rowKey{meter: m}
	copy(key.group[:], cell.Group)
	if sum := step.sums[key]; sum != nil {
		sum.Add(sum, units)
		return nil
	}
	step.groups[key.group], step.sums[key] = true, new(big.Int).Set(units)
	if p.added++; len(step.groups) > maxGroups || len(step.sums) > maxRowsOfStep {
		return convert.Invalid("group_by", "gives more than %d groups or %d rows in the step from %s; group by less, or take shorter steps", maxGroups, maxRowsOfStep, cell.Step)
	}
	return nil
}

// rows are in the order of their steps, groups and meters.
func (p *historyPage) rows(keys []string) (rows []*quotaledgerv1.UsageRow, err error) {
	for _, start := range slices.Sorted(maps.Keys(p.steps)) {
		if start >= p.end {
			break
		}
		sums := p.steps[start].sums
		for _, key := range slices.SortedFunc(maps.Keys(sums), compareRows) {
			sum := sums[key]
			if !sum.IsInt64() {
				return nil, convert.Invalid("step", "adds up more of %q than can be counted; take shorter steps", key.name)
			}
			if sum.Sign() == 0 {
				continue
			}
			row := &quotaledgerv1.UsageRow{
				Start: convert.Timestamp(start), Group: map[string]string{}, Meter: key.name, Units: convert.Amount(sum.Int64(), key.currency), Currency: key.currency,
			}
			for i, name := range keys {
				row.Group[name] = key.group[i]
			}
			rows = append(rows, row)
		}
	}
	return rows, nil
}

func compareRows(a, b rowKey) int {
	return cmp.Or(slices.Compare(a.group[:], b.group[:]), strings.Compare(a.name, b.name), strings.Compare(a.currency, b.currency))
}
