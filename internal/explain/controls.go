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

// Controls are the block that denied a call, or the overrides, budgets and resets that were in force for its accounts.
type Controls []tables.Control

// forTenant leaves out staff's names and reasons, and a block that is for every tenant.
func (cs Controls) forTenant() (own Controls) {
	for _, c := range cs {
		if c.Actor, c.Reason = "", ""; c.Tenant != "" {
			own = append(own, c)
		}
	}
	return own
}

// NoteOverrides marks the overrides that did not count whole for the call, which only the history knows. It marks
// none once a back-dated record has given the call's time another plan than the one that decided it.
func (s Story) NoteOverrides(h *policy.History) {
	at := policy.InstantOf(s.Time)
	for i, c := range s.Controls {
		kind := policy.ControlKind(c.Kind)
		override, found := h.Control(c.Tenant, kind, c.ID)
		if plan := h.SpanAt(c.Tenant, at).Plan; found && (kind == policy.Override || kind == policy.Budget) && plan != nil && plan.Name == s.Plan {
			_, s.Controls[i].Note = h.OverrideCounts(override, at)
		}
	}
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
		case policy.Budget:
			line = Line{"Budget", fmt.Sprintf("set %s to %s", account, figure(c.Units, c.Currency))}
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
		if lines = append(lines, line); c.Note != "" {
			lines = append(lines, Line{line.Topic, fmt.Sprintf("for this call, %q %s", c.ID, c.Note)})
		}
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
