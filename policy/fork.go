package policy

import (
	"errors"
	"maps"
	"slices"
)

// Fork is a copy of a History in which another policy was released at some instant, and nothing after it.
type Fork struct {
	*History
	origin *History
	// copied is the origin's count of records at the last Refresh.
	copied uint64
}

// Clone returns a copy that shares nothing that can change, so that a record can be tried out on it.
func (h *History) Clone() *History {
	h.adding.Lock()
	defer h.adding.Unlock()
	clone := &History{hasher: h.hasher, words: h.words, shapes: maps.Clone(h.shapes)}
	for t := range h.tenants.all {
		clone.tenants.put(t.copied())
	}
	clone.copyControls(h)
	clone.granted.Store(h.granted.Load())
	clone.rolls.Store(h.rolls.Load())
	clone.releases.Store(h.releases.Load())
	return clone
}

// Fork returns a copy of the history in which p overtakes every release and trial from an instant on.
func (h *History) Fork(p *Policy, from Instant) (*Fork, error) {
	copied := h.added.Load() + h.controlled.Load()
	f := &Fork{History: h.Clone(), origin: h, copied: copied}
	rs := *f.releases.Load()
	if rs.latest() == nil {
		return nil, errors.New("no release is published")
	}
	version := rs.highest() + 1
	rs.trials, rs.running, rs.unknownGroups = slices.Clone(rs.trials), nil, make([]tenant, len(rs.unknownGroups))
	for i := range rs.trials {
		t := &rs.trials[i]
		t.End = max(t.Start, min(t.End, from))
	}
	f.releases.Store(&rs)
	return f, f.AddRelease(Release{Version: version, Effective: from, Policy: p})
}

// Refresh copies the grants, controls and tenant records that the original History has gained since, except those that a
// release implies.
func (f *Fork) Refresh() {
	added := f.origin.added.Load() + f.origin.controlled.Load()
	if added == f.copied {
		return
	}
	f.copied = added
	f.adding.Lock()
	defer f.adding.Unlock()
	f.copyControls(f.origin)
	for t := range f.origin.tenants.all {
		name := t.name
		for _, r := range t.records {
			if r.release == 0 && !slices.Contains(f.tenant(name).records, r) {
				f.add(r.expand(name), 0)
			}
		}
		if grants := t.grants(); !slices.Equal(grants, f.tenant(name).grants()) {
			for _, g := range grants {
				_ = f.addGrant(g) // The origin has accepted it.
			}
		}
	}
}
