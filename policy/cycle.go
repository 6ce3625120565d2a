package policy

import (
	"slices"
	"time"
)

// LongestPeriod is longer than any period, and than any window but a lifetime.
const LongestPeriod = 368 * 24 * time.Hour

// Months returns how many billing months a month, a quarter or a year has. It is 0 for any other unit.
func (u WindowUnit) Months() int {
	switch u {
	case Month:
		return 1
	case Quarter:
		return 3
	case Year:
		return 12
	default:
		return 0
	}
}

// cycle groups a tenant's billing months into periods, or into windows, of one length.
type cycle struct {
	// from is when it takes over from the cycle before it.
	from Instant
	// anchor is the number of a month that starts a group. With 0, one starts in each January.
	anchor int
	months int
}

// cycles are in order, and the first covers all earlier time.
type cycles []cycle

// with returns the cycles in which next replaces all from its start on.
func (cs cycles) with(next cycle) cycles {
	cs = slices.DeleteFunc(cs, func(c cycle) bool { return c.from >= next.from })
	if last := len(cs) - 1; last >= 0 && cs[last].months == next.months && (cs[last].anchor-next.anchor)%next.months == 0 {
		return cs
	}
	return append(cs, next)
}

// at returns the cycle that holds an instant, and for how long it does.
func (cs cycles) at(at Instant) (cycle, Window) {
	i, end := len(cs)-1, never
	for ; cs[i].from > at; i-- {
		end = cs[i].from
	}
	return cs[i], Window{cs[i].from, end}
}

// group returns the whole group of a cycle that holds a day, as if no other cycle cut it short.
func (c calendar) group(of cycle, day Day) Period {
	if of.months == 1 {
		return c.month(day)
	}
	before := ((c.monthNumber(day)-of.anchor)%of.months + of.months) % of.months
	first, end := c.monthsFrom(day, -before), c.monthsFrom(day, of.months-before)
	// The full days go by the billing day that the group began with, so that a new one changes the fee of no earlier day.
	e := c.eraOf(first)
	year, month := e.monthOf(max(first, c.opening(e)))
	full := e.billingDate(year, month+time.Month(of.months)) - e.billingDate(year, month)
	return Period{Window{c.start(first), c.start(end)}, first, end, int(full), e.zone}
}

// monthsFrom returns the first day of the month that is n after the one that holds a day.
func (c calendar) monthsFrom(day Day, n int) Day {
	e := c.eraOf(day)
	opening := c.opening(e)
	year, month := e.monthOf(max(day, opening))
	// Within one era, the billing day gives the answer. Otherwise it takes one step, and asks again.
	if date := e.billingDate(year, month+time.Month(n)); date > opening && c.eraOf(date) == e {
		return date
	}
	switch m := c.month(day); {
	case n < 0:
		return c.monthsFrom(m.FirstDay-1, n+1)
	case n > 0:
		return c.monthsFrom(m.EndDay, n-1)
	default:
		return m.FirstDay
	}
}

// period returns the period that holds a day. Cycles of periods start with a month, so they cut only the end of another's.
func (line timeline) period(day Day) Period {
	month := line.month(day)
	if line.periods == nil {
		return month
	}
	c, holds := line.periods.at(month.Start)
	p := line.group(c, day)
	if p.End > holds.End {
		p.End, p.EndDay = holds.End, line.month(line.day(holds.End)).FirstDay
	}
	return p
}

// feeDays returns the number of days that a segment's fee and minimum are for, as of one of its days.
func (line timeline) feeDays(s *segment, day Day) int {
	return line.group(cycle{anchor: s.anchor, months: s.months()}, day).FullDays
}

// months returns the length of the plan's period. A tenant that is only on the default plan is billed by the month.
func (c contract) months() int {
	if !c.known {
		return 1
	}
	return c.plan.Period.Months()
}

// countsPer reports whether one of the segment's quotas has a quarter or a year as its window.
func (s *segment) countsPer(unit WindowUnit) bool {
	p := s.policy
	if p == nil {
		p = s.release.Policy
	}
	return slices.ContainsFunc(p.longQuotas, func(name string) bool {
		l := s.limits.find(name)
		return l.isQuota() && l.Window == unit
	})
}

// takesFirstPlan reports whether a segment, which is not the first, is where the tenant takes its first plan. The plan
// that the first release lists also governs earlier time, so a record that is dated before that release comes first.
func (line timeline) takesFirstPlan(i int) bool {
	before, s := &line.segments[i-1], &line.segments[i]
	return s.known && (!before.known || before.planSince == line.segments[0].planSince && s.planSince < before.planSince)
}

// addPeriods finds where periods are counted from. It leaves a timeline of months alone.
func (line *timeline) addPeriods() {
	if !slices.ContainsFunc(line.segments, func(s segment) bool { return s.release.Policy.hasLongSpans() }) {
		return
	}
	first := &line.segments[0]
	if first.known {
		first.anchor = line.monthNumber(line.day(first.planSince))
	}
	current, currency := cycle{beginning, first.anchor, first.months()}, first.currency()
	if line.periods = (cycles{current}); first.status == Closed {
		line.periods[0].months = 1
	}
	// closedFrom is the start of the first month that begins with the tenant closed.
	closedFrom := beginning
	for i := 1; i < len(line.segments); i++ {
		before, s := &line.segments[i-1], &line.segments[i]
		reopens := before.status == Closed && s.status != Closed && closedFrom < s.Start
		otherCurrency := s.currency() != "" && currency != "" && s.currency() != currency
		if s.recounts = line.takesFirstPlan(i) || s.months() != before.months() || otherCurrency || reopens; s.recounts {
			day := line.day(s.Start)
			current = cycle{line.month(day).Start, line.monthNumber(day), s.months()}
		}
		if s.anchor = current.anchor; s.currency() != "" {
			currency = s.currency()
		}
		if s.status == Closed && before.status != Closed {
			closedFrom = line.month(line.day(s.Start - 1)).End
		}
		// A closed tenant is billed by the month, so its last bill comes at the end of the month in which it closes.
		if s.status != Closed {
			line.periods = line.periods.with(current)
		} else if current.from <= closedFrom {
			line.periods = line.periods.with(current).with(cycle{from: closedFrom, months: 1})
		}
	}
}

