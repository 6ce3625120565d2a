package rating

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"quotaledger/policy"
)

// Calls are Count calls that are all like one request, on one day. The request's tenant plays no part.
type Calls struct {
	Request policy.Request
	Count   int64
	Day     policy.Day
}

// anyTenant makes the calls of a quote that names no tenant.
const anyTenant = "any tenant of the plan"

// match returns the quotas of a plan that one of the calls counts in.
func (c Calls) match(p *policy.Policy, plan, tenant string) (quotas []policy.Applied, err error) {
	limits := p.AllLimits()
	for _, meter := range slices.Sorted(maps.Keys(c.Request.Usage)) {
		name := policy.Normalize(meter)
		if name != policy.Requests && !slices.ContainsFunc(limits, func(l *policy.Limit) bool { return l.Reads(name) }) {
			return nil, fmt.Errorf("no limit of the policy reads the meter %q; check its spelling, or leave it out", meter)
		}
	}
	request, at := c.Request, policy.InstantOf(c.Day.Time().Add(12*time.Hour))
	request.Tenant = cmp.Or(tenant, anyTenant)
	history := policy.NewHistory(policy.PrivateKey{})
	var m policy.Match
	if err := history.AddRelease(policy.Release{Version: 1, Effective: at, Policy: p}); err != nil {
		return nil, err
	}
	if err := history.AddRecord(policy.TenantRecord{Tenant: request.Tenant, Plan: plan, Status: policy.Active, At: at}); err != nil {
		return nil, err
	}
	if err := history.Match(&request, at, &m); err != nil {
		return nil, err
	}
	for _, a := range m.Limits {
		switch {
		case a.Limit.Kind != policy.Quota || a.Limit.Shared:
		case a.Unpriced != "":
			return nil, fmt.Errorf("quota %q: the meter %q has no price for %s with these attributes", a.Limit.Name, a.Limit.Meter, a.Unpriced)
		default:
			quotas = append(quotas, a)
		}
	}
	return quotas, nil
}
