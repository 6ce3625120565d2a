package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Fork is what a History would be, had another policy been released at an instant, and none since.
type Fork struct {
	*History
	origin *History
	// copied is the origin's count of records at the last Refresh.
	copied uint64
}

// Fork returns a copy of the history in which p overtakes every release and trial from an instant on.
func (h *History) Fork(p *Policy, from Instant) (*Fork, error) {
	f := &Fork{History: &History{hasher: h.hasher}, origin: h}
	h.adding.Lock()
	rs := *h.releases.Load()
	f.shapes, f.copied = maps.Clone(h.shapes), h.added.Load()
	for name, t := range h.tenants.Range {
		f.tenants.Store(name, &tenant{records: t.(*tenant).records})
	}
	h.adding.Unlock()
	if rs.latest() == nil {
		return nil, errors.New("no release is published")
	}
	version := rs.highest() + 1
	rs.trials, rs.running, rs.strangers = slices.Clone(rs.trials), nil, make([]tenant, len(rs.strangers))
	for i := range rs.trials {
		t := &rs.trials[i]
		t.End = max(t.Start, min(t.End, from))
	}
	f.releases.Store(&rs)
	return f, f.AddRelease(Release{Version: version, Effective: from, Policy: p})
}

// Refresh takes in the tenants' own records that the origin has gained.
func (f *Fork) Refresh() {
	added := f.origin.added.Load()
	if added == f.copied {
		return
	}
	f.copied = added
	f.adding.Lock()
	defer f.adding.Unlock()
	for key, t := range f.origin.tenants.Range {
		name := key.(string)
		for _, r := range t.(*tenant).records {
			if r.release == 0 && !slices.Contains(f.tenant(name).records, r) {
				f.add(r.change.Value().record(name, r.at, 0))
			}
		}
	}
}

// Cost returns the requests that a call to an endpoint counts as, unless it names a number.
func (p *Policy) Cost(endpoint string) int64 {
	if e := p.endpoints[endpoint]; e != nil {
		return e.cost
	}
	return 1
}

// readsPath reports whether the limit needs a call's path, which the log never keeps.
func (l *Limit) readsPath() bool {
	return slices.ContainsFunc(l.per, func(k key) bool { return k.field == pathField }) ||
		slices.ContainsFunc(l.conditions, func(c condition) bool { return c.field == pathField })
}

// SameAs reports whether two limits mean the same. Either may be nil.
func (l *Limit) SameAs(other *Limit) bool {
	return l == other || l != nil && other != nil && slices.Equal(l.settings(), other.settings())
}

// AllLimits returns every limit that is written anywhere in the policy.
func (p *Policy) AllLimits() []*Limit {
	var limits []*Limit
	for _, layer := range p.layers() {
		for _, l := range layer.byName {
			if l != nil {
				limits = append(limits, l)
			}
		}
	}
	slices.SortFunc(limits, inOrder)
	return slices.Compact(limits)
}

// Unrecorded says what the policy decides by that a log written under another does not hold.
func (p *Policy) Unrecorded(under *Policy) []string {
	var gaps []string
	for _, name := range slices.Sorted(maps.Keys(p.used)) {
		if _, kept := under.kept[name]; !kept {
			gaps = append(gaps, fmt.Sprintf("the attribute %q is not recorded, so no call has it; list it under `keep`, or run a shadow", name))
		}
	}
	for _, name := range sortedKeys(p.endpoints) {
		routes := func(e *endpoint) []setting {
			return slices.DeleteFunc(e.settings(), func(s setting) bool { return s.key != "route" })
		}
		if old := under.endpoints[name]; len(p.endpoints[name].routes) > 0 && (old == nil || !slices.Equal(routes(old), routes(p.endpoints[name]))) {
			gaps = append(gaps, fmt.Sprintf("the endpoint %q has a new route, but calls keep the endpoint that they had; a shadow sees routes", name))
		}
	}
	for _, l := range p.AllLimits() {
		if l.readsPath() {
			gaps = append(gaps, fmt.Sprintf("the limit %q reads the path, which is never recorded, so no call has one", l.Name))
		}
	}
	return slices.Compact(gaps)
}
