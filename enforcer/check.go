package enforcer

import (
	"time"

	"quotaledger/policy"
)

// Bounds on one request.
const (
	// MaxBatch is the most checks in one batch.
	MaxBatch = 1000
	// MaxParts is the most parts in one check.
	MaxParts = 64
)

// Check is one call to decide.
type Check struct {
	policy.Request
	Options
}

// Options are what a check says about the call as a whole.
type Options struct {
	// Reserve marks the usage as an estimate, and asks for a ticket to settle it with.
	Reserve bool
	// A higher Priority leaves a queue first.
	Priority       int32
	IdempotencyKey string
	TraceID        string
	// NeverSettles is set by a door that cannot return a ticket. It takes slots only from limits that set `hold`.
	NeverSettles bool
	// Happened reports usage that is already a fact: it is charged even past a limit, and takes no slot.
	Happened bool
	// NoWait denies at once where a limit would queue the call.
	NoWait bool
}

// Part is one of several descriptions of a call, such as an Envoy descriptor. Each is matched by itself.
type Part struct {
	policy.Request
	// Look reports on the part's limits and spends nothing. It refuses if nothing remains.
	Look bool
	// Refund gives the part's usage back.
	Refund bool
	// Override, if its Period is set, replaces the numbers of the rates that the part matches.
	Override Override
}

// Override is a rate that a request brings with it. It counts in fixed windows, apart from the policy's own rate.
type Override struct {
	Count  int64
	Period time.Duration
}
