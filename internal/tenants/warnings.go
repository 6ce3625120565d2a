package tenants

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"quotaledger/policy"
)

// maxWarnings is how many warnings of each kind are kept.
const maxWarnings = 20

// Warn adds a warning, unless there are too many with its format.
func (c *Changes) Warn(format string, args ...any) {
	if c.warned == nil {
		c.warned = map[string]int{}
	}
	switch c.warned[format]++; {
	case c.warned[format] <= maxWarnings:
		c.Warnings = append(c.Warnings, fmt.Sprintf(format, args...))
	case c.warned[format] == maxWarnings+1:
		c.Warnings = append(c.Warnings, "more are left out, such as: "+fmt.Sprintf(format, args...))
	}
}

// warnOfOwnLimits says which of a tenant's own limits follow it from the plan that it had.
func (c *Changes) warnOfOwnLimits(r policy.TenantRecord, had string) {
	if r.Plan == "" || r.Plan == had {
		return
	}
	var names []string
	for _, release := range []*policy.Release{c.History.At(r.At), c.History.At(max(r.At, c.Now))} {
		for _, l := range release.Policy.Limits(r.Plan, r.Tenant) {
			if l != release.Policy.Limit(r.Plan, "", l.Name) && !slices.Contains(names, l.Name) {
				names = append(names, l.Name)
			}
		}
	}
	if len(names) > 0 {
		c.Warn("tenant %q keeps its own limits %q on the plan %q, with any prices that they set; a release that takes them out of the policy's tenants section ends that",
			r.Tenant, names, r.Plan)
	}
}

// warnOfOldTime catches a row of `tenant list` that was edited, and so changes the past. A spreadsheet
// may have dropped the seconds.
func (c *Changes) warnOfOldTime(r policy.TenantRecord, file string, line int) {
	state, _ := c.History.Tenant(r.Tenant, r.At.Add(time.Minute))
	if r.At < c.Now && !holds(state, r) && slices.ContainsFunc(c.History.Records(r.Tenant), func(old policy.TenantRecord) bool {
		return old.At.Sub(r.At).Abs() < time.Minute
	}) {
		c.Warn("%s:%d: the row repeats the time of an old record of %q, and so changes the tenant back to %s; leave `at` empty to change it from now on",
			file, line, r.Tenant, r.At)
	}
}

// warnOfLookalikes names each new tenant whose name differs from another's only in case, or in the leading
// zeros that a spreadsheet drops. The History must have the records.
func (c *Changes) warnOfLookalikes() {
	if len(c.newcomers) == 0 {
		return
	}
	plain := func(name string) string { return strings.TrimLeft(strings.ToLower(name), "0") }
	alike := map[string][]string{}
	for _, name := range c.newcomers {
		alike[plain(name)] = nil
	}
	for _, name := range c.History.Tenants() {
		if names, wanted := alike[plain(name)]; wanted {
			alike[plain(name)] = append(names, name)
		}
	}
	for _, name := range c.newcomers {
		names := alike[plain(name)]
		if other := slices.IndexFunc(names, func(other string) bool { return other != name }); other >= 0 {
			c.Warn("%q is a new tenant beside %q, since case and leading zeros are part of a name", name, names[other])
		}
	}
}

// WarnOfCalendar says when a record's time zone or billing day starts, if that is later than the record.
// The History must have the record.
func (c *Changes) WarnOfCalendar(r policy.TenantRecord) {
	if start, waits := c.History.CalendarStart(r); waits {
		c.Warn("the new time zone or billing day of %q starts at %s, the next boundary that moves no closed period and no window with usage", r.Tenant, start)
	}
}

// warnOfOldQuotas names the quotas whose meter, `per` keys or window a record's plan changes, and which so keep their
// old rule until their next boundary. The History must have the record.
func (c *Changes) warnOfOldQuotas(r policy.TenantRecord) {
	if r.Plan == "" {
		return
	}
	span := c.History.SpanAt(r.Tenant, r.At)
	release := c.History.Release(span.Version)
	if release == nil || span.Plan == nil || span.Plan.Name != r.Plan {
		return
	}
	for _, a := range c.History.Accounts(r.Tenant, r.At) {
		old, next := a.Limit, release.Policy.On(span.FirstDay).Limit(r.Plan, r.Tenant, a.Limit.Name)
		if old.Kind != policy.Quota || next == nil ||
			old.Window == next.Window && old.Meter == next.Meter && old.Currency == next.Currency && slices.Equal(old.Per, next.Per) {
			continue
		}
		rule, until := old.Format(old.Units)+"/"+string(old.Window), a.Window.End
		if old.OverageMax > 0 {
			rule += " with overage"
		}
		if old.Window.Months() > 1 {
			until = min(until, c.History.MonthOfDay(r.Tenant, a.Day).End)
		}
		c.Warn("quota %q of %q keeps its old rule, %s, until %s, since the plan %q gives it another window, meter or `per`; with the same in both plans it would change at once",
			old.Name, r.Tenant, rule, until, r.Plan)
	}
}

// warnOfLesserOverrides names the overrides and budgets that do not count whole on a record's plan. The History must have the record.
func (c *Changes) warnOfLesserOverrides(r policy.TenantRecord) {
	if r.Plan == "" {
		return
	}
	for _, o := range c.History.Controls(r.Tenant) {
		at := max(r.At, o.At)
		if state, _ := c.History.Tenant(r.Tenant, at); o.Kind != policy.Override && o.Kind != policy.Budget || !o.InForce(at) || state.Plan != r.Plan {
			continue
		}
		if _, why := c.History.OverrideCounts(o, at); why != "" {
			c.Warn("on the plan %q, from %s, the %s %q of %q %s", r.Plan, at, o.Kind, o.ID, r.Tenant, why)
		}
	}
}

// Try is Add for a History that is the caller's own. It adds the record to that, and so has more to warn of.
func (c *Changes) Try(r policy.TenantRecord, at string, d Discount) (policy.TenantRecord, error) {
	r, err := c.Add(r, at, d)
	if err == nil {
		err = c.suppose(r)
	}
	return r, err
}

// suppose puts a record that was added into the History, and warns of what only shows then.
func (c *Changes) suppose(r policy.TenantRecord) error {
	if slices.Contains(c.Records, r) {
		if err := c.History.AddRecord(r); err != nil {
			return err
		}
	}
	c.WarnOfCalendar(r)
	c.warnOfOldQuotas(r)
	c.warnOfLesserOverrides(r)
	c.warnOfLookalikes()
	return nil
}
