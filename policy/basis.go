package policy

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"
)

// Basis is what a tenant's usage is charged under at some instant.
type Basis struct {
	// Digest covers all that decides a charge's window, day and terms. An entry keeps it, and is restated
	// if the history later gives another for its time. It is 0 only without a release.
	Digest uint64
	// Plan is as the release Version defines it, and is empty if the tenant has none.
	Plan    string
	Version uint32
}

// Basis returns the tenant's basis at an instant.
func (h *History) Basis(tenant string, at Instant) Basis {
	v := h.ownerView(Normalize(tenant), at)
	if v == nil {
		return Basis{}
	}
	return Basis{Digest: v.basis, Plan: v.segment.planName(), Version: v.segment.version}
}

// digest must stay the same from one build to the next, or billers would read all later entries again.
func (v *view) digest(line timeline, segment int) uint64 {
	s, e, text := &v.segment, line.eraOf(v.today.day), make([]byte, 0, 128)
	for _, number := range [...]int64{int64(s.Start), int64(s.version), int64(e.start), int64(e.billingDay)} {
		text = binary.AppendVarint(text, number)
	}
	text = append(append(text, e.zone.String()...), 0)
	text = append(text, s.planName()...)
	if v.week != (part{}) || v.month != (part{}) {
		for _, number := range [...]int64{int64(v.week.Start), int64(v.week.End), v.week.days, int64(v.month.Start), int64(v.month.End), v.month.days} {
			text = binary.AppendVarint(text, number)
		}
	}
	if v.today.quarter != (Window{}) || v.today.year != (Window{}) {
		for _, p := range [...]part{{Window: v.today.quarter}, v.quarter, {Window: v.today.year}, v.year} {
			text = fmt.Appendf(text, " %d %d %d %d", p.Start, p.End, p.days, p.wholeDays)
		}
	}
	digest := xxhash.Sum64(text)
	// Earlier segments decide when a quota's new shape starts, and what counts until then. A sum has no order.
	for name := range v.releases.reshaped {
		if !s.limits.find(name).isQuota() {
			continue
		}
		r := line.reshaping(name, segment)
		if text = binary.AppendVarint(append(text[:0], name...), int64(r.boundary)); r.boundary > s.Start {
			text = fmt.Appendf(text, "%d %d %d %s", r.oldBoundary, v.since(r), r.terms.PolicyVersion, r.terms.Plan)
		}
		if r.boundary != beginning {
			digest += xxhash.Sum64(text)
		}
	}
	return digest | 1
}

// Selection spells out which calls the quota counts, in which account, and how many units of each. siblings
// are the other limits of its plan. Two quotas with the same selection differ only in their windows and terms.
func (l *Limit) Selection(siblings []*Limit) string {
	var text string
	for _, by := range l.deciders(siblings) {
		text += braced(setting{"match", describeMatch(by.conditions)}, setting{"per", bracketed(by.Per)}, setting{"shadow", strconv.FormatBool(by.Mode == Shadow)})
	}
	return text + braced(setting{"sum", describeSum(l.derived.terms())}, setting{"meter", l.Meter}, setting{"currency", l.Currency})
}

// SameMeter reports whether a call has as many units of a meter under this policy as under the other.
func (p *Policy) SameMeter(name string, other *Policy) bool {
	a, b := p.meters[name], other.meters[name]
	if a == nil || b == nil {
		return a == b
	}
	return a.currency == b.currency && describeSum(a.addends) == describeSum(b.addends)
}

// deciders returns the limit and those that replace it, which together decide whether it applies to a call.
func (l *Limit) deciders(siblings []*Limit) []*Limit {
	deciders := []*Limit{l}
	for _, other := range siblings {
		if slices.Contains(other.Replaces, l.Name) {
			deciders = append(deciders, other)
		}
	}
	return deciders
}

// Counts reports whether usage of a meter can add to the limit.
func (l *Limit) Counts(meter string) bool {
	return l.Meter == meter || l.derived != nil && slices.Contains(l.derived.reads, meter)
}

// Unkept names a fact that one of this policy's limits selects calls by, and that an entry written under the
// other policy does not hold. It is empty if there is none. A nil policy stands for a row that the first
// release imported, which has only its app and endpoint.
func (p *Policy) Unkept(l *Limit, siblings []*Limit, under *Policy) string {
	var conditions []condition
	for _, by := range l.deciders(siblings) {
		conditions = append(conditions, by.conditions...)
		for _, k := range by.per {
			conditions = append(conditions, condition{key: k})
		}
	}
	for _, a := range l.derived.terms() {
		conditions = append(conditions, a.conditions...)
	}
	for _, c := range conditions {
		if fact := p.unkept(c, under); fact != "" {
			return fact
		}
	}
	return ""
}

func (p *Policy) unkept(c condition, under *Policy) string {
	var private, kept bool
	if under != nil {
		private, kept = under.kept[c.name]
	}
	switch {
	case c.field == pathField, c.field == methodField && under == nil:
		return "the " + c.name
	case c.field == endpointField && under != nil && slices.ContainsFunc(sortedKeys(p.endpoints), func(name string) bool { return p.hasNewRoute(name, under) }):
		return "the path, which a new route reads"
	case c.field != notAField:
		return ""
	case !kept:
		return "the attribute " + strconv.Quote(c.name)
	case private != c.private || private && (c.is != nil || c.not != nil):
		return "the private attribute " + strconv.Quote(c.name) + " in the form that is needed"
	}
	return ""
}
