package tenants

import (
	"slices"
	"strings"
	"time"

	"quotaledger/internal/refusal"
	"quotaledger/policy"
)

// request is a change as it was given.
type request struct {
	record   policy.TenantRecord
	at       string
	discount Discount
}

// withID returns the record that has the id of the latest request, if there is one.
func (c *Changes) withID() (first policy.TenantRecord, found bool) {
	if c.asked.record.ID == "" {
		return first, false
	}
	records := c.History.Records(c.asked.record.Tenant)
	if i := slices.IndexFunc(records, func(r policy.TenantRecord) bool { return r.ID == c.asked.record.ID }); i >= 0 {
		return records[i], true
	}
	return first, false
}

// repeat takes the latest request for a repeat of the record with its id, which must say the same. The request need
// not be valid any more: its plan may have gone since.
func (c *Changes) repeat(first policy.TenantRecord) (err error) {
	r := c.asked.record
	if r.At = first.At; c.asked.at != "" {
		at, err := c.instant(r, "at", c.asked.at)
		if err != nil {
			return err
		}
		if !c.sameLocalTime(first, at) {
			r.At = at
		}
	}
	if strings.EqualFold(r.Plan, first.Plan) {
		r.Plan = first.Plan
	}
	if c.asked.discount != (Discount{}) {
		if r.Discount, err = c.readDiscount(r, c.asked.discount); err != nil {
			return err
		}
		if r.Discount.ID == "" {
			r.Discount.ID = first.Discount.ID
		} else if known, _ := c.repeatsDiscount(r, false); known && first.Discount.ID == "" {
			// A discount that the tenant had already was left out of the record.
			r.Discount = policy.Discount{}
		}
	}
	if said(r) != said(first) {
		return refusal.IDTaken("tenant %q has another record with the id %q, dated %s", r.Tenant, r.ID, first.At)
	}
	c.Unchanged++
	if !c.stands(first, max(first.At, c.Now)) {
		c.Warn("a later record has replaced this one, and still stands; to make this change again, %s", refusal.AnotherID)
	}
	return nil
}

// sameLocalTime reports whether a time without a zone gives at now, and gave the record's time in a zone that the tenant had then.
func (c *Changes) sameLocalTime(first policy.TenantRecord, at policy.Instant) bool {
	local := func(at policy.Instant, timezone string) string {
		zone, _ := time.LoadLocation(timezone) // It was validated, and "" is UTC.
		return at.Time().In(zone).Format("2006-01-02 15:04:05.000000")
	}
	last, _ := c.History.Tenant(first.Tenant, policy.Forever)
	return slices.ContainsFunc(c.History.Records(first.Tenant), func(r policy.TenantRecord) bool {
		then, _ := c.History.Tenant(r.Tenant, r.At)
		return local(first.At, then.Timezone) == local(at, last.Timezone)
	})
}

// stands reports whether the tenant has, at an instant, all that a record sets but its discount, which may expire.
func (c *Changes) stands(r policy.TenantRecord, at policy.Instant) bool {
	state, _ := c.History.Tenant(r.Tenant, at)
	r.Discount = policy.Discount{}
	return holds(state, r)
}

// Recheck is for one change with an id that has been published, and takes a history that has caught up since. Only the
// first record with an id counts, so if another writer was quicker, the change turns out to be a repeat or an
// ErrIDTaken, and Records is emptied. It returns the record that counts.
func (c *Changes) Recheck(h *policy.History) (policy.TenantRecord, error) {
	c.History = h
	first, found := c.withID()
	if !found || first == c.Records[0] && c.stands(first, first.At) {
		return c.Records[0], nil
	}
	c.Records, c.Warnings = nil, nil
	return first, c.repeat(first)
}
