// Package policy is the policy format and all that follows from it: parsing and checks, matching a
// request to its limits, tenants' calendars, and terms. It does no I/O and reads no clock, so an
// enforcer, an import, a replay and a bill all get the same answer from the same History.
package policy

import (
	"slices"

	"github.com/cockroachdb/apd/v3"

	"quotaledger/policy/internal/yamldoc"
)

// Policy is a checked and compiled policy document. It never changes, and is safe for concurrent use.
type Policy struct {
	// DefaultPlan serves unknown tenants, with no fee. Without it they are denied.
	DefaultPlan string
	// Regions are in the order of the document, and empty if it names none.
	Regions Regions

	plans  map[string]*Plan
	shared *limitSet
	// dates holds every date on which a plan changes, sorted. day is the one that On gave, or 0.
	dates []Day
	day   Day
	// prorates says that some plan does, on some date.
	prorates bool
	// longPeriods says that some plan's period is a quarter or a year, and longQuotas names the quotas with such a window.
	longPeriods bool
	longQuotas  []string
	// listed is the `tenants` section. A History drops it from every release but the latest.
	listed map[string]listing
	// keptPlans holds the tenants for which the section sets no plan, whatever it says. See KeepingPlans.
	keptPlans map[string]bool
	// own holds the limits of each listed tenant that has any of its own.
	own map[string]*ownLimits

	endpoints map[string]*endpoint
	routes    *routeNode
	meters    map[string]*derivedMeter
	// kept holds the attributes that the log keeps, each with whether it is private.
	kept           map[string]bool
	allowUnmatched bool
	// quotas holds every quota that is written anywhere.
	quotas []*Limit
	// lastOrder is the highest order of any limit. Limits that are compiled after parsing are numbered
	// on from it.
	lastOrder int

	// used holds the attributes that limits and meters read.
	used map[string]bool
	// replaceable holds the names of the limits that any other replaces.
	replaceable map[string]bool
	// privateAt is where each private attribute is listed, for Lint.
	privateAt map[string]yamldoc.Position
	// doubtfulValues are the warnings of Lint that depend on how a value is spelt.
	doubtfulValues []Finding
	file           string
}

// HeaderStyle is how much of its numbers a plan's answers show.
type HeaderStyle string

// The header styles.
const (
	HeadersExact  HeaderStyle = "exact"
	HeadersTiered HeaderStyle = "tiered"
	HeadersNone   HeaderStyle = "none"
)

// onChange is what a change to or from a plan does to the quota windows that are open.
type onChange string

// The values of `on_change`.
const (
	// keepWindows lets a window go on under the new plan's whole quota.
	keepWindows onChange = "keep"
	// prorateWindows splits a week, a month, a quarter or a year, and gives each part its days' share of the quota.
	prorateWindows onChange = "prorate"
)

// Plan is a set of limits with its fees, including what it inherits by `extends`. A plan with `from` has
// one Plan, called a form, for the time before its first date and one for each date.
type Plan struct {
	Name string
	// Currency is an ISO 4217 code. It is empty only if the plan has no fee, minimum or price.
	Currency string
	// Fee and Minimum are for a whole period. They are never nil, and must not be changed.
	Fee, Minimum *apd.Decimal
	Headers      HeaderStyle
	// Period is Month, Quarter or Year.
	Period WindowUnit
	// MaxDiscount is the most that a tenant's discount takes off on this plan.
	MaxDiscount Percent
	// From is the date from which this form applies. It is 0 for the first.
	From Day

	// forms holds all the plan's forms, in order. It is a pointer so that Plan stays comparable.
	forms    *[]*Plan
	limits   *limitSet
	onChange onChange
	depth    int
	at       yamldoc.Position
}

// Plan returns the named plan, or nil.
func (p *Policy) Plan(name string) *Plan { return p.plans[Normalize(name)].on(p.day) }

// PlanNames returns the names of the plans, sorted.
func (p *Policy) PlanNames() []string { return sortedKeys(p.plans) }

// Limits returns a plan's limits with the tenant's own merged in; tenant may be empty.
// For the plan "" it returns the shared limits.
func (p *Policy) Limits(plan, tenant string) []*Limit { return p.limitsOf(plan, tenant).all() }

// Limit returns one of Limits, or else the shared limit of that name, or else nil.
func (p *Policy) Limit(plan, tenant, name string) *Limit {
	name = Normalize(name)
	if l := p.limitsOf(plan, tenant).find(name); l != nil {
		return l
	}
	return p.shared.find(name)
}

// HasQuotas reports whether any limit is a quota.
func (p *Policy) HasQuotas() bool { return len(p.quotas) > 0 }

// AllLimits returns every limit that is written anywhere in the policy.
func (p *Policy) AllLimits() []*Limit {
	var limits []*Limit
	for _, layer := range p.layers() {
		for _, l := range layer.byName {
			if l != nil {
				limits = append(limits, l)
			}
		}
	}
	slices.SortFunc(limits, inOrder)
	return slices.Compact(limits)
}