// windowCycles returns the cycles of the quotas that count per quarter or per year.
func (line timeline) windowCycles(unit WindowUnit) cycles {
	all := cycles{{beginning, line.segments[0].anchor, unit.Months()}}
	// counted is the last instant so far at which such a quota was in force.
	counted := beginning
	for i := 1; i < len(line.segments); i++ {
		before, s := &line.segments[i-1], &line.segments[i]
		if before.countsPer(unit) {
			counted = s.Start - 1
		}
		first := line.takesFirstPlan(i)
		realigns := first || s.recounts && s.months() > 1
		if !realigns && (!s.known || s.planName() == before.planName()) {
			continue
		}
		openUntil := beginning
		if counted != beginning {
			_, open := line.longWindow(all, counted)
			openUntil = open.End
		}
		if openUntil > s.Start && !realigns {
			continue
		}
		if first || line.splitsAt(i) {
			openUntil = min(openUntil, s.Start)
		}
		period := line.group(cycle{anchor: s.anchor, months: s.months()}, line.day(s.Start))
		all = all.with(cycle{max(period.Start, openUntil), line.monthNumber(period.FirstDay), unit.Months()})
	}
	return all
}

// longWindow returns the whole quarter or year that holds an instant, and the window that other cycles leave of it.
func (line timeline) longWindow(of cycles, at Instant) (whole Period, w Window) {
	c, holds := of.at(at)
	whole = line.group(c, line.day(at))
	return whole, whole.within(holds)
}

// longPart returns a segment's window of a quarter or a year, with its part. Both are zero unless the tenant has had
// such a quota in this month, which is as long as one can outlast its plan.
func (line timeline) longPart(unit WindowUnit, i int, at Instant, month Window) (Window, part) {
	if line.periods == nil || !slices.ContainsFunc(line.segments[line.index(month.Start):i+1], func(s segment) bool { return s.countsPer(unit) }) {
		return Window{}, part{}
	}
	whole, w := line.longWindow(line.windowCycles(unit), at)
	p := line.part(i, whole.Window, whole.FullDays)
	// A split counts only where it divides or bounds the window itself.
	split := p != part{} && (p.Start > whole.Start && p.Start >= w.Start || p.End < whole.End && p.End <= w.End)
	switch short := w != whole.Window || int(whole.EndDay-whole.FirstDay) < whole.FullDays; {
	case split:
		return w, line.share(p.within(w), whole.FullDays)
	case short && line.segments[i].prorates():
		return w, line.share(w, whole.FullDays)
	}
	return w, part{}
}

// OpenSince returns the start of the earliest month, quarter or year that a tenant's quotas may still count in at an instant.
func (h *History) OpenSince(tenant string, at Instant) Instant {
	line := h.periodsOf(tenant)
	since := line.month(line.day(at)).Start
	if line.periods == nil {
		return since
	}
	for _, unit := range []WindowUnit{Quarter, Year} {
		// An instant earlier, since a first plan cuts the window before it short.
		if slices.ContainsFunc(line.segments[:line.index(at)+1], func(s segment) bool { return s.countsPer(unit) }) {
			_, w := line.longWindow(line.windowCycles(unit), at-1)
			since = min(since, w.Start)
		}
	}
	return since
}

// MonthOfDay returns the tenant's billing month that holds one of its days.
func (h *History) MonthOfDay(tenant string, day Day) Window {
	return h.calendarOf(tenant).month(day).Window
}

// CutsPeriodShort reports whether a quarter or a year of the tenant's ends early, at the start of the month that holds an
// instant. A change of plan in that month does so after the fact.
func (h *History) CutsPeriodShort(tenant string, at Instant) bool {
	line := h.periodsOf(tenant)
	if line.periods == nil {
		return false
	}
	month := line.month(line.day(at))
	before, holds := line.periods.at(month.Start - 1)
	return holds.End == month.Start && line.group(before, month.FirstDay-1).End > month.Start
}

// HasLongSpans reports whether any release or trial so far has a period or a quota of a quarter or a year.
func (h *History) HasLongSpans() bool { return h.releases.Load().any((*Policy).hasLongSpans) }

func (p *Policy) hasLongSpans() bool { return p.longPeriods || len(p.longQuotas) > 0 }

// any reports whether something holds for the policy of any release or trial.
func (rs *releases) any(holds func(*Policy) bool) bool {
	return slices.ContainsFunc(rs.list, func(r *Release) bool { return holds(r.Policy) }) ||
		slices.ContainsFunc(rs.trials, func(t trial) bool { return holds(t.release.Policy) })
}

// periodsOf returns as much of a tenant's timeline as its periods depend on.
func (h *History) periodsOf(tenant string) timeline {
	if h.HasLongSpans() {
		return h.timelineOf(tenant)
	}
	return timeline{calendar: h.calendarOf(tenant)}
}
