package policy

import (
	"slices"
	"strconv"
	"sync/atomic"
)

// This file says what overrides, budgets and resets do to an account.
//
// For a quota they do two separate things. The Ceiling bounds what is admitted, and no statement knows of it.
// Room beyond the plan's cap goes into the account's Terms, which every charge records, so that whatever splits
// usage by its terms needs to know nothing of controls. Each start or end of a control begins new terms for the
// accounts that it concerns and for no other. It leaves the tenant's Basis alone, and so restates nothing.

// Ceiling is the most that an override and a budget let a quota's window admit, whatever its terms, top-ups and credit allow.
// The zero value is none.
type Ceiling struct {
	Units int64
	Set   bool
}

// Over returns a cap, or the ceiling if that is lower.
func (c Ceiling) Over(units int64) int64 {
	if c.Set {
		return min(units, c.Units)
	}
	return units
}

// Account is Quota for one subject, with its credit and its controls.
func (h *History) Account(tenant, limit, subject string, at Instant) (Applied, bool) {
	a, found := h.Quota(tenant, limit, at)
	if !found {
		return a, false
	}
	if a.Subject = subject; subject != "" {
		a.Credit = h.creditOf(h.ownerView(a.Tenant, at), &a)
	}
	h.controlsOf(a.Tenant).apply(&a, at)
	return a, true
}

// ControlTimes returns the instants within a span, after its start, at which a control of an account
// began or ended. They are sorted.
func (h *History) ControlTimes(tenant, limit, subject string, span Window) (times []Instant) {
	cs := h.controlsOf(Normalize(tenant))
	if cs == nil {
		return nil
	}
	cs.mu.RLock()
	defer cs.mu.RUnlock()
	own, all := cs.of(Normalize(limit), subject), cs.of(Normalize(limit), "")
	for _, i := range slices.Concat(own.overrides, own.budgets, own.resets, all.overrides, all.budgets) {
		for _, at := range [...]Instant{cs.list[i].At, cs.list[i].Until()} {
			if span.Start < at && at < min(span.End, Forever) {
				times = append(times, at)
			}
		}
	}
	slices.Sort(times)
	return slices.Compact(times)
}

// noControls stands for every account that has none.
var noControls accountControls

func (cs *controls) of(limit, subject string) *accountControls {
	if a := cs.accounts[grantAccount{limit, subject}]; a != nil {
		return a
	}
	return &noControls
}

// takesControls reports whether an override, a budget or a reset can change the limit.
func (l *Limit) takesControls() bool {
	return !l.Unlimited && !l.Shared && l.Pool == nil && l.Mode != Shadow
}

// latest returns the last of some controls that has begun by an instant, if it is in force then for the limit.
// It also returns when that control began or stopped, or 0.
func (cs *controls) latest(places []int, l *Limit, at Instant) (inForce *Control, since Instant) {
	for _, i := range slices.Backward(places) {
		switch c := &cs.list[i]; {
		case c.At > at:
		case c.Until() <= at:
			return nil, max(c.At, c.Until())
		case c.Counts != l.counts:
			return nil, c.At
		default:
			return c, c.At
		}
	}
	return nil, 0
}

// apply changes an account by the controls that are in force at an instant. It needs the account's Subject and Credit.
// cs may be nil.
func (cs *controls) apply(a *Applied, at Instant) {
	l := a.Limit
	if cs == nil || !l.takesControls() {
		return
	}
	cs.mu.RLock()
	defer cs.mu.RUnlock()
	owner := cs.of(l.Name, a.Subject)
	reset, resetSince := cs.latest(owner.resets, l, at)
	budget, budgetSince := cs.budgetOf(owner, l, a.Subject, at)
	override, since := cs.latest(owner.overrides, l, at)
	if override == nil && a.Subject != "" {
		var sinceForAll Instant
		owner = cs.of(l.Name, "")
		override, sinceForAll = cs.latest(owner.overrides, l, at)
		since = max(since, sinceForAll)
	}
	if l.Kind != Quota {
		if override != nil {
			a.Limit = owner.resized.of(l, min(override.Units, max(l.Units, l.Adjustable)))
		}
		if reset != nil {
			a.Generation = strconv.FormatInt(int64(reset.At), 36)
		}
		return
	}
	if since = max(since, resetSince, budgetSince); since > a.Window.Start {
		a.Terms.Since = max(a.Terms.Since, since)
	}
	if reset != nil && a.Window.Contains(reset.At) {
		a.Room = reset.Units
	}
	var ceiling Ceiling
	for _, c := range [...]*Control{override, budget} {
		switch {
		case c == nil:
		case c.Units == 0:
			// 0 stops an account, whatever room a reset has given it. The room stays in the terms, for calls already admitted.
			ceiling = Ceiling{Set: true}
		default:
			ceiling = Ceiling{ceiling.Over(c.Units + a.Room), true}
		}
	}
	a.Ceiling = ceiling
	// A budget adds room only while staff have set nothing, and the policy leaves the limit to the tenant.
	if override == nil && l.TakesBudgets {
		override = budget
	}
	beyond := a.Room
	if override != nil {
		beyond += max(0, min(override.Units, l.Adjustable)-a.Terms.Cap(0, 0))
	}
	a.widen(beyond)
}

// budgetOf is latest for an account's budgets, or else for those that are for all of the limit's accounts.
func (cs *controls) budgetOf(account *accountControls, l *Limit, subject string, at Instant) (inForce *Control, since Instant) {
	if inForce, since = cs.latest(account.budgets, l, at); inForce != nil || subject == "" {
		return inForce, since
	}
	inForce, sinceForAll := cs.latest(cs.of(l.Name, "").budgets, l, at)
	return inForce, max(since, sinceForAll)
}

// widen adds room beyond the plan's cap to a quota's terms. That room must be used last, or it would spare the
// tenant borrowing or credit that it pays for. So it is overage, with or without a price, unless nothing that
// counts for a bill lies between the allowance and the cap.
func (a *Applied) widen(units int64) {
	switch t := &a.Terms; {
	case t.UnboundedOverage():
	case a.Limit.OveragePrice == nil && t.BorrowMax == 0 && a.Credit.History == nil:
		t.Quota += units
	default:
		t.OverageMax += units
	}
}

// resizedLimit remembers the last rate or concurrency that an account's overrides gave, so that a check makes no copy.
type resizedLimit struct{ last atomic.Pointer[resizing] }

type resizing struct {
	from *Limit
	to   Limit
}

// of returns a rate or a concurrency with another number. Its burst and its floor change in proportion.
func (r *resizedLimit) of(l *Limit, units int64) *Limit {
	if last := r.last.Load(); last != nil && last.from == l && last.to.Units == units {
		return &last.to
	}
	next := &resizing{l, *l}
	next.to.Units, next.to.Floor = units, scale(l.Floor, units, l.Units)
	switch {
	case l.Kind != Rate:
	case l.Units == 0 || units == 0 || l.Burst == l.Units:
		next.to.Burst = units
	case float64(l.Burst)*float64(units)/float64(l.Units) >= float64(MaxUnits):
		next.to.Burst = MaxUnits
	default:
		next.to.Burst = max(1, scale(l.Burst, units, l.Units))
	}
	r.last.Store(next)
	return &next.to
}
