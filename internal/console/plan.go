package console

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"quotaledger/internal/api/convert"
	"quotaledger/policy"
	v1 "quotaledger/schemas/quotaledger/v1"
)

// mostScheduled is how many of a tenant's coming changes a page names.
const mostScheduled = 5

// scheduled is a change that a tenant's records make at a later time. What stays as it was is empty.
type scheduled struct {
	At     policy.Instant
	Plan   string
	Status policy.Status
}

// Text follows "the tenant".
func (s scheduled) Text() string {
	switch {
	case s.Status == "":
		return "moves to the plan " + s.Plan
	case s.Plan == "":
		return "becomes " + string(s.Status)
	}
	return fmt.Sprintf("moves to the plan %s and becomes %s", s.Plan, s.Status)
}

// scheduledAfter lists a tenant's coming changes of plan and of status. It compares states, since a record may be
// replaced by another with its date, or say what is so already.
func (c *console) scheduledAfter(tenant string, now policy.Instant) listing[scheduled] {
	var changes []scheduled
	before := c.standingOf(tenant, now)
	for _, r := range c.History.Records(tenant) {
		if r.At <= now || len(changes) > mostScheduled {
			continue
		}
		after, change := c.standingOf(tenant, r.At), scheduled{At: r.At}
		if after.Plan != before.Plan {
			change.Plan = after.Plan
		}
		if after.Status != before.Status {
			change.Status = after.Status
		}
		if before = after; change != (scheduled{At: r.At}) {
			changes = append(changes, change)
		}
	}
	return topOf(mostScheduled, changes)
}

func (f *form) planFields() []field {
	plans := field{Name: "plan", Label: "New plan", none: "The policy has no plans."}
	state, _ := f.console.History.Tenant(f.Tenant, f.now)
	for _, name := range f.console.History.Latest().Policy.PlanNames() {
		if plans.Options = append(plans.Options, choice{Value: name, Label: name}); name == state.Plan {
			plans.Hint = "It is on " + name + " now."
		}
	}
	coming := f.console.scheduledAfter(f.Tenant, f.now)
	for _, change := range coming.Rows {
		plans.Hint += fmt.Sprintf(" On %s it %s.", f.timeText(change.At), change.Text())
	}
	if coming.CutAfter > 0 {
		plans.Hint += " More changes follow."
	}
	past := " A past time changes past bills."
	if f.console.SecondPerson {
		past = " Large credits need a second person here, so the time can be at most an hour ago, unless the tenant is new and has no usage. " +
			"For an earlier one, change the plan from now and ask finance to use Credit the bill for the difference, " +
			"or ask an operator to run `quotaledger tenant set --at`."
	}
	return []field{plans, {Name: "at", Label: "From", Value: "now", Hint: f.timeHint("now, or 2027-03-01") + past}}
}

// readPlan always gives a time, since a record has no id, and is known by its plan, its instant and its review.
func readPlan(f *form) proto.Message {
	plan, at := f.text("plan"), f.instant("at")
	if at == policy.Forever && f.fault == nil {
		f.fault = &policy.FieldError{Field: "at", Problem: "a plan needs a time to start"}
	}
	records := f.console.History.Records(f.Tenant)
	if len(records) == 0 {
		f.warnings = append(f.warnings, "this tenant has no record yet, so this signs it up")
	}
	for _, later := range records {
		if later.At <= at || later.Plan == "" {
			continue
		}
		// Of the records with one date, the last counts.
		if then, _ := f.console.History.Tenant(f.Tenant, later.At); then.Plan != "" && then.Plan != plan {
			f.warnings = append(f.warnings, fmt.Sprintf("this plan lasts only until %s, when another record puts the tenant on %s", f.timeText(later.At), then.Plan))
			break
		}
	}
	return &v1.Tenant{Plan: plan, At: convert.Timestamp(at)}
}
