package books

import (
	"fmt"
	"time"

	"quotaledger/internal/tables/chsql"
	"quotaledger/policy"
)

// Selection picks postings. A zero field picks all.
type Selection struct {
	Tenant string
	// Month picks the periods whose first day, on the tenant's calendar, is in it.
	Month Month
	// Posted bounds when the posting was made.
	Posted policy.Window
	// Through widens Month to every month up to and including this one.
	Through Month
}

// Month is the first day of a month, and a flag that takes it as 2006-01.
type Month policy.Day

const monthLayout = "2006-01"

// Set reads a month.
func (m *Month) Set(text string) error {
	first, err := time.Parse(monthLayout, text)
	if err != nil || first.Year() <= 1970 {
		return fmt.Errorf("%q is not a month after 1970; write it like 2026-03", text)
	}
	*m = Month(policy.DayOf(first))
	return nil
}

func monthOf(day policy.Day) Month { return Month(int(day) - day.Time().Day() + 1) }

func (m Month) String() string {
	if m == 0 {
		return ""
	}
	return policy.Day(m).Time().Format(monthLayout)
}

// Type names the flag's values in help.
func (Month) Type() string { return "YYYY-MM" }

func (s Selection) lastMonth() Month { return max(s.Month, s.Through) }

// Holds reports whether the selection picks a posting.
func (s Selection) Holds(p Posted) bool {
	month := monthOf(policy.Day(p.FirstDay))
	return (s.Tenant == "" || s.Tenant == p.Tenant) && (s.Month == 0 || s.Month <= month && month <= s.lastMonth()) &&
		s.Posted.Start <= p.At && (s.Posted.End == 0 || p.At < s.Posted.End)
}

// where is the selection as a condition on postings, whose $1 is the tenant.
func (s Selection) where() string {
	where := `($1 = '' OR tenant = $1) AND posted_at >= ` + chsql.Instant(s.Posted.Start)
	if s.Month != 0 {
		where += fmt.Sprintf(` AND toInt32(first_day) >= %d AND toInt32(first_day) < %d`, s.Month, policy.DayOf(policy.Day(s.lastMonth()).Time().AddDate(0, 1, 0)))
	}
	if s.Posted.End != 0 {
		where += ` AND posted_at < ` + chsql.Instant(s.Posted.End)
	}
	return where
}
