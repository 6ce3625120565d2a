package policy

import (
	"encoding/json"
	"slices"
	"time"
	_ "time/tzdata" // So that a machine without a zone database knows every tenant's calendar.
)

// Kind is what a limit counts. Its values are also the reasons that a denial gives.
type Kind string

// The kinds of limit.
const (
	Rate        Kind = "rate"
	Concurrency Kind = "concurrency"
	Quota       Kind = "quota"
)

// Algorithm is how a rate counts.
type Algorithm string

// The algorithms. Fixed windows start at multiples of their length since 1970 UTC.
const (
	Bucket  Algorithm = "bucket"
	Sliding Algorithm = "sliding"
	Fixed   Algorithm = "fixed"
)

// Mode is what a limit does to a call that exceeds it.
type Mode string

// The modes.
const (
	Enforce Mode = "enforce"
	// Soft counts and alerts, but never denies.
	Soft Mode = "soft"
	// Shadow only records what it would have done, and is never billed.
	Shadow Mode = "shadow"
)

// Scope is where a limit is counted.
type Scope string

// The scopes.
const (
	ScopeGlobal Scope = "global"
	ScopeRegion Scope = "region"
	ScopeHome   Scope = "home"
	ScopeLocal  Scope = "local"
)

// Risk says how much an enforcer may admit without Redis. Higher risks compare greater.
type Risk uint8

// The risks.
const (
	Low Risk = iota
	Medium
	High
)

var riskNames = []string{Low: "low", Medium: "medium", High: "high"}

// String returns the risk as a policy spells it.
func (r Risk) String() string { return riskNames[r] }

// WindowUnit is the calendar span that a quota counts in.
type WindowUnit string

// The window units. A week starts on Monday, and a month on the tenant's billing day. A quarter and a year
// are three and twelve of those months.
const (
	Minute   WindowUnit = "minute"
	Hour     WindowUnit = "hour"
	Daily    WindowUnit = "day"
	Week     WindowUnit = "week"
	Month    WindowUnit = "month"
	Quarter  WindowUnit = "quarter"
	Year     WindowUnit = "year"
	Lifetime WindowUnit = "lifetime"
)

// Requests is the meter that a limit counts unless it names another.
const Requests = "requests"

// Limit is a named rate, concurrency or quota rule, with every default filled in. It never changes.
type Limit struct {
	Name string
	// Kind is empty only for an unlimited limit that names none.
	Kind Kind
	// Units is the rate's number, the number of slots, or the quota. It may be 0.
	Units     int64
	Unlimited bool
	// Shared limits count across tenants.
	Shared bool
	Meter  string
	// Currency is set if Meter is a money meter. The limit's numbers are then billionths of its unit.
	Currency string
	Per      []string
	Replaces []string
	Mode     Mode
	Scope    Scope
	Risk     Risk
	// Exact forbids leases.
	Exact bool
	// DenyWhenSpent denies every matching check while nothing remains, even one that brings none of the meter.
	DenyWhenSpent bool
	Queue         Queue
	// Floor is the least share of Units that each region keeps.
	Floor int64
	// Adjustable is how far an override may raise the limit: for a quota, its cap. It is 0 without `adjustable`.
	Adjustable int64
	// TakesBudgets lets the tenant set its own cap on a quota, as far as Adjustable.
	TakesBudgets bool
	// Pool is set only on the limit that `max_share` implies, which holds one tenant to its part of a
	// shared limit. It points at that shared limit.
	Pool *Limit

	// Every is the span in which a rate allows Units.
	Every     time.Duration
	Algorithm Algorithm
	// Burst is Units for sliding and fixed windows.
	Burst int64

	// Hold frees a slot that nobody settles. It is 0 where the policy gives none.
	Hold time.Duration

	Window WindowUnit
	// BorrowMax and OverageMax are 0 without borrowing or overage.
	BorrowMax int64
	// Repay takes borrowed units from the next window; otherwise they cost BorrowPrice.
	Repay       bool
	BorrowPrice *Price
	OverageMax  int64
	// OveragePrice is nil where overage is free.
	OveragePrice *Price
	// BillExcess prices excess as overage.
	BillExcess bool
	// Alerts are percentages of the allowance, in rising order.
	Alerts []int
	// AlertsBelow are amounts of what remains, in rising order.
	AlertsBelow []int64
	// RolloverMax is the most unused allowance that a window passes on, and RolloverWindows is for how many
	// windows that lasts. Both are 0 without `rollover`.
	RolloverMax     int64
	RolloverWindows int

	// QuotaMode is Envoy's: such limits deny a call only when all of them that apply are spent.
	QuotaMode bool
	// Metadata is a JSON object for Envoy's dynamic metadata, or nil.
	Metadata json.RawMessage

	compiled
}

// Queue lets calls wait for a limit. The zero value is no queue.
type Queue struct {
	Length int
	Wait   time.Duration
}

func (l *Limit) isQuota() bool { return l != nil && l.Kind == Quota && !l.Unlimited }

// sameShape reports whether two quotas count the same thing in the same windows.
func (l *Limit) sameShape(other *Limit) bool {
	return l.Meter == other.Meter && l.Currency == other.Currency && l.Window == other.Window && slices.Equal(l.Per, other.Per)
}

// SameAs reports whether two limits mean the same. Either may be nil.
func (l *Limit) SameAs(other *Limit) bool {
	return l == other || l != nil && other != nil && slices.Equal(l.settings(), other.settings()) &&
		describeSum(l.derived.terms()) == describeSum(other.derived.terms())
}
