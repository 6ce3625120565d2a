package billing

import (
	"cmp"
	"maps"
	"slices"

	"github.com/cockroachdb/apd/v3"

	"quotaledger/billing/internal/lineitem"
	"quotaledger/billing/rating"
	"quotaledger/policy"
)

// feeDays returns the days for which a period has a fee and a minimum, and the currency of its plan.
// Before the period of the tenant's first record, only a period with usage has any.
func (b *bill) feeDays(p *period) (days []rating.Days, currency string) {
	brief := b.briefPlans(p)
	for day := p.firstDay; day < p.endDay; {
		natural := b.history.PeriodOfDay(b.tenant, day)
		for _, span := range b.history.Spans(b.tenant, natural) {
			first, end := max(span.FirstDay, day), min(span.EndDay, p.endDay)
			if first < end {
				currency = cmp.Or(currency, span.Plan.Currency)
			}
			count := int(end - first)
			for d, other := range brief {
				if !span.Fees || d < first || d >= end {
					continue
				}
				if cmp.Or(span.Plan.Currency, other.Plan.Currency) == other.Plan.Currency && dearer(other, daysOf(span, 1)) {
					count--
				} else {
					delete(brief, d)
				}
			}
			if count > 0 && span.Fees {
				days = append(days, daysOf(span, count))
			}
		}
		day = natural.EndDay
	}
	// These go first, since a minimum's line names the last plan.
	for _, d := range slices.Backward(slices.Sorted(maps.Keys(brief))) {
		days = slices.Insert(days, 0, brief[d])
	}
	if firstRecord, known := b.history.FirstRecord(b.tenant); len(p.pooled) == 0 && (!known || firstRecord >= p.End) {
		return nil, currency
	}
	for i, d := range days {
		days[i].FeeFrom = lineitem.FeeFrom(b.history.Release(d.Version).Policy, d.Plan)
	}
	return days, currency
}

// briefPlans returns, by day, the dearest plan that was used and that held at neither the day's end nor that of the day before.
func (b *bill) briefPlans(p *period) map[policy.Day]rating.Days {
	brief := map[policy.Day]rating.Days{}
	planAt := func(at policy.Instant) string { return b.history.Basis(b.tenant, at).Plan }
	for _, used := range slices.SortedFunc(maps.Keys(p.usedPlans), func(x, y dayTerms) int { return x.terms.Compare(y.terms) }) {
		terms := used.terms
		day, span := b.history.Day(b.tenant, terms.Since)
		if day != used.day || planAt(terms.Since) != terms.Plan || planAt(span.Start-1) == terms.Plan || planAt(span.End-1) == terms.Plan {
			continue
		}
		record, _ := b.history.Tenant(b.tenant, terms.Since)
		plan := b.history.PolicyOf(b.tenant, terms).Plan(terms.Plan)
		if plan == nil || record.Plan != terms.Plan || record.Status == policy.Closed {
			continue
		}
		then := b.history.SpanAt(b.tenant, terms.Since)
		one := rating.Days{Plan: plan, Version: terms.PolicyVersion, Count: 1, Of: then.FullDays, Discount: then.Discount}
		if other, taken := brief[day]; !taken || dearer(one, other) {
			brief[day] = one
		}
	}
	return brief
}

func daysOf(span policy.Span, count int) rating.Days {
	return rating.Days{Plan: span.Plan, Version: span.Version, Count: count, Of: span.FullDays, Discount: span.Discount}
}

// dearer compares the least that two plans cost for a day, before any discount.
func dearer(days, than rating.Days) bool {
	// Each amount is multiplied by the other's days, where a division would not be exact.
	least := func(p *policy.Plan, times int) *apd.Decimal {
		amount := p.Fee
		if p.Minimum.Cmp(p.Fee) > 0 {
			amount = p.Minimum
		}
		return apd.NewWithBigInt(new(apd.BigInt).Mul(&amount.Coeff, apd.NewBigInt(int64(times))), amount.Exponent)
	}
	return least(days.Plan, than.Of).Cmp(least(than.Plan, days.Of)) > 0
}
