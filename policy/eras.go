package policy

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// calendarOf builds a tenant's calendar from its records, which are in the order in which they apply.
// The earliest records without a calendarFrom give their calendar to all earlier time, so that a new tenant
// has its own time zone at once. Every other change waits for a month's end.
func calendarOf(records []datedRecord) calendar {
	type change struct {
		from Instant
		// rank is the record's place. It decides between records, whichever of them was let in first.
		rank int
	}
	var timezone string
	var billingDay int
	changes, opening := make([]change, len(records)), never
	for i, r := range records {
		if changes[i] = (change{r.from, i}); r.calendarFrom != 0 {
			changes[i].from = max(r.from, r.calendarFrom)
		} else if says := r.change.Value(); r.from <= opening && !says.onlyDiscounts() {
			opening, timezone, billingDay = r.from, cmp.Or(says.Timezone, timezone), cmp.Or(says.BillingDay, billingDay)
		}
	}
	slices.SortStableFunc(changes, func(a, b change) int { return cmp.Compare(a.from, b.from) })
	c := calendar{{beginning, math.MinInt32, knownZone(timezone), max(1, billingDay)}}
	var zoneRank, dayRank int
	for _, next := range changes {
		says := records[next.rank].change.Value()
		if says.Timezone != "" && next.rank >= zoneRank {
			timezone, zoneRank = says.Timezone, next.rank
		}
		if says.BillingDay != 0 && next.rank >= dayRank {
			billingDay, dayRank = says.BillingDay, next.rank
		}
		if next.from != beginning && (says.Timezone != "" || says.BillingDay != 0) {
			c = c.changed(next.from, knownZone(timezone), max(1, billingDay))
		}
	}
	return c
}

// knownZone is for a record's zone, which was loaded when the record was added.
func knownZone(name string) *time.Location {
	zone, _ := loadZone(name)
	return cmp.Or(zone, time.UTC)
}

// before returns the eras that start before an instant. They fix every month that does.
func (c calendar) before(at Instant) calendar {
	for len(c) > 1 && c[len(c)-1].start >= at {
		c = c[:len(c)-1]
	}
	return c
}

func (e era) equal(other era) bool {
	return e.start == other.start && e.billingDay == other.billingDay && e.zone.String() == other.zone.String()
}

// KeepCalendar returns a valid record that is about to be added, changed so that it moves no month, week or
// day that starts before an instant: it gets that instant as its CalendarFrom, if it would move any.
// A writer calls it with the present, for a tenant that may have usage or a close.
func (h *History) KeepCalendar(r TenantRecord, until Instant) TenantRecord {
	rs, records := h.releases.Load(), h.tenant(Normalize(r.Tenant)).records
	without, with := calendarOf(rs.dated(records)), calendarOf(rs.dated(append(slices.Clip(records), compact(r))))
	if !slices.EqualFunc(without.before(until), with.before(until), era.equal) {
		r.CalendarFrom = until
	}
	return r
}

// CalendarStart returns when the time zone and billing day of a record in the history take effect, and whether
// that is after the record's own time. It is not, if they never do because a later record overrides them.
func (h *History) CalendarStart(r TenantRecord) (start Instant, waits bool) {
	c := h.calendarOf(r.Tenant)
	for _, e := range c[len(c.before(max(r.At, r.CalendarFrom)+1))-1:] {
		if cmp.Or(r.Timezone, e.zone.String()) == e.zone.String() && cmp.Or(r.BillingDay, e.billingDay) == e.billingDay {
			return max(e.start, r.At), e.start > r.At && (r.Timezone != "" || r.BillingDay != 0)
		}
	}
	return r.At, false
}

// HadDefaultPlan reports whether any release or trial so far let a tenant without a record have usage.
func (h *History) HadDefaultPlan() bool {
	return h.releases.Load().any(func(p *Policy) bool { return p.DefaultPlan != "" })
}

// CalendarRecords returns those of ImpliedRecords that set a time zone or a billing day.
func CalendarRecords(previous *Policy, next Release) []TenantRecord {
	return slices.DeleteFunc(ImpliedRecords(previous, next), func(r TenantRecord) bool { return r.Timezone == "" && r.BillingDay == 0 })
}
