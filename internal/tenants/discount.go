package tenants

import (
	"cmp"
	"fmt"
	"slices"

	"quotaledger/policy"
)

// Discount is a discount as a person writes it. With no Percent, the tenant's discount stays as it was.
type Discount struct {
	Percent string
	// Expires is a time, or is empty or "never".
	Expires string
	// ID may be empty.
	ID string
}

// readDiscount reads a discount for a record's tenant.
func (c *Changes) readDiscount(r policy.TenantRecord, d Discount) (read policy.Discount, err error) {
	read.ID = policy.Normalize(d.ID)
	if read.Percent, err = policy.ParsePercent(d.Percent); err != nil {
		return read, &policy.FieldError{Field: "discount", Problem: err.Error()}
	}
	if d.Expires != "" && d.Expires != "never" {
		read.Expires, err = c.instant(r, "discount_expires_at", d.Expires)
		read.Expires = cmp.Or(read.Expires, -1) // 0 would mean never.
	}
	return read, err
}

// withDiscount gives a record, which has its time and its plan, a discount.
func (c *Changes) withDiscount(r policy.TenantRecord, d Discount, dated bool) (_ policy.TenantRecord, err error) {
	if d == (Discount{}) {
		return r, nil
	}
	if r.Discount, err = c.readDiscount(r, d); err != nil {
		return r, err
	}
	state, _ := c.History.Tenant(r.Tenant, r.At)
	inForce := state.Discount.Percent == r.Discount.Percent && state.Discount.Expires == r.Discount.Expires
	if d.ID == "" {
		if r.Discount.ID = "discount-" + r.At.Time().Format("20060102T150405Z"); inForce {
			r.Discount.ID = cmp.Or(state.Discount.ID, r.Discount.ID)
		}
	} else if repeated, err := c.repeatsDiscount(r, dated); err != nil || repeated {
		if repeated {
			c.RepeatsDiscount = true
			c.warnOfReplacedDiscount(r)
		}
		r.Discount = policy.Discount{}
		return r, err
	}
	if err := r.Validate(); err != nil || inForce {
		return r, err
	}
	if err := c.checkNegotiable(r); err != nil {
		return r, err
	}
	if next, found := Successor(c.History, r); found {
		c.Warn("the discount of %s for %q lasts only until %s, when the discount %q, of %s, takes its place; to go on from then, give it again with that start",
			r.Discount.Percent, r.Tenant, next.At, next.Discount.ID, next.Discount.Percent)
	}
	return r, nil
}

// Successor returns the record that cuts a record's discount short: the first with a later start, whenever it was entered.
func Successor(h *policy.History, r policy.TenantRecord) (next policy.TenantRecord, found bool) {
	for _, other := range h.Records(r.Tenant) {
		// Of those with one start, the last counts.
		if other.Discount.ID != "" && other.At > r.At && (!found || other.At == next.At) {
			next, found = other, true
		}
	}
	goesOn := next.Discount.Percent == r.Discount.Percent && next.Discount.Expires == r.Discount.Expires
	return next, found && !goesOn && next.At < cmp.Or(r.Discount.Expires, policy.Forever)
}

// repeatsDiscount reports whether the tenant already has a discount with the record's id, which must then say the same.
func (c *Changes) repeatsDiscount(r policy.TenantRecord, dated bool) (bool, error) {
	named := slices.DeleteFunc(c.History.Records(r.Tenant), func(old policy.TenantRecord) bool { return old.Discount.ID != r.Discount.ID })
	if len(named) == 0 || slices.ContainsFunc(named, func(old policy.TenantRecord) bool { return old.Discount == r.Discount && (!dated || old.At == r.At) }) {
		return len(named) > 0, nil
	}
	return false, &policy.FieldError{Field: "discount_id", Problem: fmt.Sprintf(
		"%q already names another discount, of %s from %s; to replace that one, give a new id and the same time", r.Discount.ID, named[0].Discount.Percent, named[0].At)}
}

// warnOfReplacedDiscount says if the discount that a record repeats has been replaced by the record's time.
func (c *Changes) warnOfReplacedDiscount(r policy.TenantRecord) {
	records := c.History.Records(r.Tenant)
	latest := records[slices.IndexFunc(records, func(old policy.TenantRecord) bool { return old.Discount == r.Discount })]
	at := max(r.At, latest.At) // A repeat without a time may come before its discount starts.
	for _, old := range records {
		if old.Discount.ID != "" && old.At <= at {
			latest = old
		}
	}
	if latest.Discount != r.Discount {
		c.Warn("the discount %q of %q was entered before and has since been replaced, by %s from %s; to give it again, give it another id",
			r.Discount.ID, r.Tenant, latest.Discount.Percent, latest.At)
	}
}

// checkNegotiable refuses a discount that the plan at its start does not allow.
func (c *Changes) checkNegotiable(r policy.TenantRecord) error {
	plan := c.History.SpanAt(r.Tenant, r.At).Plan
	if r.Plan != "" {
		plan = c.History.At(r.At).Policy.Plan(r.Plan)
	}
	switch {
	case r.Discount.Under(plan).Percent == r.Discount.Percent:
		return nil
	case plan == nil:
		return &policy.FieldError{Field: "discount", Problem: fmt.Sprintf("tenant %q has no plan at %s; check the name and the time, or give a plan", r.Tenant, r.At)}
	}
	return &policy.FieldError{Field: "discount", Problem: fmt.Sprintf(
		"is %s, and the plan %q allows at most %s at %s; a release that sets its `negotiable: {discount: ...}` allows more from then on",
		r.Discount.Percent, plan.Name, plan.MaxDiscount, r.At)}
}

// warnOfLesserDiscount says where a new record leaves the tenant on a plan that allows less than its discount.
// records are those that the tenant had.
func (c *Changes) warnOfLesserDiscount(r policy.TenantRecord, records []policy.TenantRecord) {
	if r.Plan == "" && r.Discount.ID == "" {
		return
	}
	state, _ := c.History.Tenant(r.Tenant, r.At)
	for _, next := range append([]policy.TenantRecord{r}, slices.DeleteFunc(slices.Clone(records), func(old policy.TenantRecord) bool { return old.At <= r.At })...) {
		state = merge(state, next)
		d, plan := state.Discount, c.History.At(next.At).Policy.Plan(state.Plan)
		if plan != nil && plan.MaxDiscount < d.Percent && (d.Expires == 0 || d.Expires > next.At) {
			c.Warn("the discount of %q is %s, and counts only as %s from %s, since the plan %q allows no more", r.Tenant, d.Percent, plan.MaxDiscount, next.At, plan.Name)
			return
		}
	}
}
