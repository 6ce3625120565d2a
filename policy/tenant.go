package policy

import (
	"cmp"
	"fmt"
	"slices"

	"quotaledger/policy/internal/yamldoc"
)

// Status is whether a tenant may call.
type Status string

// The statuses.
const (
	Active    Status = "active"
	Suspended Status = "suspended"
	// Closed denies calls as Suspended does, and ends fees with that day.
	Closed Status = "closed"
	// Unlisted is written only by a release that drops a tenant from its `tenants` section. The
	// tenant is unknown again, unless its plan came from a record of its own.
	Unlisted Status = "unlisted"
)

// TenantRecord is a dated change to a tenant. A field with its zero value stays as it was.
type TenantRecord struct {
	Tenant string
	At     Instant
	Plan   string
	// Timezone is an IANA name.
	Timezone   string
	BillingDay int
	Status     Status
	// Home is the region that decides the tenant's `scope: home` limits.
	Home string
	// Release is the version whose `tenants` section implies the record; 0 for any other record.
	Release uint32
	// CalendarFrom, unless it is 0, keeps the record from changing the tenant's calendar before the first
	// start of a month at or after this instant. History.KeepCalendar sets it.
	CalendarFrom Instant
	// Repeat counts the earlier records that say the same for the same instant. It makes a record count
	// again after another has overridden it.
	Repeat uint32
	// Discount replaces the tenant's, if it has an ID.
	Discount Discount
	// ID is the one that the writer chose, if any. Of a tenant's records with one ID, only the first counts.
	ID string
}

// anyHome is the Home of a record that removes a tenant's home. An empty Home would leave it unchanged.
const anyHome = "any"

// listing is what a record changes, and what the `tenants` section says of one tenant.
type listing struct {
	Plan, Timezone, Home string
	BillingDay           int
	Status               Status
	Discount             Discount
	// defaulted marks an entry of the section that names no plan. Plan is then the default plan, or empty.
	defaulted bool
}

func (r TenantRecord) listing() listing {
	return listing{Plan: Normalize(r.Plan), Timezone: r.Timezone, Home: Normalize(r.Home), BillingDay: r.BillingDay, Status: r.Status, Discount: r.Discount}
}

func (l listing) record(tenant string, at Instant, release uint32) TenantRecord {
	return TenantRecord{
		Tenant: tenant, At: at, Plan: l.Plan, Timezone: l.Timezone, BillingDay: l.BillingDay, Status: l.Status, Home: l.Home, Release: release,
		Discount: l.Discount,
	}
}

// Validate returns a *FieldError for an empty tenant, an unknown time zone or status, or a bad billing day or discount.
func (r TenantRecord) Validate() error {
	if r.Tenant == "" {
		return &FieldError{"tenant", "is empty"}
	}
	if err := cmp.Or(ValidateField("tenant", r.Tenant), ValidateField("plan", r.Plan), ValidateField("home", r.Home), ValidateField("id", r.ID)); err != nil {
		return err
	}
	if _, err := loadZone(r.Timezone); err != nil {
		return &FieldError{"timezone", err.Error()}
	}
	if r.BillingDay < 0 || r.BillingDay > lastBillingDay {
		return &FieldError{"billing_day", fmt.Sprintf("is %d, and must be from 1 to %d", r.BillingDay, lastBillingDay)}
	}
	if !slices.Contains([]Status{"", Active, Suspended, Closed}, r.Status) && (r.Status != Unlisted || r.Release == 0) {
		return &FieldError{"status", fmt.Sprintf("is %.80q, and must be active, suspended or closed", r.Status)}
	}
	if r.At < 0 || r.At >= Forever {
		return &FieldError{"at", fmt.Sprintf("is %s, and must be from 1970 to 2199", r.At)}
	}
	if r.CalendarFrom < 0 || r.CalendarFrom >= Forever {
		return &FieldError{"calendar_from", fmt.Sprintf("is %s, and must be from 1970 to 2199", r.CalendarFrom)}
	}
	return r.Discount.validate(r.At)
}

// CheckRecord is Validate, and also refuses a plan or home that the policy lacks.
func (p *Policy) CheckRecord(r TenantRecord) error {
	if err := r.Validate(); err != nil {
		return err
	}
	if r.Plan != "" && p.Plan(r.Plan) == nil {
		return &FieldError{"plan", fmt.Sprintf("the policy has no plan %q%s", r.Plan, yamldoc.Suggest(r.Plan, p.PlanNames()))}
	}
	if !p.hasHome(Normalize(r.Home)) {
		return &FieldError{"home", fmt.Sprintf("the policy has no region %q%s", r.Home, yamldoc.Suggest(r.Home, p.regionNames()))}
	}
	return nil
}

func (p *Policy) hasHome(home string) bool {
	return home == "" || home == anyHome || slices.Contains(p.regionNames(), home)
}

// ImpliedRecords returns, sorted by tenant, the records that a release's `tenants` section writes:
// only the fields that differ from the previous release's, which is nil for the first.
// Both policies must come from Parse: a History keeps the section of its latest release alone.
func ImpliedRecords(previous *Policy, next Release) []TenantRecord {
	var before map[string]listing
	if previous != nil {
		before = previous.listed
	}
	var records []TenantRecord
	for tenant, now := range next.Policy.listed {
		was := before[tenant]
		change := listing{
			Plan:       changed(was.Plan, now.Plan, ""),
			Timezone:   changed(was.Timezone, now.Timezone, "UTC"),
			Home:       changed(was.Home, now.Home, anyHome),
			BillingDay: changed(was.BillingDay, now.BillingDay, 1),
			Status:     changed(was.Status, now.Status, Active),
		}
		if next.Policy.keptPlans[tenant] {
			change.Plan = ""
		}
		if change != (listing{}) {
			records = append(records, change.record(tenant, next.Effective, next.Version))
		}
	}
	for tenant := range before {
		if _, still := next.Policy.listed[tenant]; !still {
			records = append(records, listing{Status: Unlisted}.record(tenant, next.Effective, next.Version))
		}
	}
	slices.SortFunc(records, func(a, b TenantRecord) int { return cmp.Compare(a.Tenant, b.Tenant) })
	return records
}

// changed returns what a record says of a field: nothing if it is as it was, and its default if it was dropped.
func changed[T comparable](was, now, standard T) (change T) {
	if was != now {
		change = cmp.Or(now, standard)
	}
	return change
}
