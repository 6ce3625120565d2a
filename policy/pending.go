package policy

import (
	"errors"
	"time"
)

type (
	compiled  struct{}
	limitSet  struct{}
	listing   struct{}
	ownLimits struct{}
	endpoint  struct{}
	routeNode struct{}
	addend    struct{}
	position  struct{}
)

var errPending = errors.New("policy: not implemented yet")

func (p *Policy) limitsOf(_, _ string) *limitSet { return nil }
func (p *Policy) hasQuotas() bool                { return false }
func (s *limitSet) all() []*Limit                { return nil }
func (s *limitSet) find(string) *Limit           { return nil }

// Normalize returns text in Unicode's composed form, in which a policy holds every name.
func Normalize(text string) string { return text }

// Parse checks and compiles a policy. name is the file name for messages.
func Parse(name string, yaml []byte) (*Policy, error) { return nil, errPending }

// Validate returns a *FieldError for an empty tenant, unknown time zone or status, or bad billing day.
func (r TenantRecord) Validate() error { return errPending }

// CheckRecord is Validate, and also refuses a plan or home that the policy lacks.
func (p *Policy) CheckRecord(r TenantRecord) error { return errPending }

// ImpliedRecords returns, sorted by tenant, the records that a release's `tenants` section writes. previous may be nil.
func ImpliedRecords(previous *Policy, next Release) []TenantRecord { return nil }

// Release is one numbered version of the policy.
type Release struct {
	Version   uint32
	Effective Instant
	Policy    *Policy
}

// PrivateKey hashes private attributes. Each hash starts with ID.
type PrivateKey struct {
	ID     string
	Secret []byte
}

// History is the releases and tenant records known so far. Reads take no lock.
type History struct{}

// NewHistory returns an empty history. Only Match needs the key, and only for a policy with `private`.
func NewHistory(key PrivateKey) *History { return &History{} }

// AddRelease adds a release with a higher version, and the tenant records that it implies.
func (h *History) AddRelease(r Release) error { return errPending }

// AddRecord adds a tenant record, in any order; a repeat changes nothing.
func (h *History) AddRecord(r TenantRecord) error { return errPending }

// At returns the release in force; the first also governs all earlier time. It is nil without any.
func (h *History) At(at Instant) *Release { return nil }

// Latest returns the release with the highest version, or nil.
func (h *History) Latest() *Release { return nil }

// Release returns the release of that version, or nil.
func (h *History) Release(version uint32) *Release { return nil }

// Tenant returns the tenant's records up to an instant merged into one, and whether it has any.
func (h *History) Tenant(tenant string, at Instant) (TenantRecord, bool) {
	return TenantRecord{}, false
}

// Records returns a tenant's records in the order in which they apply.
func (h *History) Records(tenant string) []TenantRecord { return nil }

// Tenants returns every tenant that has a record, sorted.
func (h *History) Tenants() []string { return nil }

// FirstRecord returns the date of the tenant's earliest record, and whether it has any.
func (h *History) FirstRecord(tenant string) (Instant, bool) { return 0, false }

// Outcome is whether a request gets as far as its limits. Its values are reasons of the check API.
type Outcome string

// The outcomes.
const (
	OK              Outcome = "ok"
	TenantSuspended Outcome = "suspended"
	UnknownTenant   Outcome = "unknown_tenant"
	NoPolicy        Outcome = "no_policy"
)

// Attribute is one of a request's attributes.
type Attribute struct{ Key, Value string }

// Amount is a number of units of one meter.
type Amount struct {
	Meter string
	Units int64
}

// Match is what a policy says of one request. History.Match reuses its slices.
type Match struct {
	Outcome Outcome
	// Unmatched marks an UnknownTenant outcome of a request with no tenant that no limit matches.
	Unmatched bool
	Version   uint32
	// Tenant and App are the request's, normalized.
	Tenant, App          string
	Plan, Endpoint, Home string
	Headers              HeaderStyle
	// Risk is that of the endpoint, or of the method.
	Risk Risk
	// Attributes are those that the log keeps, sorted by key, with private values hashed.
	Attributes []Attribute
	// Usage is sorted by meter. It holds Requests, and no derived meter.
	Usage []Amount
	// Limits are the tenant's and then the shared ones, in the policy's order. A suspended tenant's are listed too.
	Limits []Applied
	// Unlimited are the limits that match and count nothing.
	Unlimited []*Limit
}

// Applied is a limit that applies to a request, with the account that it counts in.
type Applied struct {
	Limit *Limit
	// Tenant is empty for a shared limit.
	Tenant  string
	Subject string
	// Units is 0 if the request names no amount for the limit's meter.
	Units int64
	// Risk is the higher of the limit's and the request's.
	Risk Risk
	// Weights say how Units follows from the usage: the sum of each meter's amount times its Units here.
	Weights []Amount
	// Window, Day and Terms are set for quotas.
	Window Window
	Day    Day
	Terms  Terms
}

// Match validates a request and fills m. A fault of the request is a *FieldError.
func (h *History) Match(req *Request, at Instant, m *Match) error { return errPending }

// DropReplaced applies `replaces` across the matches of one call's descriptors.
func DropReplaced(matches []*Match) {}

// Quota returns a tenant's quota of that name (a shared one for tenant "") with its Window, Day and Terms, whatever it matches.
func (h *History) Quota(tenant, limit string, at Instant) (Applied, bool) { return Applied{}, false }

// Accounts is Quota for all of a tenant's limits, of every kind, but for unlimited ones.
func (h *History) Accounts(tenant string, at Instant) []Applied { return nil }

// Period is the month that a tenant is billed for.
type Period struct {
	Window
	// The period holds the tenant's days from FirstDay up to, but not including, EndDay.
	FirstDay, EndDay Day
	// FullDays divides prorated fees. It exceeds EndDay-FirstDay only after a change of billing day.
	FullDays int
	Zone     *time.Location
}

// Span is a run of a period's days under one plan of one release.
type Span struct {
	FirstDay, EndDay Day
	Version          uint32
	Plan             *Plan
	// Fees is false for an unknown tenant on the default plan, and after a tenant closed.
	Fees bool
}

// Period returns the tenant's period that holds an instant.
func (h *History) Period(tenant string, at Instant) Period { return Period{} }

// PeriodOfDay returns the tenant's period that holds one of its days.
func (h *History) PeriodOfDay(tenant string, day Day) Period { return Period{} }

// Day returns the tenant's day that holds an instant, and its span.
func (h *History) Day(tenant string, at Instant) (Day, Window) { return 0, Window{} }

// Spans divides a period by plan and release. A day belongs to the plan in force at its end; days without a plan are left out.
func (h *History) Spans(tenant string, period Period) []Span { return nil }
