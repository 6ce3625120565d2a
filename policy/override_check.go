package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"quotaledger/policy/internal/yamldoc"
)

// CheckControl checks a new override, budget or reset against the tenant's limits at its At, and returns it as it is to be
// signed, with Counts and Currency set. Its error is a *FieldError.
//
// For a quota's reset, Units must be what the account has used in its window, less what credit has covered.
// It comes back as the room that the window then has beyond its cap, and Expires as the window's end.
func (h *History) CheckControl(c Control) (Control, error) {
	c.Tenant, c.Limit, c.Expires = Normalize(c.Tenant), Normalize(c.Limit), cmp.Or(c.Expires, Forever)
	if err := c.Validate(); err != nil || c.Kind == Block {
		return c, err
	}
	a, err := h.controllable(c)
	// Tenants read this, so it does not tell a shadow from a limit that is not there.
	if c.Kind == Budget && (err != nil || !a.Limit.TakesBudgets) {
		return c, &FieldError{"limit", fmt.Sprintf("%q is not a quota on which the plan lets the tenant set a budget", c.Limit)}
	}
	if err != nil {
		return c, err
	}
	l := a.Limit
	c.Counts, c.Currency = l.counts, l.Currency
	if err := l.checkSubject(c); err != nil {
		return c, err
	}
	if a.Subject = c.Subject; l.Kind == Quota {
		a.Credit = h.Credit(c.Tenant, c.Limit, c.Subject, c.At)
	}
	switch {
	case c.Kind == Override:
		return c, l.checkValue(c.Units, h.grantedFor(c, a))
	case c.Kind == Budget && c.Units > l.Adjustable:
		return c, &FieldError{"value", fmt.Sprintf("is %s, and a budget on %q may be at most %s", l.Format(c.Units), l.Name, l.Format(l.Adjustable))}
	case c.Kind == Budget:
		return c, nil
	case l.Kind != Quota:
		c.Units, c.Expires = 0, Forever
		return c, nil
	}
	// A quota's numbers stay within an int64, and those that are not money within what Lua counts exactly.
	c.Units, c.Expires = min(c.Units, l.most()), a.Window.End
	h.controlsOf(c.Tenant).apply(&a, c.At)
	if a.Credit.History != nil && !a.Terms.UnboundedOverage() {
		// Whatever was used beyond the terms may have been credit.
		c.Units = min(c.Units, a.Terms.Cap(0, 0))
	}
	c.Units = max(c.Units, a.Room)
	return c, nil
}

// OverrideCounts returns the number that an override or a budget comes to under the tenant's limits at an instant, apart from
// top-ups and resets, or -1 if it does nothing then. Unless it works as it was made, why says so, as in "counts only as 350, since ...".
func (h *History) OverrideCounts(c Control, at Instant) (units int64, why string) {
	c.At = at
	a, err := h.controllable(c)
	if err != nil || !a.Limit.takesControls() || a.Limit.counts != c.Counts {
		return -1, fmt.Sprintf("does nothing, since limit %q is gone, takes no override, or counts something else", c.Limit)
	}
	l := a.Limit
	adjustable := l.Adjustable
	if c.Kind == Budget && !l.TakesBudgets {
		adjustable = 0
	}
	most := max(adjustable, l.Units)
	if l.Kind == Quota {
		if most = max(adjustable, a.Terms.Cap(0, 0)); most < c.Units {
			most += min(c.Units-most, h.grantedFor(c, a))
		}
	}
	switch {
	case most < c.Units:
		why = fmt.Sprintf("counts only as %s, since the plan allows no more", strings.TrimSpace(l.Format(most)+" "+l.Currency))
	case l.Mode == Soft:
		why = fmt.Sprintf("denies nothing, since limit %q is soft", l.Name)
	}
	return min(most, c.Units), why
}

// grantedFor returns the most that lasting grants can cover in the window in which a control's account is at its At.
// Some of that may have been spent in earlier windows, which only the ledger knows.
func (h *History) grantedFor(c Control, a Applied) (units int64) {
	if h.Credit(c.Tenant, c.Limit, c.Subject, c.At).History == nil {
		return 0
	}
	for _, g := range h.Grants(c.Tenant) {
		if g.account() == (grantAccount{c.Limit, c.Subject}) && g.Meter == a.Limit.Meter && g.Currency == a.Limit.Currency &&
			!g.Voided && g.At <= c.At && g.Expires > a.Window.Start {
			units += g.Units
		}
	}
	return units
}

// controllable returns the limit that a control names.
func (h *History) controllable(c Control) (Applied, error) {
	v := h.ownerView(c.Tenant, c.At)
	if v == nil || v.segment.plan == nil {
		return Applied{}, &FieldError{"tenant", fmt.Sprintf("%q has no plan, and so no limits", c.Tenant)}
	}
	var problem string
	switch l := v.segment.limits.find(c.Limit); {
	case l == nil && h.ownerView("", c.At).segment.limits.find(c.Limit) != nil:
		problem = "is a shared limit, which only a release can change"
	case l == nil:
		var names []string
		for _, other := range v.segment.limits.all() {
			names = append(names, other.Name)
		}
		problem = fmt.Sprintf("is not a limit of tenant %q%s", c.Tenant, yamldoc.Suggest(c.Limit, names))
	case l.Unlimited:
		problem = "is unlimited, and so counts nothing"
	case l.Mode == Shadow:
		problem = "is a shadow, which denies nothing"
	default:
		return h.account(v, l, c.Tenant, c.At), nil
	}
	return Applied{}, &FieldError{"limit", fmt.Sprintf("%q %s", c.Limit, problem)}
}

func (l *Limit) checkSubject(c Control) error {
	if c.Subject == "" && (c.Kind != Reset || len(l.Per) == 0) {
		return nil
	}
	if len(l.Per) == 0 {
		return &FieldError{"subject", fmt.Sprintf("must be empty, since limit %q has no `per` keys", l.Name)}
	}
	names := func(pair, key string) bool {
		value, found := strings.CutPrefix(pair, string(appendEscaped(nil, key))+"=")
		return found && value != ""
	}
	if !slices.EqualFunc(strings.Split(c.Subject, ","), l.Per, names) {
		return &FieldError{"subject", fmt.Sprintf("must give %s and nothing else, since limit %q counts per that", strings.Join(l.Per, " and "), l.Name)}
	}
	return nil
}

// checkValue refuses an override that would raise the limit too far. A ceiling on an account's credit raises nothing.
func (l *Limit) checkValue(units, granted int64) error {
	most := min(l.most(), max(l.Adjustable, l.planned()+granted))
	switch {
	case units <= most:
		return nil
	case l.Adjustable == 0:
		return &FieldError{"value", fmt.Sprintf("is %s, and limit %q has no `adjustable`, so the most is %s", l.Format(units), l.Name, l.Format(most))}
	}
	return &FieldError{"value", fmt.Sprintf("is %s, and the policy lets limit %q go as far as %s", l.Format(units), l.Name, l.Format(most))}
}

// planned is the number that an override replaces: for a quota, its cap.
func (l *Limit) planned() int64 {
	if l.Kind == Quota {
		return l.atOnce()
	}
	return l.Units
}

// describeCounts spells what the limit's number is a number of. Controls store it, so it must not change.
func (l *Limit) describeCounts() string {
	span := string(l.Window)
	if l.Kind == Rate {
		span = l.Every.String()
	}
	return braced(setting{string(l.Kind), l.Meter}, setting{"currency", l.Currency}, setting{"span", span}, setting{"per", bracketed(l.Per)})
}
