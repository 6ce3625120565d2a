package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// maxCorrectionReason keeps a batch of corrections under Kafka's limit on a record.
const maxCorrectionReason = 1000

// PriceCorrection puts a span of a tenant's past under the plans of another release: their fees, quotas and
// prices. It never changes which plan the tenant was on.
type PriceCorrection struct {
	// Tenant is empty for every tenant, also those that become known later.
	Tenant  string
	Span    Window
	Version uint32
	Reason  string
	// Made is when it was signed. Where corrections overlap, the later one counts.
	Made Instant
}

// Validate returns a *FieldError for a correction that no history can hold.
func (c PriceCorrection) Validate() error {
	switch {
	case c.Span.Start < 0 || c.Span.Start >= c.Span.End || c.Span.End >= Forever:
		return &FieldError{"from", fmt.Sprintf("is %s, and must be from 1970 and before %s", c.Span.Start, c.Span.End)}
	case len(c.Reason) > maxCorrectionReason:
		return &FieldError{"reason", tooLong(c.Reason, maxCorrectionReason)}
	}
	return ValidateField("tenant", c.Tenant)
}

// AddCorrection adds a price correction. It has no effect until the history has its release, and a repeat has none.
func (h *History) AddCorrection(c PriceCorrection) error {
	if err := c.Validate(); err != nil {
		return err
	}
	h.adding.Lock()
	defer h.adding.Unlock()
	c.Tenant = strings.Clone(Normalize(c.Tenant))
	if c.Tenant == "" {
		next := *h.releases.Load()
		next.corrections = withCorrections(next.corrections, c)
		h.releases.Store(&next)
		return nil
	}
	next := h.changing(c.Tenant)
	next.rare, next.signed = &rareRecords{withCorrections(next.corrections(), c), next.grants()}, max(next.signed, c.Made)
	h.tenants.put(next)
	return nil
}

// Corrections returns those that apply to a tenant, in the order in which they were made.
func (h *History) Corrections(tenant string) []PriceCorrection {
	return withCorrections(h.tenant(Normalize(tenant)).corrections(), h.releases.Load().corrections...)
}

func withCorrections(old []PriceCorrection, more ...PriceCorrection) []PriceCorrection {
	all := slices.Concat(old, more)
	slices.SortFunc(all, func(a, b PriceCorrection) int {
		return cmp.Or(cmp.Compare(a.Made, b.Made), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Tenant, b.Tenant))
	})
	return slices.Compact(all)
}

// applyCorrections puts a segment under the release of the latest correction that covers it, and ends
// it where that changes. A release that lacks the tenant's plan corrects nothing.
func (rs *releases) applyCorrections(s *segment, corrections []PriceCorrection, plan string) {
	for _, c := range slices.Backward(corrections) {
		i, live := rs.index(c.Version)
		switch {
		case !live || c.Span.End <= s.Start:
		case c.Span.Start > s.Start:
			s.End = min(s.End, c.Span.Start)
		case rs.list[i].Policy.plans[cmp.Or(plan, rs.list[i].Policy.DefaultPlan)] != nil:
			s.release, s.End = rs.list[i], min(s.End, c.Span.End)
			return
		}
	}
}
