package model

import (
	"cmp"
	"sort"
	"sync"
	"time"
)

// month runs from one billing day to the next.
type month struct {
	Span
	// number is one more than the month's before it. Until a billing day changes, a January's is a multiple of 12.
	number int
	// due is the last date with its billing day, up to its start. After a new billing day, that is before its start.
	due        Date
	billingDay int
}

type day struct {
	Span
	date Date
	zone string
	// month and period are its places in Books.months and Books.Periods.
	month, period int
}

const secondsPerDay = 24 * 60 * 60

// DateOf returns the UTC date of a time.
func DateOf(at Time) Date { return Date(time.UnixMicro(int64(at)).Unix() / secondsPerDay) }

func (d Date) utc() time.Time { return time.Unix(int64(d)*secondsPerDay, 0).UTC() }

func (d Date) String() string { return d.utc().Format(time.DateOnly) }

var zones sync.Map

// midnight is right for zones whose clocks do not change at midnight.
func (d Date) midnight(zone string) Time {
	location, known := zones.Load(zone)
	if !known {
		loaded, err := time.LoadLocation(zone)
		if err != nil {
			panic(err)
		}
		location, _ = zones.LoadOrStore(zone, loaded)
	}
	return Time(time.Date(1970, 1, 1+int(d), 0, 0, 0, 0, location.(*time.Location)).UnixMicro())
}

// findBillingDate steps from a date until it is the billing day, or the last day of a month that has no such day.
func findBillingDate(d, step Date, billingDay int) Date {
	for ; ; d += step {
		if n := d.utc().Day(); n == billingDay || n < billingDay && (d+1).utc().Day() == 1 {
			return d
		}
	}
}

// calendarAt returns the time zone and billing day of a month that starts at a time.
func (b *Books) calendarAt(start Time) (zone string, billingDay int) {
	zone, billingDay = "UTC", 1
	earliest := Never
	for _, r := range b.records {
		if r.InUseAt == 0 && !r.onlyDiscounts() {
			earliest = min(earliest, r.At)
		}
		if r.InUseAt == 0 && r.At == earliest || max(r.At, r.InUseAt) <= start {
			zone, billingDay = cmp.Or(r.Zone, zone), cmp.Or(r.BillingDay, billingDay)
		}
	}
	return zone, billingDay
}

func (b *Books) listDays(span Span) {
	zone, billingDay := b.calendarAt(Beginning)
	// A week and a day earlier, so that the span's first week is whole in any zone.
	date := findBillingDate(DateOf(span.Start)-8, -1, billingDay)
	number := int(date.utc().Month() - time.January)
	for start := date.midnight(zone); start < span.End; number++ {
		zone, billingDay = b.calendarAt(start)
		next := findBillingDate(date+1, 1, billingDay)
		m := month{Span{start, next.midnight(zone)}, number, findBillingDate(date, -1, billingDay), billingDay}
		for ; date < next; date++ {
			end := (date + 1).midnight(zone)
			b.days, start = append(b.days, day{Span: Span{start, end}, date: date, zone: zone, month: len(b.months)}), end
		}
		b.months = append(b.months, m)
	}
}

func (b *Books) dayAt(at Time) day {
	return b.days[sort.Search(len(b.days), func(i int) bool { return b.days[i].End > at })]
}

// dayOn returns the nearest listed day, for a date that is not listed.
func (b *Books) dayOn(date Date) day {
	return b.days[max(0, min(int(date-b.days[0].date), len(b.days)-1))]
}

func (b *Books) monthAt(at Time) month { return b.months[b.dayAt(at).month] }

// MonthAt returns the billing month that holds a time.
func (b *Books) MonthAt(at Time) Span { return b.monthAt(at).Span }

// PeriodAt returns the period that holds a time.
func (b *Books) PeriodAt(at Time) Period { return b.Periods[b.dayAt(at).period] }

// wholeWindow returns the window of a length that holds a time, as if nothing ever split one.
func (b *Books) wholeWindow(length string, at Time) Span {
	today := b.dayAt(at)
	switch length {
	case "hour":
		const hour = Time(time.Hour / time.Microsecond)
		start := at - (at-today.Start)%hour
		return Span{start, min(start+hour, today.End)}
	case "day":
		return today.Span
	case "week":
		// A week ends by the time zone of its Monday.
		endOf := func(monday Date) Time { return (monday + 7).midnight(b.dayOn(monday).zone) }
		monday := today.date - 14
		for monday.utc().Weekday() != time.Monday || endOf(monday) <= at {
			monday++
		}
		return Span{endOf(monday - 7), endOf(monday)}
	case "month":
		return b.MonthAt(at)
	case "quarter", "year":
		_, _, window := b.longWindow(length, at)
		return window
	}
	return Span{0, Never}
}
