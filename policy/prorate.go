package policy

import "slices"

// part is the piece of a week, month, quarter or year in which a tenant's quotas count, and how much of them it gets.
// The zero part stands for the whole window.
type part struct {
	Window
	// days of the whole window's wholeDays are the part's.
	days, wholeDays int64
}

// parts are those of the windows around one instant.
type parts struct{ week, month, quarter, year part }

// Splits reports whether a change of plan that prorates splits windows of this unit.
func (u WindowUnit) Splits() bool { return u == Week || u.Months() > 0 }

// splitsAt reports whether a change of plan splits windows at the start of a segment, which is not the first.
func (line timeline) splitsAt(i int) bool {
	before, after := &line.segments[i-1], &line.segments[i]
	return (before.prorates() || after.prorates()) && (before.known || after.known) && before.planName() != after.planName()
}

// firstSplit returns the first split at or after one segment's start and before an instant, or else that instant.
func (line timeline) firstSplit(from, before Instant) Instant {
	for i := line.index(from); i < len(line.segments) && line.segments[i].Start < before; i++ {
		if line.splitsAt(i) {
			return line.segments[i].Start
		}
	}
	return before
}

func (c contract) prorates() bool { return c.plan != nil && c.plan.onChange == prorateWindows }

func (c contract) planName() string {
	if c.plan == nil {
		return ""
	}
	return c.plan.Name
}

// parts returns the parts of the windows that hold an instant of a segment. It gives today its quarter and its year.
func (line timeline) parts(i int, at Instant, t *today) (p parts) {
	const weekDays = 7
	month := line.month(t.day)
	p.week, p.month = line.part(i, t.week, weekDays), line.part(i, t.month, month.FullDays)
	// A new billing day has cut the month short, and its fee with it.
	if days := int(month.EndDay - month.FirstDay); p.month == (part{}) && days < month.FullDays && line.segments[i].prorates() {
		p.month = part{t.month, int64(days), int64(month.FullDays)}
	}
	t.quarter, p.quarter = line.longPart(Quarter, i, at, t.month)
	t.year, p.year = line.longPart(Year, i, at, t.month)
	return p
}

func (line timeline) part(i int, whole Window, wholeDays int) part {
	p := whole
	for first := i; line.segments[first].Start > whole.Start; first-- {
		if line.splitsAt(first) {
			p.Start = line.segments[first].Start
			break
		}
	}
	for last := i; line.segments[last].End < whole.End; last++ {
		if line.splitsAt(last + 1) {
			p.End = line.segments[last].End
			break
		}
	}
	if p == whole {
		return part{}
	}
	return line.share(p, wholeDays)
}

// share returns a piece of a window with the days that it gets its quota for.
func (line timeline) share(piece Window, wholeDays int) part {
	p := part{Window: piece, wholeDays: int64(wholeDays)}
	day := line.day(p.Start)
	if p.days = min(p.wholeDays, int64(line.day(p.End)-day)); p.days == 0 && !line.hasDayElsewhere(p.Start, line.dayWindow(day)) {
		p.days = 1
	}
	return p
}

// hasDayElsewhere reports whether the plan at an instant was in force earlier in its day, or is at the day's end.
func (line timeline) hasDayElsewhere(at Instant, day Window) bool {
	name := line.segments[line.index(at)].planName()
	for earlier := at - 1; earlier >= day.Start; earlier = max(day.Start, line.segments[line.index(earlier)].Start) - 1 {
		if line.segments[line.index(earlier)].planName() == name {
			return true
		}
	}
	return line.segments[line.index(day.End-1)].planName() == name
}

// prorate confines a quota to its part of the window.
func (v *view) prorate(a *Applied) {
	p := v.partOf(a.Limit.Window)
	if p == (part{}) {
		return
	}
	// The quota is divided first, since a quota of money times its days need not fit an int64.
	each, left := a.Terms.Quota/p.wholeDays, a.Terms.Quota%p.wholeDays
	a.Window, a.Terms.Quota = a.Window.within(p.Window), each*p.days+(left*p.days+p.wholeDays-1)/p.wholeDays
}

func (v *view) partOf(unit WindowUnit) part {
	switch unit {
	case Week:
		return v.week
	case Month:
		return v.month
	case Quarter:
		return v.quarter
	case Year:
		return v.year
	default:
		return part{}
	}
}

// Prorates reports whether any release or trial so far has a plan that says `on_change: prorate`.
func (h *History) Prorates() bool {
	return h.releases.Load().any(func(p *Policy) bool { return p.prorates })
}

// LastSplit returns the latest change of plan, at or before an instant, that splits a tenant's windows. It is 0 if there is none.
func (h *History) LastSplit(tenant string, at Instant) Instant {
	if !h.Prorates() {
		return 0
	}
	line := h.timelineOf(tenant)
	for i := line.index(at); i > 0; i-- {
		if line.splitsAt(i) {
			return line.segments[i].Start
		}
	}
	return 0
}

// TryRelease returns a copy of the history with a further release, and the tenants whose usage before now that
// would restate, because it moves where one of their open windows is split or ends.
func (h *History) TryRelease(r Release, now Instant) (after *History, restated []string, err error) {
	after = h.Clone()
	if err := after.AddReleaseKeepingCalendars(r, func(string) bool { return true }); err != nil || !after.Prorates() && !after.HasLongSpans() || h.Latest() == nil {
		return after, nil, err
	}
	last := min(now, r.Effective) - 1
	return after, slices.DeleteFunc(after.Tenants(), func(name string) bool {
		was, is := h.ownerView(name, last), after.ownerView(name, last)
		return was.parts == is.parts && was.today.quarter == is.today.quarter && was.today.year == is.today.year || was.segment.plan == nil
	}), nil
}
