// Package tenants checks changes to tenants against the policy and the records so far, one at a
// time or a file at once, and leaves out those that would change nothing.
package tenants

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"quotaledger/internal/inforce"
	"quotaledger/ledger/sheet"
	"quotaledger/policy"
)

// Changes collects the records to publish.
type Changes struct {
	History *policy.History
	Now     policy.Instant
	// Calendar reads dates. Where it has no zone, they are in the tenant's.
	Calendar sheet.Calendar
	// Unused reports whether the ledger is known to have no usage and no close of a tenant. It is asked only
	// where a record would move the tenant's calendar so far, and is nil if there is no ledger to ask.
	Unused func(tenant string) bool

	// Records are those to publish, and Unchanged counts those left out.
	Records   []policy.TenantRecord
	Unchanged int
	// RepeatsDiscount says that a discount was left out because its id is known. It need not be in force any more.
	RepeatsDiscount bool
	// Warnings are for whoever makes the changes.
	Warnings []string

	// asked is the latest change that was added.
	asked request
	// planless says of each tenant so far whether it had never had a plan before these changes.
	planless map[string]bool
	// newcomers are the tenants that had no record.
	newcomers []string
	// warned counts the warnings of each kind.
	warned map[string]int
}

// Add checks a change, which may also give or end a discount, and returns the record that holds it. It starts at a
// time as a person writes it, or now if that is empty. A fault of the change is a *policy.FieldError or a refusal.ErrIDTaken.
func (c *Changes) Add(r policy.TenantRecord, at string, d Discount) (policy.TenantRecord, error) {
	if r.ID != "" && strings.TrimSpace(r.ID) == "" {
		return r, &policy.FieldError{Field: "id", Problem: "is blank"}
	}
	c.asked = request{normalized(r), at, d}
	if first, found := c.withID(); found {
		return first, c.repeat(first)
	}
	r, err := c.resolve(r, at, d)
	if err == nil {
		err = c.checkPlanned(r)
	}
	if err == nil {
		r = c.add(r, at != "")
	}
	return r, err
}

func normalized(r policy.TenantRecord) policy.TenantRecord {
	r.Tenant, r.Plan, r.Home, r.ID = policy.Normalize(r.Tenant), policy.Normalize(r.Plan), policy.Normalize(r.Home), policy.Normalize(r.ID)
	r.Status = policy.Status(strings.ToLower(string(r.Status)))
	return r
}

// resolve returns the record with its time, spelled as the policy spells things.
func (c *Changes) resolve(r policy.TenantRecord, at string, d Discount) (policy.TenantRecord, error) {
	if c.History.Latest() == nil {
		return r, errors.New("no policy is published yet, so there are no plans: run `quotaledger policy publish` first")
	}
	if r == (policy.TenantRecord{Tenant: r.Tenant, ID: r.ID}) && d == (Discount{}) {
		return r, &policy.FieldError{Field: "plan", Problem: "nothing is set; give a plan, timezone, billing_day, status, home or discount"}
	}
	r = normalized(r)
	if r.At = c.Now; at != "" {
		var err error
		if r.At, err = c.instant(r, "at", at); err != nil {
			return r, err
		}
	}
	// A plan must exist now, or when a later record starts, and must not be about to go.
	for _, release := range []*policy.Release{c.History.At(max(r.At, c.Now)), c.History.Latest()} {
		r.Plan = planNamed(release.Policy, r.Plan)
		if err := release.Policy.CheckRecord(r); err != nil {
			return r, err
		}
	}
	if err := c.checkBackDated(r); err != nil {
		return r, err
	}
	return c.withDiscount(r, d, at != "")
}

// instant reads one of a record's times.
func (c *Changes) instant(r policy.TenantRecord, field, text string) (policy.Instant, error) {
	r.Discount = policy.Discount{}
	if err := r.Validate(); err != nil {
		return r.At, err
	}
	calendar := c.Calendar
	if calendar.Zone == nil {
		known, _ := c.History.Tenant(r.Tenant, policy.Forever)
		calendar.Zone, _ = time.LoadLocation(cmp.Or(r.Timezone, known.Timezone)) // Both were validated.
	}
	t, err := calendar.Time(text)
	if err != nil {
		return r.At, &policy.FieldError{Field: field, Problem: err.Error()}
	}
	return policy.InstantOf(t), nil
}

// checkBackDated refuses a move to a plan from before that plan existed. The tenant would have no
// plan in between, and the fees of those days would be given back.
func (c *Changes) checkBackDated(r policy.TenantRecord) error {
	then := c.History.At(r.At)
	if r.Plan == "" || then.Policy.Plan(r.Plan) != nil {
		return nil
	}
	if state, _ := c.History.Tenant(r.Tenant, r.At); then.Policy.Plan(state.Plan) == nil {
		return nil
	}
	return &policy.FieldError{Field: "at", Problem: fmt.Sprintf(
		"version %d was in force at %s, and has no plan %q; date the change after the release that added it", then.Version, r.At, r.Plan)}
}

