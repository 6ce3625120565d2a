package tenants

import (
	"slices"
	"strings"

	"quotaledger/internal/refusal"
	"quotaledger/policy"
)

// withSameID returns the tenant's record that has a change's id, if there is one. It must say the same as the change,
// which need not be valid any more: its plan may have gone since.
func (c *Changes) withSameID(r policy.TenantRecord, at string) (first policy.TenantRecord, found bool, err error) {
	if r.ID == "" {
		return first, false, nil
	}
	records := c.History.Records(r.Tenant)
	i := slices.IndexFunc(records, func(old policy.TenantRecord) bool { return old.ID == r.ID })
	if i < 0 {
		return first, false, nil
	}
	first = records[i]
	if r.At = first.At; at != "" {
		if r.At, err = c.instant(r, "at", at); err != nil {
			return first, false, err
		}
	}
	if strings.EqualFold(r.Plan, first.Plan) {
		r.Plan = first.Plan
	}
	if said(r) != said(first) {
		return first, false, refusal.IDTaken("tenant %q has another record with the id %q, dated %s", r.Tenant, r.ID, first.At)
	}
	c.Unchanged++
	if state, _ := c.History.Tenant(r.Tenant, max(first.At, c.Now)); !holds(state, first) {
		c.Warn("a later record has replaced this one, and still stands; to make this change again, %s", refusal.AnotherID)
	}
	return first, true, nil
}
