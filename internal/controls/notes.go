package controls

import (
	"fmt"
	"slices"
	"strings"

	"quotaledger/internal/api/convert"
	"quotaledger/policy"
)

// note says what an override or a budget that is in force now comes to, where that is not its value.
func (s *Service) note(c policy.Control) string {
	now := max(s.Now(), c.At)
	if statusOf(c, now) != inForce {
		return ""
	}
	var notes []string
	units, why := s.History.OverrideCounts(c, now)
	if why != "" {
		notes = append(notes, "it "+why)
	}
	if other, found := s.counterpart(c); found && other.Units < units {
		notes = append(notes, fmt.Sprintf("the %s %q is lower, at %s, and counts in its place while it is in force",
			other.Kind, other.ID, amountText(other.Units, other.Currency)))
	}
	var caps []string
	for _, subject := range s.resetUnder(c) {
		if a, _ := s.History.Account(c.Tenant, c.Limit, subject, now); a.Room > 0 && units > 0 {
			caps = append(caps, capWithRoom(a, units))
		}
	}
	if len(caps) > 0 {
		notes = append(notes, "a reset's room adds to it, so the cap is "+nameSome(caps)+"; only a value of 0 stops every call")
	}
	return strings.Join(notes, "; ")
}

// counterpart returns the budget in force for an override's account, or the override for a budget's.
func (s *Service) counterpart(c policy.Control) (policy.Control, bool) {
	kind := policy.Budget
	if c.Kind == policy.Budget {
		kind = policy.Override
	}
	other, found := s.governing(c, kind)
	return other, found && other.Counts == c.Counts
}

// governing returns the override or the budget in force for a control's account: its own, or else that for all accounts.
func (s *Service) governing(c policy.Control, kind policy.ControlKind) (policy.Control, bool) {
	all := s.bySubject(c.Tenant, kind, c.Limit)
	if own, found := all[c.Subject]; found {
		return own, true
	}
	forAll, found := all[""]
	return forAll, found
}

// resetUnder returns the subjects of the accounts that an override governs, and that may have had a reset.
func (s *Service) resetUnder(c policy.Control) (subjects []string) {
	if c.Subject != "" {
		return []string{c.Subject}
	}
	own := s.bySubject(c.Tenant, c.Kind, c.Limit)
	for _, reset := range s.inForce(c.Tenant, policy.Reset) {
		if _, hasOwn := own[reset.Subject]; reset.Limit == c.Limit && (reset.Subject == "" || !hasOwn) {
			subjects = append(subjects, reset.Subject)
		}
	}
	slices.Sort(subjects)
	return slices.Compact(subjects)
}

// bySubject returns a limit's overrides or budgets that are in force.
func (s *Service) bySubject(tenant string, kind policy.ControlKind, limit string) map[string]policy.Control {
	found := map[string]policy.Control{}
	for _, c := range s.inForce(tenant, kind) {
		if c.Limit == limit {
			found[c.Subject] = c
		}
	}
	return found
}

func amountText(units int64, currency string) string {
	return strings.TrimSpace(convert.Amount(units, currency) + " " + currency)
}

// capWithRoom spells what an account admits under an override or a budget of so many units, with its reset's room.
func capWithRoom(a policy.Applied, units int64) string {
	text := amountText(units+a.Room, a.Limit.Currency)
	if a.Subject != "" {
		text += fmt.Sprintf(" for %q", a.Subject)
	}
	return text + " until " + a.Window.End.String()
}

// warnOfOverage says how much of a checked override's raise is billed.
func (s *Service) warnOfOverage(d *draft) {
	a, isQuota := s.History.Quota(d.Tenant, d.Limit, d.At)
	if !isQuota || a.Limit.OveragePrice == nil {
		return
	}
	l := a.Limit
	room := min(d.Units, l.Adjustable) - a.Terms.Cap(0, 0)
	if room <= 0 {
		return
	}
	var hint string
	if d.Kind == policy.Override {
		hint = "; to give free room, use `adjust --grant` instead"
	}
	d.warn("up to %s beyond the plan's cap is billed as overage in each window%s", amountText(room, l.Currency), hint)
}

// warnOfRoom says what the room of a quota's checked reset costs, and what it comes to under the lower of an override and a budget.
func (s *Service) warnOfRoom(d *draft, a policy.Applied) {
	if a.Subject, a.Room = d.Subject, d.Units; a.Room == 0 {
		return
	}
	if a.Limit.OveragePrice != nil {
		d.warn("a reset erases no usage, so calls in its room are billed as overage; to take usage off the bill and free that much room, use `adjust --usage` with a negative number instead")
	}
	var lower policy.Control
	least := int64(-1)
	for _, kind := range []policy.ControlKind{policy.Override, policy.Budget} {
		c, found := s.governing(d.Control, kind)
		if units, _ := s.History.OverrideCounts(c, d.At); found && units >= 0 && (least < 0 || units < least) {
			lower, least = c, units
		}
	}
	switch {
	case least < 0:
	case lower.Units == 0:
		d.warn("the %s %q is 0, so the room admits nothing while that is in force", lower.Kind, lower.ID)
	default:
		d.warn("the room adds to the %s %q, so the cap is %s", lower.Kind, lower.ID, capWithRoom(a, least))
	}
}
