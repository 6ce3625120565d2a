package policy

import "slices"

// On returns the policy as it stands on a date: its Plan, Limits and Limit include the changes that `from` has
// made by then. A policy from Parse stands before all its dates.
func (p *Policy) On(day Day) *Policy {
	if len(p.dates) == 0 {
		return p
	}
	dated := *p
	dated.day = day
	return &dated
}

// PolicyOf returns the policy that prices a tenant's terms: their release, as it stood on their date.
// It is nil if the history lacks that release. A quota's terms must have been through Pricing.
func (h *History) PolicyOf(tenant string, t Terms) *Policy {
	r := h.Release(t.PolicyVersion)
	switch {
	case r == nil:
		return nil
	case len(r.Policy.dates) == 0:
		return r.Policy
	}
	day, _ := h.Day(tenant, t.Since)
	return r.Policy.On(day)
}

// on returns the form that a plan has on a date. The plan may be nil.
func (p *Plan) on(day Day) *Plan {
	if p == nil {
		return nil
	}
	forms := *p.forms
	for _, form := range slices.Backward(forms[1:]) {
		if form.From <= day {
			return form
		}
	}
	return forms[0]
}

// applyDates gives a segment the form that its plan has at its start, and ends it at the plan's next date.
func (s *segment) applyDates(c calendar, tenant string) {
	if s.plan == nil {
		return
	}
	forms := *s.plan.forms
	s.plan = forms[0]
	for _, form := range forms[1:] {
		if start := c.start(form.From); start > s.Start {
			s.End = min(s.End, start)
			break
		}
		s.plan = form
	}
	s.limits = s.policy.limitsUnder(s.plan, tenant)
}