// planNamed forgives letter case where only one plan can be meant.
func planNamed(p *policy.Policy, name string) string {
	if name == "" || p.Plan(name) != nil {
		return name
	}
	if alike := slices.DeleteFunc(p.PlanNames(), func(plan string) bool { return !strings.EqualFold(plan, name) }); len(alike) == 1 {
		return alike[0]
	}
	return name
}

// add returns the record that holds a change: a new one, or the latest that says the same.
func (c *Changes) add(r policy.TenantRecord, dated bool) policy.TenantRecord {
	records := c.History.Records(r.Tenant)
	if _, seen := c.planless[r.Tenant]; !seen {
		if c.planless == nil {
			c.planless = map[string]bool{}
		}
		c.planless[r.Tenant] = len(records) == 0 && !c.History.HadDefaultPlan()
	}
	// What only the policy's tenants section says is not yet the tenant's own, and would go with that section.
	var own policy.TenantRecord
	var same []policy.TenantRecord
	for _, earlier := range records {
		if earlier.Release == 0 && earlier.At <= r.At {
			own = merge(own, earlier)
		}
		if said(earlier) == said(r) {
			same = append(same, earlier)
		}
	}
	state, _ := c.History.Tenant(r.Tenant, r.At)
	// Only a record takes an id, so a change that has one is needed even if the tenant is so already.
	switch needless := r.ID == "" && holds(state, r); {
	case needless && len(same) > 0:
		c.Unchanged++
		return same[len(same)-1]
	// Nothing is left of a change that only repeats a discount's id.
	case needless && !dated && holds(own, r), said(r) == policy.TenantRecord{Tenant: r.Tenant, At: r.At}:
		c.Unchanged++
		return r
	}
	if len(records) == 0 {
		c.newcomers = append(c.newcomers, r.Tenant)
	}
	c.warnOfOwnLimits(r, state.Plan)
	c.warnOfLesserDiscount(r, records)
	r.Repeat = uint32(len(same))
	if kept := c.History.KeepCalendar(r, c.Now); kept != r && !c.planless[r.Tenant] && (c.Unused == nil || !c.Unused(r.Tenant)) {
		r = kept
	}
	c.Records = append(c.Records, r)
	return r
}

// MayMoveMoney is false if the records only suspend tenants, resume them or give them a home, from now on.
// Such a change need not wait for ClickHouse.
func (c *Changes) MayMoveMoney() bool {
	closes := func(r policy.TenantRecord) bool { return r.Status == policy.Closed }
	return slices.ContainsFunc(c.Records, func(r policy.TenantRecord) bool {
		return r.At < c.Now || r.Plan != "" || r.Timezone != "" || r.BillingDay != 0 || r.Discount.ID != "" ||
			closes(r) || slices.ContainsFunc(c.History.Records(r.Tenant), closes)
	})
}

// AwaitInForce is for records that have been published. If any of them may move earlier usage to another plan or
// window, it waits until enforcers count that usage there, and adds a warning if they do not yet.
func (c *Changes) AwaitInForce(ctx context.Context, hook inforce.Hook) {
	var tenants []string
	for _, r := range c.Records {
		first, known := c.History.FirstRecord(r.Tenant)
		calendar := r.Timezone != "" || r.BillingDay != 0
		reshapes := known && first < r.At && (calendar || r.Plan != "" && c.History.Prorates())
		if reshapes || r.At < c.Now && (calendar || r.Plan != "") {
			tenants = append(tenants, r.Tenant)
		}
	}
	if len(tenants) > 0 {
		c.Warnings = append(c.Warnings, hook.Await(ctx, inforce.Write{Tenants: tenants, Backdated: true})...)
	}
}

// said returns what a person asked for with a record.
func said(r policy.TenantRecord) policy.TenantRecord {
	r.CalendarFrom, r.Repeat, r.ID = 0, 0, ""
	return r
}

// checkPlanned catches a mistyped name, which would make a tenant that can do nothing.
func (c *Changes) checkPlanned(r policy.TenantRecord) error {
	planned := r.Plan != "" || slices.ContainsFunc(c.History.Records(r.Tenant), func(r policy.TenantRecord) bool { return r.Plan != "" })
	if !planned && c.History.Latest().Policy.DefaultPlan == "" {
		return &policy.FieldError{Field: "tenant", Problem: fmt.Sprintf("there is no tenant %q, and the policy has no default_plan; check the name, or give a plan", r.Tenant)}
	}
	return nil
}

func merge(state, change policy.TenantRecord) policy.TenantRecord {
	state.Plan, state.Timezone = cmp.Or(change.Plan, state.Plan), cmp.Or(change.Timezone, state.Timezone)
	state.BillingDay, state.Status = cmp.Or(change.BillingDay, state.BillingDay), cmp.Or(change.Status, state.Status)
	state.Home, state.Discount = cmp.Or(change.Home, state.Home), cmp.Or(change.Discount, state.Discount)
	if state.Discount.Percent == 0 {
		state.Discount = policy.Discount{}
	}
	return state
}

// holds reports whether a state already has all that a change sets.
func holds(state, change policy.TenantRecord) bool {
	state.Home = cmp.Or(state.Home, "any")
	return merge(state, change) == state
}
