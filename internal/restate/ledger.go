// Package restate matches a tenant's entries again, under the history as it now stands, and works out the
// entries that make up the difference. Who was allowed is never decided again.
//
// It goes one UTC hour at a time. A restatement has the time of the hour that it corrects, so the next one of
// that hour reads it with the usage, and finds only what is still missing. So a run may be cut short, repeated,
// or doubled by another process.
//
// The package reaches the stores only through Ledger and Log.
package restate

import (
	"context"
	"time"

	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Ledger reads what has been recorded.
type Ledger interface {
	// Entries visits the tenant's entries in a span, without denials, in the order of time, stream and sequence
	// number. Before them it visits the earlier entries that share a name with one of them. It sees only what
	// was recorded whole when it began.
	Entries(ctx context.Context, tenant string, span policy.Window, visit func(*Entry) error) error
	// ExpiredUntil returns the latest time in a span at which the tenant may have had an entry that has expired, or 0.
	ExpiredUntil(ctx context.Context, tenant string, span policy.Window) (policy.Instant, error)
	// Rows visits imported rows, with all their charges.
	Rows(ctx context.Context, which Rows, visit func(*Entry) error) error
	// Records returns the tenants' own records, the price corrections, the lasting grants and the releases that were stored after an instant.
	// Given tenants, it returns only theirs.
	Records(ctx context.Context, since policy.Instant, tenants ...string) ([]Record, error)
	// Groups visits a summary of some entries, without denials.
	Groups(ctx context.Context, which Groups, visit func(Group)) error
	// RestatedHours visits each hour that has a restatement, if that or a void in it was stored after an instant.
	RestatedHours(ctx context.Context, since policy.Instant, visit func(tenant string, hour policy.Instant)) error
	// RepeatedHours visits the hours of the entries that share a name, where one was stored after an instant and another
	// is in an hour that was restated in one of its windows. The ledger cannot tell by itself which of those counts.
	RepeatedHours(ctx context.Context, since policy.Instant, visit func(tenant string, hour policy.Instant)) error
	// DisputedHours visits the hours of the imported rows that share a name and differ in content, where one was stored after
	// an instant. They may be charged to different accounts or windows, in which the ledger counts each.
	DisputedHours(ctx context.Context, since policy.Instant, visit func(tenant string, hour policy.Instant)) error
}

// Log takes new entries.
type Log interface {
	// Append keeps the entry's time and region.
	Append(ctx context.Context, entry *ledgerv1.Entry) error
	// Close returns nil once the Ledger shows all that was appended.
	Close(ctx context.Context) error
}

// Kind is an entry's `kind` in SQL.
type Kind string

// The kinds of entry.
const (
	Decision    Kind = "decision"
	Settlement  Kind = "settlement"
	Import      Kind = "import"
	Adjustment  Kind = "adjustment"
	Restatement Kind = "restatement"
	Void        Kind = "void"
)

// Entry is a recorded entry's facts and charges.
type Entry struct {
	ID             ledger.EntryID
	At             policy.Instant
	Kind           Kind
	Tenant, Region string
	// Name is shared by the entries of which only the earliest counts in any one account and window.
	Name string
	// Reference is a settlement's decision, or the id of an imported row.
	Reference string
	// Basis is what it was charged under. The first release kept no digest, and for imported rows nothing.
	policy.Basis
	App, Endpoint, Method string
	// Meters and Units are its usage, and Keys and Values its attributes.
	Meters       []string
	Units        []int64
	Keys, Values []string
	// These are the flags of those names on a decision or a settlement.
	Ambiguous, Repeat, Degraded, Expired bool
	Charges                              []Charge

	// Repeated is set if another entry may have its name.
	Repeated bool
	// Voided is set on an imported row if there is a void with its time, and with VoidName of its name.
	Voided bool
	// Restated is set on an imported row if its hour has a restatement.
	Restated bool
	// Settled is a settlement's decision, or nil if the ledger lacks it.
	Settled *Entry
}

// Place is all that tells one charge from another, but for its size.
type Place struct {
	ledger.AccountWindow
	Day           policy.Day
	Meter, Region string
	Terms         policy.Terms
	Approximate   bool
}

// Charge is what an entry did in one place.
type Charge struct {
	Place
	Units, Granted int64
	// Priced is what a charge to a money meter is made of.
	Priced []policy.Priced
	// Tally is empty unless the charge's tally has a name.
	Tally string
}

// Rows picks the rows of one import, or else those of a tenant that have certain ids.
type Rows struct {
	Stream string
	Tenant string
	IDs    []string
}

// Record is a tenant's own record, a price correction, a lasting grant or its void, or a release.
type Record struct {
	Tenant     string
	At, Signed policy.Instant
	// Restates is false for a record of the first release.
	Restates bool
	// IsCorrection marks a price correction.
	IsCorrection bool
	// By is who asked for it or else who signed it.
	By, Reason string
	// Release is a release's version. The ledger gives it no Tenant.
	Release uint32
	// Grant is a lasting grant's id.
	Grant string
	// Absent marks a record that the history lacks. It changes nothing, and only says how far back to look for what others have left due.
	Absent bool
}

// Groups picks entries. A field with its zero value picks all.
type Groups struct {
	StoredAfter, From policy.Instant
	Tenants           []string
}

// Group is a tenant's entries that have the same Basis and Kind.
type Group struct {
	Tenant string
	policy.Basis
	Kind Kind
	// First and Last are their earliest and latest times, and FirstSent is when the first was sent to Kafka.
	First, Last, FirstSent policy.Instant
}

const oneHour = policy.Instant(time.Hour / time.Microsecond)

// HourOf returns the start of the UTC hour that holds an instant.
func HourOf(at policy.Instant) policy.Instant { return at - at%oneHour }
