package policy

import (
	"strings"
	"sync"
	"sync/atomic"
)

// view caches what a tenant's timeline says at one instant, so that a check does no calendar
// arithmetic. It is valid until the day or the segment ends, or a release or record arrives.
// The views of at most maxCached tenants are kept.
type view struct {
	releases *releases
	tenant   *tenant
	name     string
	// holds is the span of time in which the view is valid.
	holds   Window
	segment segment
	today   today
	// parts are those of today's windows, where a change of plan splits them.
	parts
	basis  uint64
	credit viewCredit
	// reshapings holds a reshaping for each name in releases.reshaped that was asked for.
	reshapings sync.Map
	// ahead holds the views that History.Ahead has needed, by the later instant.
	ahead sync.Map
}

// viewOf returns the tenant's view at an instant, cached if possible. There must be at least one release.
func (h *History) viewOf(rs *releases, t *tenant, name string, at Instant) *view {
	if t == &h.unknown && len(rs.shares) > 0 {
		t = rs.unknownGroup(name)
	}
	if v := t.view.Load(); v != nil && v.releases == rs && v.holds.Contains(at) {
		return v
	}
	// For an unknown tenant, the name only says which canaries the view's tenants are in.
	recent := h.recentOf(rs, t, name)
	if v, known := recent.views.Load(at); known {
		h.views.store(&t.view, v.(*view), 1)
		return v.(*view)
	}
	line := recent.timeline
	i := line.index(at)
	v := &view{releases: rs, tenant: t, name: strings.Clone(name), segment: line.segments[i], today: line.today(at)}
	v.parts = line.parts(i, at, &v.today)
	v.credit = h.creditIn(t, line.segments[:i+1])
	v.holds, v.basis = v.segment.within(v.today.span), v.digest(line, i)
	if h.views.store(&t.view, v, 1); recent.asked.Add(1) <= maxRecentViews {
		recent.views.Store(at, v)
	}
	return v
}

// maxRecentViews covers a year of daily windows, each at its start and at its end.
const maxRecentViews = 1024

// recentTimeline is a timeline, which must not be changed, and all that it follows from.
type recentTimeline struct {
	timeline
	releases *releases
	tenant   *tenant
	name     string
	// views holds the first that were worked out from it, by the instant that was asked for. asked counts them all.
	views sync.Map
	asked atomic.Int64
}

// recentOf keeps the timeline of one tenant at a time. That serves a caller who walks through a tenant's
// windows again and again, as rollover does, and takes no memory for each tenant.
func (h *History) recentOf(rs *releases, t *tenant, name string) *recentTimeline {
	r := h.recent.Load()
	if r == nil || r.releases != rs || r.tenant != t || r.name != name {
		r = &recentTimeline{timeline: h.timeline(rs, t, name), releases: rs, tenant: t, name: strings.Clone(name)}
		h.recent.Store(r)
	}
	return r
}

// resolve sets a.Limit to the limit in force, which may be an older one of l's name, and gives
// a quota its window, day and terms.
func (h *History) resolve(v *view, l *Limit, at Instant, a *Applied) {
	a.Limit = l
	if l.Kind != Quota {
		return
	}
	a.Day, a.Window, a.Terms = v.today.day, v.today.window(l.Window, at), v.segment.terms(l)
	if v.releases.reshaped[l.Name] {
		h.reshape(v, at, a)
	}
	v.prorate(a)
}

// reshape keeps a quota's old shape until its boundary, and starts no window of the new one before that.
func (h *History) reshape(v *view, at Instant, a *Applied) {
	r := h.reshapingIn(v, a.Limit.Name, at)
	start := r.boundary
	if at < r.boundary {
		a.Limit, a.Terms, a.Window, start = r.old, r.terms, v.today.window(r.old.Window, at), r.oldBoundary
		a.Terms.Since = v.since(r)
	} else if a.Terms.Since == v.credit.boundary && a.Terms.samePlan(r.terms) {
		// A plan's `from` has changed the shape, and the same grant began the old shape's last terms. They must differ from these.
		a.Terms.Since = max(a.Terms.Since, r.boundary)
	}
	a.Window.Start = max(a.Window.Start, start)
}

