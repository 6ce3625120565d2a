package console

import (
	"fmt"
	"slices"
	"strings"

	"quotaledger/policy"
)

type limitRow struct {
	Name, Text string
	// Now says what the controls in force make of the limit. It is empty if there are none.
	Now string
}

// controlRow is a control that is in force.
type controlRow struct {
	policy.Control
	// On names the account or the calls that it is for, and Effect says what it does to them.
	On, Effect string
	// Lapses is false if it never expires.
	Lapses bool
	Offers []choice
}

// listLimits fills in the tenant's limits and the controls on them. A tenant sees no shadow limit, and no block that is for all tenants.
func (c *console) listLimits(v *visit, p *tenantPage, accounts []policy.Applied) error {
	controls := c.History.Controls(p.Tenant)
	if p.Staff {
		controls = append(controls, c.History.Controls("")...)
	}
	controls = slices.DeleteFunc(controls, func(control policy.Control) bool {
		// The reset of a rate or of slots is over as soon as it is made.
		return !control.InForce(v.now) || control.Kind == policy.Reset && control.Expires == policy.Forever
	})
	limits := map[string]*policy.Limit{}
	for _, a := range accounts {
		l := a.Limit
		if limits[l.Name] = l; l.Mode == policy.Shadow && !p.Staff {
			controls = slices.DeleteFunc(controls, func(control policy.Control) bool { return control.Limit == l.Name })
			continue
		}
		p.Limits = append(p.Limits, limitRow{l.Name, limitText(l) + matchText(l, p.Staff), c.limitNow(p.Tenant, l, controls, v.now)})
	}
	slices.Reverse(controls)
	pager, err := v.pager("controls", shortPage)
	if err == nil {
		p.Controls = showing(pageAmong(pager, controls), func(control policy.Control) controlRow {
			row := c.controlInWords(control, limits[control.Limit], v.now)
			row.Offers = v.offersForControl(control)
			return row
		})
	}
	return err
}

// matchText says which calls a limit counts. A condition on the tenant may name others, and is spelt out only for staff.
func matchText(l *policy.Limit, staff bool) string {
	conditions := l.Conditions()
	if len(conditions) == 0 {
		return ""
	}
	for i, condition := range conditions {
		if strings.HasPrefix(condition, "tenant: ") && !staff {
			conditions[i] = "tenant: certain ones"
		}
	}
	return "; only for calls with " + strings.Join(conditions, " and ")
}

// resized says what a limit allows with another number. For a quota that number is its cap.
func resized(l *policy.Limit, units int64) string {
	return limitText(&policy.Limit{Kind: l.Kind, Units: units, Burst: units, Meter: l.Meter, Currency: l.Currency, Every: l.Every, Window: l.Window, Mode: policy.Enforce})
}

func (c *console) limitNow(tenant string, l *policy.Limit, controls []policy.Control, now policy.Instant) string {
	var parts []string
	a, _ := c.History.Account(tenant, l.Name, "", now)
	subjects := map[string]bool{}
	for _, control := range controls {
		switch {
		case control.Limit != l.Name:
		case control.Subject != "":
			subjects[control.Subject] = true
		case parts != nil:
		case a.Ceiling.Set:
			most := c.capOf(a, controls, now)
			if parts = append(parts, "at most "+resized(l, most)); a.Credit.History != nil && most > a.Terms.Cap(0, 0) {
				parts[0] += ", as far as its credit goes"
			}
		case control.Kind == policy.Reset:
			parts = append(parts, counted(control.Units, l)+" more in this window")
		default:
			if units, _ := c.History.OverrideCounts(control, now); units >= 0 {
				parts = append(parts, resized(l, units))
			}
		}
	}
	if len(subjects) > 0 {
		parts = append(parts, "set apart for "+count(len(subjects), "account"))
	}
	return strings.Join(parts, "; ")
}

// capOf is a quota's ceiling, or less if the plan no longer allows what a control says.
func (c *console) capOf(a policy.Applied, controls []policy.Control, now policy.Instant) int64 {
	most := a.Ceiling.Units
	for _, control := range controls {
		if control.Limit == a.Limit.Name && control.Subject == "" && control.Kind != policy.Reset {
			if units, _ := c.History.OverrideCounts(control, now); units >= 0 {
				most = min(most, units+a.Room)
			}
		}
	}
	return most
}

// controlInWords takes the control's limit, which is nil for a block and for a limit that is gone.
func (c *console) controlInWords(control policy.Control, l *policy.Limit, now policy.Instant) controlRow {
	row := controlRow{Control: control, On: accountText(control.Limit, control.Subject), Lapses: control.Expires < policy.Forever}
	switch control.Kind {
	case policy.Block:
		row.On, row.Effect = blockedCalls(control), "refused"
	case policy.Reset:
		row.Effect = quantity(control.Units, control.Currency) + " given back"
	default:
		if row.Effect = quantity(control.Units, control.Currency); l != nil && l.Currency == control.Currency {
			row.Effect = resized(l, control.Units)
		}
		if _, why := c.History.OverrideCounts(control, now); why != "" {
			row.Effect += "; it " + why
		}
	}
	return row
}

func blockedCalls(block policy.Control) string {
	text := "every call"
	if block.Tenant == "" {
		text += " of any tenant"
	}
	for i, a := range block.Match {
		word := "and"
		if i == 0 {
			word = "with"
		}
		if text += fmt.Sprintf(" %s %s=%s", word, a.Key, a.Value); slices.Contains(block.Hashed, a.Key) {
			text += " (a hash)"
		}
	}
	return text
}
