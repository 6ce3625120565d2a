package policy

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"quotaledger/policy/internal/yamldoc"
)

// limitSet is one layer of limits over those that it inherits, so that a plan or a tenant costs
// only what it changes. The nil set is empty.
type limitSet struct {
	parent *limitSet
	own    []*Limit
	// byName holds nil for an inherited limit that this layer removes.
	byName map[string]*Limit

	// index holds own.
	index index[*Limit]
}

// ownLimits is the `limits` section of one tenant, merged into the plan that its entry names, or else one that it fits.
type ownLimits struct {
	section yamldoc.Node
	plan    *Plan
	limits  *limitSet
	// elsewhere holds the *limitSet for each other *Plan that a tenant record or a date has brought.
	elsewhere sync.Map
}

func (p *Policy) limitsOf(planName, tenant string) *limitSet {
	if planName == "" {
		return p.shared
	}
	return p.limitsUnder(p.Plan(planName), Normalize(tenant))
}

func (p *Policy) limitsUnder(plan *Plan, tenant string) *limitSet {
	own := p.own[tenant]
	switch {
	case plan == nil:
		return nil
	case own == nil:
		return plan.limits
	case own.plan == plan:
		return own.limits
	}
	set, ok := own.elsewhere.Load(plan)
	if !ok {
		set, _ = own.elsewhere.LoadOrStore(plan, p.mergeInto(plan, own.section))
	}
	return set.(*limitSet)
}

// layers returns every layer that the policy writes, in a fixed order.
func (p *Policy) layers() []*limitSet {
	var layers []*limitSet
	seen := map[*limitSet]bool{nil: true}
	add := func(s *limitSet) {
		if !seen[s] {
			layers, seen[s] = append(layers, s), true
		}
	}
	add(p.shared)
	for _, name := range p.PlanNames() {
		for _, form := range *p.plans[name].forms {
			// A date may add several layers, above those of the plan that is extended.
			for layer := form.limits; layer != nil && !seen[layer]; layer = layer.parent {
				add(layer)
			}
		}
	}
	for _, tenant := range sortedKeys(p.own) {
		add(p.own[tenant].limits)
	}
	return layers
}

func (s *limitSet) add(name string, l *Limit) {
	s.byName[name] = l
	if l != nil {
		s.own = append(s.own, l)
	}
}

func (s *limitSet) find(name string) *Limit {
	if pool, isShare := strings.CutSuffix(name, shareSuffix); isShare {
		if l := s.find(pool); l != nil {
			return l.share
		}
	}
	for ; s != nil; s = s.parent {
		if l, named := s.byName[name]; named {
			return l
		}
	}
	return nil
}

func (s *limitSet) all() []*Limit {
	var limits []*Limit
	for layer := s; layer != nil; layer = layer.parent {
		for _, l := range layer.own {
			if s.find(l.Name) == l {
				limits = append(limits, l)
			}
		}
	}
	slices.SortFunc(limits, inOrder)
	return limits
}

func inOrder(a, b *Limit) int { return cmp.Compare(a.order, b.order) }

func (l *Limit) filings() []filing {
	filings := filingsOf(l.conditions)
	for _, k := range l.per {
		filings = append(filings, filing{key: k, prefixes: []string{""}})
	}
	return filings
}

func (s *limitSet) buildIndex() { s.index = newIndex(s.own, (*Limit).filings) }

// matching returns the limits whose `match` holds, in order. The next call overwrites them.
func (s *limitSet) matching(m *Match) []*Limit {
	limits := m.candidates[:0]
	for layer := s; layer != nil; layer = layer.parent {
		first := len(limits)
		limits = layer.index.appendCandidates(limits, m)
		kept := limits[:first]
		for _, l := range limits[first:] {
			if m.satisfies(l.conditions) && (layer == s || s.find(l.Name) == l) {
				kept = append(kept, l)
			}
		}
		limits = kept
	}
	m.candidates = limits
	if s != nil && (s.parent != nil || !s.index.ordered()) {
		slices.SortFunc(limits, inOrder)
		return slices.Compact(limits)
	}
	return limits
}
