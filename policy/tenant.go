package policy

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
}
