package sheet

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// lengthOfTime matches "2h", "1h30m" and "3 months".
var lengthOfTime = regexp.MustCompile(`(?i)^\+?([0-9.]+ ?([smhdwy]|sec|second|min|minute|hour|day|week|mo|month|year)s? ?)+$`)

// DateOrder says whether 01/02/2026 starts with its day or its month, and is the value of the
// --date-order flag. Left empty, each date must show which.
type DateOrder string

// The date orders.
const (
	DayFirst   DateOrder = "dmy"
	MonthFirst DateOrder = "mdy"
)

// Set implements flag.Value.
func (o *DateOrder) Set(name string) error {
	order := DateOrder(strings.ToLower(name))
	if order != DayFirst && order != MonthFirst {
		return errors.New("use dmy or mdy")
	}
	*o = order
	return nil
}

func (o *DateOrder) String() string { return string(*o) }

// Type names the flag's values in help.
func (*DateOrder) Type() string { return "dmy|mdy" }

// Calendar holds what a file's times may leave unsaid.
type Calendar struct {
	// Zone is that of times that name none, from the --timezone flag. Without it they are errors.
	Zone  *time.Location
	Order DateOrder
}

var (
	unixTime    = regexp.MustCompile(`^(\d{10}|\d{13}|\d{16}|\d{19})(?:\.(\d+))?$`)
	serialDate  = regexp.MustCompile(`^\d{5}([.,]\d+)?$`)
	dateAndTime = regexp.MustCompile(`^(.*?)(?:(?:T|:|,? +)(\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?) ?(.*))?$`)
	numericDate = regexp.MustCompile(`^(\d{1,2})([-/.])(\d{1,2})[-/.](\d{4}|\d\d)$`)
	offset      = regexp.MustCompile(`^(?:UTC|GMT)?([-+])(\d\d?):?(\d\d)?(?: [A-Z]+)?$`)
)

var dateLayouts = []string{
	"2006-1-2", "2006/1/2", "2006.1.2", "20060102",
	"2 Jan 2006", "2 January 2006", "2-Jan-2006", "2-Jan-06", "2/Jan/2006", "Mon, 2 Jan 2006",
	"Jan 2, 2006", "January 2, 2006", "Jan 2 2006", "January 2 2006", "Monday, January 2, 2006",
}

var clockLayouts = []string{"15:04:05", "15:04", "3:04:05PM", "3:04PM"}

// Time reads an instant: RFC 3339, a Unix time in seconds or finer, or a date and time of day as
// spreadsheets and web servers write them. A date alone is its midnight.
func (c Calendar) Time(text string) (time.Time, error) {
	if t, err := time.Parse(time.RFC3339Nano, text); err == nil {
		return t, nil
	}
	if parts := unixTime.FindStringSubmatch(text); parts != nil {
		digits := parts[1] + parts[2] + "000000000"
		seconds, _ := strconv.ParseInt(digits[:10], 10, 64)
		nanos, _ := strconv.ParseInt(digits[10:19], 10, 64)
		return time.Unix(seconds, nanos), nil
	}
	if lengthOfTime.MatchString(text) {
		return time.Time{}, fmt.Errorf("%q is a length of time; write a date or a time, as in 2027-03-01 or 2027-03-01T14:30:00Z", text)
	}
	if serialDate.MatchString(text) {
		return time.Time{}, fmt.Errorf("%q looks like a spreadsheet's day number; format the column as a date before saving", text)
	}
	parts := dateAndTime.FindStringSubmatch(strings.ToUpper(strings.Join(strings.Fields(text), " ")))
	date, err := c.date(parts[1])
	if err != nil {
		return time.Time{}, fmt.Errorf("%q %w", text, err)
	}
	var clock time.Time
	if parts[2] != "" {
		if clock, err = parseAny(clockLayouts, strings.ReplaceAll(parts[2], " ", "")); err != nil {
			return time.Time{}, fmt.Errorf("%q %w", text, err)
		}
	}
	zone, err := c.zone(parts[3])
	if err != nil {
		return time.Time{}, fmt.Errorf("%q %w", text, err)
	}
	return time.Date(date.Year(), date.Month(), date.Day(), clock.Hour(), clock.Minute(), clock.Second(), clock.Nanosecond(), zone), nil
}

func (c Calendar) date(text string) (time.Time, error) {
	parts := numericDate.FindStringSubmatch(text)
	if parts == nil {
		return parseAny(dateLayouts, text)
	}
	first, _ := strconv.Atoi(parts[1])
	second, _ := strconv.Atoi(parts[3])
	order := c.Order
	switch {
	case order != "":
	case len(parts[4]) == 2:
		return time.Time{}, errors.New("has a year of two digits; give the order with --date-order dmy or --date-order mdy")
	// Dots are written only where the day comes first.
	case first > 12, first == second, parts[2] == ".":
		order = DayFirst
	case second > 12:
		order = MonthFirst
	default:
		return time.Time{}, errors.New("could start with the day or the month; say which with --date-order dmy or --date-order mdy")
	}
	if order == MonthFirst {
		first, second = second, first
	}
	return parseAny([]string{"2 1 2006", "2 1 06"}, fmt.Sprint(first, " ", second, " ", parts[4]))
}

func (c Calendar) zone(text string) (*time.Location, error) {
	switch parts := offset.FindStringSubmatch(text); {
	case text == "" && c.Zone == nil:
		return nil, errors.New("has no time zone; name the file's with --timezone, such as UTC or Europe/Paris")
	case text == "":
		return c.Zone, nil
	case text == "Z" || text == "UTC" || text == "GMT":
		return time.UTC, nil
	case parts != nil:
		hours, _ := strconv.Atoi(parts[1] + parts[2])
		minutes, _ := strconv.Atoi(parts[1] + "0" + parts[3])
		return time.FixedZone("", hours*3600+minutes*60), nil
	}
	return nil, fmt.Errorf("ends in %q, which is not one time zone; write an offset such as +01:00", text)
}

func parseAny(layouts []string, text string) (time.Time, error) {
	for _, layout := range layouts {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	return time.Time{}, errors.New("is not a time; write it like 2026-01-31T09:30:00Z")
}
