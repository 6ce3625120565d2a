package enforcer

import (
	"context"
	"fmt"
	"time"

	"quotaledger/enforcer/internal/claim"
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
	// Happened reports usage that is already a fact: it is charged even past a limit or to a suspended
	// tenant, never waits in a queue, and takes no slot.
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
// fails is an answer, degraded or unavailable. If ctx ends before the check is recorded, the answer is Dropped.
func (e *Enforcer) Check(ctx context.Context, check *Check, answer *Answer) error {
	c := callOf(check, answer)
	defer c.free()
	e.syncClockOnce(ctx)
	return e.pipeline.decide(ctx, c.alone[:])
}

// CheckParts makes one all-or-nothing decision for all the parts, and gives each a status. Their order makes
// no difference. An account that several parts match is charged once: different meters add up, and one that several
// bring counts at its largest. The answer has no ticket.
func (e *Enforcer) CheckParts(ctx context.Context, parts []Part, options Options, answer *Answer) error {
	if len(parts) == 0 || len(parts) > MaxParts {
		return &policy.FieldError{Field: "descriptors", Problem: fmt.Sprintf("there are %d, and there must be 1 to %d", len(parts), MaxParts)}
	}
	options.Reserve, options.NeverSettles = false, true
	c := newCall(options, answer)
	defer c.free()
	c.inParts = true
	for i := range parts {
		if o := parts[i].Override; o.Period != 0 && (o.Period < time.Millisecond || o.Count < 0 || o.Count > policy.MaxUnits) {
			return &policy.FieldError{Field: "limit", Problem: fmt.Sprintf("%d in %s is not a rate", o.Count, o.Period)}
		}
	}
	c.addParts(parts)
	e.syncClockOnce(ctx)
	return e.pipeline.decide(ctx, c.alone[:])
}

// CheckBatch decides each check by itself and fills the answer at the same index. A tenant's checks are
// decided in order; tenants ask Redis side by side, and all share one write to the journal. If a check
// is malformed, none is decided.
func (e *Enforcer) CheckBatch(ctx context.Context, checks []Check, answers []Answer) error {
	if len(checks) > MaxBatch {
		return &policy.FieldError{Field: "checks", Problem: fmt.Sprintf("there are %d, and the most is %d", len(checks), MaxBatch)}
	}
	if len(answers) < len(checks) {
		return fmt.Errorf("a batch of %d checks needs as many answers, and got %d", len(checks), len(answers))
	}
	calls := make([]*call, len(checks))
	for i := range checks {
		calls[i] = callOf(&checks[i], &answers[i])
		calls[i].inBatch, calls[i].index = true, i
	}
	defer func() {
		for _, c := range calls {
			c.free()
		}
	}()
	e.syncClockOnce(ctx)
	return e.pipeline.decide(ctx, calls)
}

// CheckEach decides the checks of unrelated callers, so that none waits for another. Those that need neither Redis
// nor a queue share one write to the journal, and have their answers when CheckEach returns.
//
// For each of the others it calls later, which must not block, with the check's index and a function that does the
// rest of what Check does. Call that exactly once, on any goroutine, with the context of the check's own caller.
func (e *Enforcer) CheckEach(ctx context.Context, checks []Check, answers []Answer, later func(index int, finish func(context.Context) error)) {
	calls := make([]*call, len(checks))
	for i := range checks {
		calls[i] = callOf(&checks[i], &answers[i])
		calls[i].index = i
	}
	e.syncClockOnce(ctx)
	answered := e.pipeline.decideAtOnce(ctx, calls, func(c *call, finish func(context.Context) error) {
		later(c.index, func(ctx context.Context) error {
			defer c.free()
			return finish(ctx)
		})
	})
	for _, c := range answered {
		c.free()
	}
}

func validate(o *claim.Options) error {
	if err := policy.ValidateField("idempotency_key", o.IdempotencyKey); err != nil {
		return err
	}
	return policy.ValidateField("trace_id", o.TraceID)
}
