package explain

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"quotaledger/internal/tables"
	"quotaledger/policy"
)

// Controls are the block that denied a call, or the overrides and resets that were in force for its accounts.
type Controls []tables.Control

// ForTenant leaves out staff's names and reasons, and a block that is for every tenant.
func (cs Controls) ForTenant() (own Controls) {
	for _, c := range cs {
		if c.Actor, c.Reason = "", ""; c.Tenant != "" {
			own = append(own, c)
		}
	}
	return own
}

func (cs Controls) lines() (lines []Line) {
	for _, c := range cs {
		account := fmt.Sprintf("limit %q", c.Limit)
		if c.Subject != "" {
			account += fmt.Sprintf(" for %q", c.Subject)
		}
		var line Line
		switch policy.ControlKind(c.Kind) {
		case policy.Block:
			line = Line{"Block", describeMatch(c)}
		case policy.Override:
			line = Line{"Override", fmt.Sprintf("set %s to %s", account, figure(c.Units, c.Currency))}
		case policy.Reset:
			if line = (Line{"Reset", "emptied " + account}); c.Units > 0 {
				line.Text = fmt.Sprintf("gave %s of room back to %s", figure(c.Units, c.Currency), account)
			}
		}
		line.Text = fmt.Sprintf("%q %s, from %s", c.ID, line.Text, c.StartsAt.Format(time.RFC3339))
		if c.Status != "in_force" {
			line.Text += " and since " + c.Status
		} else if c.ExpiresAt != nil {
			line.Text += " until " + c.ExpiresAt.Format(time.RFC3339)
		}
		if c.Actor != "" {
			line.Text += fmt.Sprintf("; by %q: %q", c.Actor, c.Reason)
		}
		lines = append(lines, line)
	}
	return lines
}

func describeMatch(c tables.Control) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(c.Match)) {
		pairs = append(pairs, fmt.Sprintf("%q %q", key, c.Match[key]))
	}
	switch {
	case len(pairs) == 0:
		return "denied all the tenant's calls"
	case c.Tenant == "":
		return "denied every tenant's calls with " + strings.Join(pairs, " and ")
	}
	return "denied calls with " + strings.Join(pairs, " and ")
}
