package model

import (
	"cmp"
	"slices"
)

// Period is what one bill covers.
type Period struct{ Span }

// count is a way of grouping months: so many at a time, with one group starting at the month of some number.
type count struct{ anchor, months int }

// counting is a count of quarters or of years, and the time from which it holds.
type counting struct {
	count
	from Time
}

var monthsIn = map[string]int{"month": 1, "quarter": 3, "year": 12}

// group returns the whole group of months that holds a time, as far as they are listed, and the days that it
// would have by the billing day of its first month.
func (b *Books) group(c count, at Time) (group Span, wholeDays int64) {
	first := b.dayAt(at).month
	for first > 0 && (b.months[first].number-c.anchor)%c.months != 0 {
		first--
	}
	m, last := b.months[first], b.months[min(first+c.months, len(b.months))-1]
	end := m.due
	for range c.months {
		end = findBillingDate(end+1, 1, m.billingDay)
	}
	return Span{m.Start, last.End}, int64(end - m.due)
}

// listCounts gives each set of terms the count of its periods.
func (b *Books) listCounts() {
	listedAt := Never
	if i := slices.IndexFunc(b.Records, func(r Record) bool { return r.Release == 1 }); i >= 0 {
		listedAt = b.Records[i].At
	}
	// closedAt is when the tenant last closed.
	var closedAt Time
	for i, t := range b.terms {
		if t.count.months = 1; t.named {
			t.count.months = monthsIn[cmp.Or(t.Plan.Period, "month")]
		}
		if i == 0 {
			if t.named {
				t.count.anchor = b.monthAt(listedAt).number
			}
			continue
		}
		before := b.terms[i-1]
		if t.closed && !before.closed {
			closedAt = t.Start
		}
		t.firstPlan = t.named && !before.named || t.ownPlan && !before.ownPlan && t.Start < listedAt && listedAt != Never
		returns := before.closed && !t.closed && b.monthAt(closedAt-1).End < t.Start
		t.recounts = t.firstPlan || returns || t.count.months != before.count.months
		if t.count.anchor = before.count.anchor; t.recounts {
			t.count.anchor = b.monthAt(t.Start).number
		}
	}
}

// listPeriods groups each month by the terms at its end. A month in which the tenant is closed throughout stands alone.
func (b *Books) listPeriods() {
	periodOf := make([]int, len(b.months))
	for i, m := range b.months {
		open := slices.ContainsFunc(b.terms, func(t *Terms) bool { return !t.closed && t.Start < m.End && t.End > m.Start })
		if c := b.TermsAt(m.End - 1).count; i == 0 || !open || (m.number-c.anchor)%c.months == 0 {
			b.Periods = append(b.Periods, Period{m.Span})
		}
		periodOf[i] = len(b.Periods) - 1
		b.Periods[periodOf[i]].End = m.End
	}
	for i := range b.days {
		b.days[i].period = periodOf[b.days[i].month]
	}
}

// listCountings finds where the quotas of one length, a quarter or a year, are counted from.
func (b *Books) listCountings(length string) {
	b.countings[length] = []counting{{count{b.terms[0].count.anchor, monthsIn[length]}, Beginning}}
	lastCounted := Beginning
	for i, t := range b.terms[1:] {
		before := b.terms[i]
		if slices.ContainsFunc(before.Plan.Quotas, func(q Quota) bool { return q.Window == length }) {
			lastCounted = before.End - 1
		}
		openUntil := Beginning
		if lastCounted != Beginning {
			openUntil = b.wholeWindow(length, lastCounted).End
		}
		switch {
		case t.firstPlan, t.recounts && t.count.months > 1 && t.splits:
			openUntil = min(openUntil, t.Start)
		case t.recounts && t.count.months > 1:
		case !t.named || t.Plan.Name == before.Plan.Name || openUntil > t.Start:
			continue
		}
		period, _ := b.group(t.count, t.Start)
		next := counting{count{b.monthAt(period.Start).number, monthsIn[length]}, max(period.Start, openUntil)}
		all := slices.DeleteFunc(b.countings[length], func(c counting) bool { return c.from >= next.from })
		if (all[len(all)-1].anchor-next.anchor)%next.months != 0 {
			all = append(all, next)
		}
		b.countings[length] = all
	}
}

// longWindow returns the whole quarter or year that holds a time, its days, and the part that no other count takes.
func (b *Books) longWindow(length string, at Time) (whole Span, wholeDays int64, window Span) {
	for _, c := range b.countings[length] {
		if c.from > at {
			window.End = min(window.End, c.from)
			break
		}
		whole, wholeDays = b.group(c.count, at)
		window = Span{max(whole.Start, c.from), whole.End}
	}
	return whole, wholeDays, window
}
