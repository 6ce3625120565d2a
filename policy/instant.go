package policy

import "time"

// Instant is a time in microseconds since 1970 UTC: the unit of Redis TIME, exact in a Lua number.
type Instant int64

// Forever ends a lifetime window. It is 1 January 2200, which ClickHouse's dates can hold.
const Forever Instant = 7_258_118_400_000_000

// InstantOf truncates t to a microsecond.
func InstantOf(t time.Time) Instant { return Instant(t.UnixMicro()) }

// Time returns the instant in UTC.
func (i Instant) Time() time.Time { return time.UnixMicro(int64(i)).UTC() }

// Add returns the instant d later.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d.Microseconds()) }

// Sub returns the time from earlier to i.
func (i Instant) Sub(earlier Instant) time.Duration {
	return time.Duration(i-earlier) * time.Microsecond
}

// String returns the instant in RFC 3339.
func (i Instant) String() string { return i.Time().Format(time.RFC3339Nano) }

// MarshalText writes the instant in RFC 3339.
func (i Instant) MarshalText() ([]byte, error) { return i.Time().MarshalText() }

// UnmarshalText reads an instant in RFC 3339.
func (i *Instant) UnmarshalText(text []byte) error {
	var t time.Time
	if err := t.UnmarshalText(text); err != nil {
		return err
	}
	*i = InstantOf(t)
	return nil
}

// Window is a half-open span of time: Start is in it and End is not.
type Window struct {
	Start, End Instant
}

// Contains reports whether i falls in the window.
func (w Window) Contains(i Instant) bool { return w.Start <= i && i < w.End }

// Day is a date on a tenant's calendar, in days since 1 January 1970.
type Day int32

const secondsPerDay = 24 * 60 * 60

// DayOf returns the date that t shows in its own time zone.
func DayOf(t time.Time) Day {
	y, m, d := t.Date()
	return Day(time.Date(y, m, d, 0, 0, 0, 0, time.UTC).Unix() / secondsPerDay)
}

// Time returns midnight UTC of the date.
func (d Day) Time() time.Time { return time.Unix(int64(d)*secondsPerDay, 0).UTC() }

// String returns the date as 2006-01-02.
func (d Day) String() string { return d.Time().Format(time.DateOnly) }
