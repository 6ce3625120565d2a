package console

import (
	"html/template"
	"regexp"
	"time"

	"quotaledger/internal/access"
	"quotaledger/internal/explain"
	"quotaledger/policy"
)

// zone is a tenant's time zone at an instant.
func (c *console) zone(tenant string, at policy.Instant) *time.Location {
	if c.History.Latest() == nil {
		return time.UTC
	}
	return c.History.Period(tenant, at).Zone
}

// zoneOf is the zone in which a visitor reads and types times: a tenant's own, and UTC for everyone else.
func (c *console) zoneOf(caller *access.Caller) *time.Location {
	if caller == nil || caller.Role != access.Tenant {
		return time.UTC
	}
	return c.zone(caller.Tenant, policy.InstantOf(time.Now()))
}

// inZone has a template's `when` write times in a zone, and its `zone` name that.
func inZone(zone *time.Location) template.FuncMap {
	return template.FuncMap{"zone": zone.String, "when": func(t time.Time) string { return t.In(zone).Format(time.DateTime) }}
}

// when writes a time in the visitor's zone.
func (v *visit) when(t time.Time) string { return t.In(v.zone).Format(time.DateTime) }

// timesInText finds the times in an explanation, and the quoted names that must be left as they are.
var timesInText = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\b\d{4}-\d\d-\d\dT[\d:.]+Z\b`)

// inOwnZone moves the times of an explanation, which commands and the API give in UTC, to the visitor's zone.
func (v *visit) inOwnZone(lines []explain.Line) []explain.Line {
	return shown(lines, func(l explain.Line) explain.Line {
		l.Text = timesIn(v.zone, l.Text)
		return l
	})
}

// timesIn moves a text's times from UTC to a zone.
func timesIn(zone *time.Location, text string) string {
	return timesInText.ReplaceAllStringFunc(text, func(found string) string {
		if t, err := time.Parse(time.RFC3339, found); err == nil {
			return t.In(zone).Format(time.DateTime) + " " + zone.String()
		}
		return found
	})
}
