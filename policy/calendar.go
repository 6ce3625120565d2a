package policy

import (
	"fmt"
	"math"
	"sync"
	"time"
	_ "time/tzdata" // So that a machine without a zone database knows every tenant's calendar.
)

const (
	lastBillingDay = 31
	// beginning precedes every instant.
	beginning Instant = math.MinInt64
)

// zones caches each *time.Location by name. Only real zones enter, so it is bounded.
var zones sync.Map

// loadZone reads "" as UTC.
func loadZone(name string) (*time.Location, error) {
	if zone, ok := zones.Load(name); ok {
		return zone.(*time.Location), nil
	}
	zone, err := time.LoadLocation(name)
	// The machine's own zone would give each enforcer a calendar of its own.
	if err != nil || name == "Local" || name == "localtime" {
		return nil, fmt.Errorf("unknown time zone %.80q; give an IANA name, such as Europe/Paris or UTC", name)
	}
	zones.Store(name, zone)
	return zone, nil
}

// Period is the month, quarter or year that a tenant is billed for.
type Period struct {
	Window
	// The period holds the tenant's days from FirstDay up to, but not including, EndDay.
	FirstDay, EndDay Day
	// FullDays is how many days the period would have, had no new billing day, change of plan or closing moved its end.
	FullDays int
	Zone     *time.Location
}

// calendar assigns every instant to one of a tenant's days, and builds all windows from those days. A
// change of time zone therefore only stretches or shortens one day, and opens no extra window. Its eras
// are in order, and the first covers all earlier time.
type calendar []era

// era is a run of billing months with one time zone and billing day.
type era struct {
	start      Instant
	firstDay   Day
	zone       *time.Location
	billingDay int
}

// changed returns the calendar with a new era from the first start of a month at or after an instant.
func (c calendar) changed(at Instant, zone *time.Location, billingDay int) calendar {
	if c[len(c)-1].start >= at {
		c = c[:len(c)-1]
	}
	if last := c[len(c)-1]; last.zone == zone && last.billingDay == billingDay {
		return c
	}
	open := c.month(c.day(at - 1))
	return append(c[:len(c):len(c)], era{open.End, open.EndDay, zone, billingDay})
}

func (c calendar) eraOf(day Day) era {
	i := len(c) - 1
	for i > 0 && c[i].firstDay > day {
		i--
	}
	return c[i]
}

func (c calendar) start(day Day) Instant {
	e := c.eraOf(day)
	if day == e.firstDay {
		return e.start
	}
	return max(e.start, midnight(day, e.zone))
}

// midnight returns a date's first instant, also where a change of the clocks skips or repeats 00:00.
func midnight(day Day, zone *time.Location) Instant {
	year, month, date := day.Time().Date()
	t := time.Date(year, month, date, 0, 0, 0, 0, zone)
	if DayOf(t) < day {
		_, t = t.ZoneBounds()
	} else if before := t.Add(-time.Second); DayOf(before) >= day {
		_, offset := before.Zone()
		t = day.Time().Add(-time.Duration(offset) * time.Second)
	}
	return InstantOf(t)
}

func (c calendar) day(at Instant) Day {
	day := DayOf(at.Time())
	for c.start(day) > at {
		day--
	}
	for c.start(day+1) <= at {
		day++
	}
	return day
}

func (c calendar) dayWindow(day Day) Window { return Window{c.start(day), c.start(day + 1)} }

// opening returns an era's first day that has a length. If the zone moved east by a whole day, the one before
// it has none, and must not become a month by itself.
func (c calendar) opening(e era) Day {
	if e.start != beginning && c.start(e.firstDay+1) == e.start {
		return e.firstDay + 1
	}
	return e.firstDay
}

// monthOf returns the calendar month of the latest billing date up to a day. Month 0 is the December before.
func (e era) monthOf(day Day) (int, time.Month) {
	year, month, _ := day.Time().Date()
	if e.billingDate(year, month) > day {
		month--
	}
	return year, month
}

// monthNumber counts billing months, the short ones too. In the first era, each January's is a multiple of 12.
func (c calendar) monthNumber(day Day) int {
	inEra := func(day Day) int {
		e := c.eraOf(day)
		year, month := e.monthOf(max(day, c.opening(e)))
		return year*Year.Months() + int(month-time.January)
	}
	number := inEra(day)
	for _, e := range c[1:] {
		if e.firstDay <= day {
			number += inEra(e.firstDay-1) + 1 - inEra(e.firstDay)
		}
	}
	return number
}

// month returns the billing month that holds a day, as the period of a monthly plan.
func (c calendar) month(day Day) Period {
	e := c.eraOf(day)
	opening := c.opening(e)
	year, month := e.monthOf(max(day, opening))
	natural, end := e.billingDate(year, month), e.billingDate(year, month+1)
	first := natural
	if natural <= opening {
		first = e.firstDay
	}
	return Period{Window{c.start(first), c.start(end)}, first, end, int(end - min(first, natural)), e.zone}
}

func (e era) billingDate(year int, month time.Month) Day {
	last := time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
	return DayOf(time.Date(year, month, min(e.billingDay, last), 0, 0, 0, 0, time.UTC))
}

// week returns the week that holds an instant. A week may straddle two eras, and ends by the time
// zone that it began in, so that an open window never moves.
func (c calendar) week(at Instant, day Day) Window {
	const days = 7
	start := func(monday Day) Instant { return midnight(monday, c.eraOf(monday-days).zone) }
	monday := day - Day(day.Time().Weekday()+days-time.Monday)%days
	if at < start(monday) {
		monday -= days
	} else if at >= start(monday+days) {
		monday += days
	}
	return Window{start(monday), start(monday + days)}
}

// today is a calendar's windows around one instant.
type today struct {
	day Day
	// span is the time for which the other fields hold: the part of the day that lies in the week.
	span Window
	// whole is the day's window, week the week's, and month the billing month's.
	whole, week, month Window
	// quarter and year depend on the tenant's plans too. timeline.parts sets them, if it has such a quota.
	quarter, year Window
}

func (c calendar) today(at Instant) today {
	day := c.day(at)
	t := today{day: day, whole: c.dayWindow(day), week: c.week(at, day), month: c.month(day).Window}
	t.span = t.whole.within(t.week)
	return t
}

func (t *today) window(unit WindowUnit, at Instant) Window {
	switch unit {
	case Minute:
		return t.slice(at, time.Minute)
	case Hour:
		return t.slice(at, time.Hour)
	case Daily:
		return t.whole
	case Week:
		return t.week
	case Month:
		return t.month
	case Quarter:
		return t.quarter
	case Year:
		return t.year
	default:
		return Window{0, Forever}
	}
}

// slice returns the minute or hour that holds an instant. It counts from the day's start, so hours
// start on the half hour in a zone that is offset by one.
func (t *today) slice(at Instant, length time.Duration) Window {
	start := t.whole.Start.Add(at.Sub(t.whole.Start).Truncate(length))
	return Window{start, min(start.Add(length), t.whole.End)}
}

func (w Window) within(other Window) Window {
	return Window{max(w.Start, other.Start), min(w.End, other.End)}
}
