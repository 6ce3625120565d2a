package console

import (
	"html/template"
	"time"

	"quotaledger/internal/access"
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
