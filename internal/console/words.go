package console

import (
	"fmt"
	"html/template"
	"strings"
	"time"

	"quotaledger/ledger/money"
	"quotaledger/policy"
)

// number groups the digits of an integer or a decimal in threes.
func number(n any) string {
	text := fmt.Sprint(n)
	whole, _, _ := strings.Cut(text, ".")
	for i := len(whole) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// quantity writes a limit's units, which are money if the limit has a currency.
func quantity(units int64, currency string) string {
	if currency == "" {
		return number(units)
	}
	return number(money.OfBillionths(units, currency)) + " " + currency
}

// figure is units in a column of a table.
type figure struct {
	Units    int64
	Currency string
}

func figureOf(units int64, currency string) figure { return figure{units, currency} }

// counted writes a number of what a limit counts.
func counted(units int64, l *policy.Limit) string {
	if l.Currency != "" {
		return quantity(units, l.Currency)
	}
	return number(units) + " " + l.Meter
}

// count writes a number of things whose plural ends in s.
func count(n any, thing string) string {
	if number(n) != "1" {
		thing += "s"
	}
	return number(n) + " " + thing
}

// percent never rounds something to nothing, or a part to the whole.
func percent(part, whole int64) string {
	share := 100 * float64(part) / float64(max(whole, 1))
	switch {
	case part > 0 && share < 0.1:
		return "<0.1%"
	case part < whole && share > 99.9:
		return ">99.9%"
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", share), ".0") + "%"
}

// moneyText takes a money.Amount, or an amount as ClickHouse writes it.
func moneyText(amount any, currency string) (string, error) {
	parsed, err := money.Parse(fmt.Sprint(amount))
	if currency != "" {
		parsed = parsed.In(currency)
	}
	return strings.TrimSpace(number(parsed) + " " + currency), err
}

func when(t time.Time) string { return t.UTC().Format(time.DateTime) }

func dateOf(at policy.Instant, zone *time.Location) string {
	return at.Time().In(zone).Format(time.DateOnly)
}

func accountText(limit, subject string) string {
	if subject == "" {
		return limit
	}
	return limit + " for " + subject
}

// took writes a duration as exactly as a person cares.
func took(d time.Duration) string {
	switch d = max(d, 0); {
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < 10*time.Second:
		return fmt.Sprintf("%.1f s", d.Seconds())
	case d < 2*time.Minute:
		return fmt.Sprintf("%.0f s", d.Seconds())
	case d < 2*time.Hour:
		return fmt.Sprintf("%.0f min", d.Minutes())
	case d < 2*day:
		return fmt.Sprintf("%.0f h", d.Hours())
	}
	return fmt.Sprintf("%.0f days", d.Hours()/24)
}

// code sets what a message has in backquotes as code.
func code(text string) template.HTML {
	var html strings.Builder
	parts := strings.Split(text, "`")
	for i, part := range parts {
		switch part = template.HTMLEscapeString(part); {
		case i%2 == 0:
			html.WriteString(part)
		case i == len(parts)-1:
			html.WriteString("`" + part)
		default:
			html.WriteString("<code>" + part + "</code>")
		}
	}
	return template.HTML(html.String())
}

// windowName names a window on the tenant's calendar.
func windowName(start, end time.Time, zone *time.Location) string {
	const date = "2 Jan 2006"
	start, last := start.In(zone), end.In(zone).Add(-time.Microsecond)
	switch {
	case !end.Before(policy.Forever.Time()):
		return "Lifetime"
	case end.Sub(start) <= time.Hour:
		return start.Format(date + ", 15:04")
	case start.Format(date) == last.Format(date):
		return start.Format("Mon " + date)
	case start.Year() != last.Year() && end.Sub(start) > 62*day:
		return start.Format(date) + " – " + last.Format(date)
	}
	return start.Format("2 Jan") + " – " + last.Format(date)
}

var rateUnits = map[time.Duration]string{time.Second: "a second", time.Minute: "a minute", time.Hour: "an hour", day: "a day"}

// limitText says what a limit allows, without its prices.
func limitText(l *policy.Limit) string {
	var text string
	switch {
	case l.Unlimited:
		return "unlimited"
	case l.Kind == policy.Concurrency:
		text = number(l.Units) + " calls at once"
	case l.Kind == policy.Rate:
		every, plain := rateUnits[l.Every]
		if !plain {
			every = "in " + l.Every.String()
		}
		text = counted(l.Units, l) + " " + every
		if l.Burst != l.Units {
			text += ", in bursts of up to " + quantity(l.Burst, l.Currency)
		}
	default:
		text = quotaText(l)
	}
	if len(l.Per) > 0 {
		text += ", for each " + strings.Join(l.Per, " and ")
	}
	if l.Mode != policy.Enforce {
		text += fmt.Sprintf(" (%s: never refuses)", l.Mode)
	}
	return text
}

func quotaText(l *policy.Limit) string {
	per := "a " + string(l.Window)
	switch l.Window {
	case policy.Hour:
		per = "an hour"
	case policy.Lifetime:
		per = "in all"
	}
	text := counted(l.Units, l) + " " + per
	if l.BorrowMax > 0 {
		text += ", then " + quantity(l.BorrowMax, l.Currency) + " borrowed"
	}
	if (policy.Terms{OverageMax: l.OverageMax}).UnboundedOverage() {
		text += ", then any overage"
	} else if l.OverageMax > 0 {
		text += ", then " + quantity(l.OverageMax, l.Currency) + " of overage"
	}
	if l.RolloverWindows > 0 {
		text += "; what is unused lasts " + count(l.RolloverWindows, "more "+string(l.Window))
		if l.RolloverMax < policy.MaxMoney {
			text += ", up to " + quantity(l.RolloverMax, l.Currency)
		}
	}
	return text
}