func (h *History) reshapingIn(v *view, limit string, at Instant) reshaping {
	cached, ok := v.reshapings.Load(limit)
	if !ok {
		line := h.recentOf(v.releases, v.tenant, v.name).timeline
		cached = line.reshaping(limit, line.index(at))
		v.reshapings.Store(limit, cached)
	}
	return cached.(reshaping)
}

// Pricing returns a quota's terms with the Since that picks their prices and their discount. That is their own, unless
// a lasting grant or a control started or ended while the quota's new shape waited for its boundary: the old one keeps what it had.
func (h *History) Pricing(tenant, limit string, t Terms) Terms {
	if !h.releases.Load().reshaped[limit] {
		return t
	}
	if h.controlsOf(Normalize(tenant)) != nil {
		if planned, found := h.Quota(tenant, limit, t.Since); found && t.samePlan(planned.Terms) {
			t.Since = min(t.Since, planned.Terms.Since)
		}
	}
	if !h.granted.Load() {
		return t
	}
	v := h.ownerView(Normalize(tenant), t.Since)
	if v.credit.boundary != t.Since {
		return t
	}
	if r := h.reshapingIn(v, limit, t.Since); t.samePlan(r.terms) && (t.Since < r.boundary || !v.segment.limits.find(limit).isQuota()) {
		t.Since = r.terms.Since
	}
	return t
}

// samePlan reports whether two sets of terms name one plan of one release.
func (t Terms) samePlan(other Terms) bool {
	return t.PolicyVersion == other.PolicyVersion && t.Plan == other.Plan
}

// since returns when the terms of an old shape that is still in force began. A grant divides them too.
func (v *view) since(r reshaping) Instant {
	return max(r.terms.Since, v.credit.boundary)
}

// Quota returns a tenant's quota of that name with its Window, Day and Terms, whatever it matches.
// For the tenant "" it returns a shared quota. It leaves out controls; Account has them.
func (h *History) Quota(tenant, limit string, at Instant) (Applied, bool) {
	tenant, limit = Normalize(tenant), Normalize(limit)
	v := h.ownerView(tenant, at)
	if v == nil {
		return Applied{}, false
	}
	if strings.HasSuffix(limit, shareSuffix) {
		v = h.viewOf(v.releases, &h.shared, "", at)
	}
	l := v.segment.limits.find(limit)
	if !l.isQuota() {
		return Applied{}, false
	}
	return h.account(v, l, tenant, at), true
}

// Accounts is Quota for each of a tenant's limits, of every kind, that is not unlimited.
func (h *History) Accounts(tenant string, at Instant) []Applied {
	tenant = Normalize(tenant)
	v := h.ownerView(tenant, at)
	if v == nil {
		return nil
	}
	var accounts []Applied
	for _, l := range v.segment.limits.all() {
		if !l.Unlimited {
			accounts = append(accounts, h.account(v, l, tenant, at))
		}
	}
	return accounts
}

func (h *History) ownerView(tenant string, at Instant) *view {
	switch rs := h.releases.Load(); {
	case len(rs.list) == 0:
		return nil
	case tenant == "":
		return h.viewOf(rs, &h.shared, "", at)
	default:
		return h.viewOf(rs, h.tenant(tenant), tenant, at)
	}
}

func (h *History) account(v *view, l *Limit, tenant string, at Instant) Applied {
	a := Applied{Tenant: tenant}
	h.resolve(v, l, at, &a)
	a.Risk, a.Weights, a.Credit = a.Limit.Risk, a.Limit.weights, h.creditOf(v, &a)
	return a
}
