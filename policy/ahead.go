package policy

import (
	"iter"
	"slices"
)

// maxChangesAhead bounds how many of an account's changes Ahead follows.
const maxChangesAhead = 8

// Ahead yields an account as it will be after each of its next known changes, with the instant of the change.
// A change is the start or end of an override, a budget or a lasting grant, a scheduled change of plan or policy, or the first
// end of a window after now or after one of those. The Limit is nil once the account has no limit, and that is the last.
func (h *History) Ahead(a *Applied, now Instant) iter.Seq2[Instant, Applied] {
	return func(yield func(Instant, Applied) bool) {
		owner, name := a.Tenant, a.Limit.Name
		if a.Limit.Pool != nil {
			owner = ""
		}
		present := h.ownerView(owner, now)
		if present == nil || present.segment.limits.find(name) == nil {
			return
		}
		v, at, windowEnd, cs := present, now, a.windowEnd(), h.controlsOf(a.Tenant)
		for range maxChangesAhead {
			scheduled := min(v.segment.End, cs.nextControl(name, a.Subject, at))
			if at = min(scheduled, windowEnd); at >= Forever {
				return
			}
			v = h.viewAhead(present, owner, at)
			l := v.segment.limits.find(name)
			if l == nil || l.Unlimited {
				yield(at, Applied{})
				return
			}
			next := Applied{Tenant: a.Tenant, Subject: a.Subject}
			h.resolve(v, l, at, &next)
			next.Credit = h.creditOf(v, &next)
			cs.apply(&next, at)
			if windowEnd = Forever; at == scheduled {
				windowEnd = next.windowEnd()
			}
			if !yield(at, next) {
				return
			}
		}
	}
}

func (a *Applied) windowEnd() Instant {
	if a.Limit.Kind != Quota {
		return Forever
	}
	return a.Window.End
}

// viewAhead returns the owner's view at a later instant, and leaves the present one cached for the checks that follow.
func (h *History) viewAhead(present *view, owner string, at Instant) *view {
	if present.holds.Contains(at) {
		return present
	}
	if v, known := present.ahead.Load(at); known {
		return v.(*view)
	}
	v := h.viewOf(present.releases, present.tenant, owner, at)
	present.tenant.view.CompareAndSwap(v, present)
	present.ahead.Store(at, v)
	h.views.count(&present.tenant.view, 1)
	return v
}

// nextControl returns the first instant after another at which an override or a budget of the account starts or ends, or Forever.
// cs may be nil.
func (cs *controls) nextControl(limit, subject string, after Instant) Instant {
	next := Forever
	if cs == nil {
		return next
	}
	cs.mu.RLock()
	defer cs.mu.RUnlock()
	own, all := cs.of(limit, subject), cs.of(limit, "")
	for _, places := range [...][]int{own.overrides, own.budgets, all.overrides, all.budgets} {
		for _, i := range slices.Backward(places) {
			c := &cs.list[i]
			if c.At > after {
				next = min(next, c.At)
				continue
			}
			if c.Until() > after {
				next = min(next, c.Until())
			}
			break
		}
	}
	return next
}
