package enforcer

import (
	"context"
	"fmt"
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
}

// Part is one of several descriptions of a call, such as an Envoy descriptor. Each is matched by itself.
type Part struct {
	policy.Request
	// Look reports on the part's limits and spends nothing. It refuses if one has nothing left.
	Look bool
	// Refund gives the part's usage back.
	Refund bool
	// Override, if its Period is set, takes the place of the rates that the part matches, if any.
	Override Override
}

// Override is a rate that a request brings with it. It counts in fixed windows, apart from the policy's own rate.
type Override struct {
	Count  int64
	Period time.Duration
}

// Check decides one call and fills the answer. Its only error is a *policy.FieldError: a store that
// fails is an answer, degraded or unavailable.
func (e *Enforcer) Check(ctx context.Context, check *Check, answer *Answer) error {
	c := e.callOf(check, answer)
	defer c.recycle()
	if err := check.validate(); err != nil {
		return err
	}
	return c.decide(ctx)
}

// CheckParts makes one all-or-nothing decision for all the parts, and gives each a status. An account
// that several parts match is charged once, for the largest amount. The answer has no ticket.
func (e *Enforcer) CheckParts(ctx context.Context, parts []Part, options Options, answer *Answer) error {
	if len(parts) == 0 || len(parts) > MaxParts {
		return &policy.FieldError{Field: "descriptors", Problem: fmt.Sprintf("there are %d, and there must be 1 to %d", len(parts), MaxParts)}
	}
	for i := range parts {
		if o := parts[i].Override; o.Period != 0 && (o.Period < time.Millisecond || o.Count < 0 || o.Count > policy.MaxUnits) {
			return &policy.FieldError{Field: "limit", Problem: fmt.Sprintf("%d in %s is not a rate", o.Count, o.Period)}
		}
	}
	if err := options.validate(); err != nil {
		return err
	}
	options.Reserve, options.NeverSettles = false, true
	c := e.calls.Get().(*call)
	defer c.recycle()
	c.parts, c.inParts, c.options, c.answer = parts, true, options, answer
	return c.decide(ctx)
}

func (e *Enforcer) callOf(check *Check, answer *Answer) *call {
	c := e.calls.Get().(*call)
	c.single[0] = Part{Request: check.Request}
	c.parts, c.inParts, c.options, c.answer = c.single[:], false, check.Options, answer
	return c
}

func (o *Options) validate() error {
	if err := policy.ValidateField("idempotency_key", o.IdempotencyKey); err != nil {
		return err
	}
	return policy.ValidateField("trace_id", o.TraceID)
}
