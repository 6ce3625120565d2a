package enforcer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"quotaledger/enforcer/internal/account"
	"quotaledger/enforcer/internal/claim"
	"quotaledger/enforcer/internal/entry"
	"quotaledger/enforcer/internal/queue"
	"quotaledger/enforcer/internal/take"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// maxAttempts bounds how often a check is decided because its grants expired before they were recorded.
// The last attempt does without Redis.
const maxAttempts = 4

// pipeline is the steps of a check. An Enforcer and a Rehearsal differ only in what they put in it.
type pipeline struct {
	now      func() policy.Instant
	matcher  claim.Matcher
	counters counters
	// lines is nil if no check may wait.
	lines  *queue.Lines
	writer *entry.Writer
	// answer gives the caller its decision, once the journal has taken or refused the entry.
	answer func(context.Context, *call)
}

// counters decides claims. It is a *take.Taker, which documents it, or a *take.Rehearsal.
type counters interface {
	FromMemory(*take.Check) bool
	FromCounters(context.Context, *take.Check)
	Describe(*take.Check)
	Release(context.Context, *take.Check)
}

// decide takes checks from request to answer. A single check is a batch of one. If one is malformed, none is decided.
func (p *pipeline) decide(ctx context.Context, calls []*call) error {
	// In an overload most callers may have gone, and matching their checks would keep it going.
	if dropIfGone(ctx, calls); !slices.ContainsFunc(calls, func(c *call) bool { return !c.dropped }) {
		for _, c := range calls {
			c.answerDropped()
		}
		return nil
	}
	if err := p.match(calls); err != nil {
		return err
	}
	return p.decideMatched(ctx, calls)
}

func (p *pipeline) decideMatched(ctx context.Context, calls []*call) error {
	p.acquire(ctx, calls)
	if err := p.wait(ctx, calls); err != nil {
		return err
	}
	p.recordAndAnswer(ctx, calls)
	var again byTenant
	for _, c := range calls {
		if c.again {
			again.add(c)
		}
	}
	return p.decideAgain(ctx, &again)
}

// decideAtOnce answers the checks that need neither Redis nor a queue. It passes each of the others to later,
// with the step that finishes it, and does not touch it again.
func (p *pipeline) decideAtOnce(ctx context.Context, calls []*call, later func(*call, func(context.Context) error)) (answered []*call) {
	ready := calls[:0]
	for _, c := range calls {
		if err := p.match(c.alone[:]); err != nil {
			later(c, func(context.Context) error { return err })
		} else if !p.fromMemory(ctx, c) || queue.MayWait(&c.Set) {
			later(c, func(ctx context.Context) error { return p.decideMatched(ctx, c.alone[:]) })
		} else {
			ready = append(ready, c)
		}
	}
	p.recordAndAnswer(ctx, ready)
	answered = ready[:0]
	for _, c := range ready {
		if !c.again {
			answered = append(answered, c)
			continue
		}
		later(c, func(ctx context.Context) error {
			p.abandon(ctx, c)
			return p.decide(ctx, c.alone[:])
		})
	}
	return answered
}

// recordAndAnswer answers every check but those that are left to be decided again.
func (p *pipeline) recordAndAnswer(ctx context.Context, calls []*call) {
	dropIfGone(ctx, calls)
	p.record(ctx, calls)
	for _, c := range calls {
		switch {
		case c.dropped:
			p.abandon(ctx, c)
			c.answerDropped()
		case !c.again:
			p.answer(ctx, c)
		}
	}
}

// match works out each check's claims, all at one instant.
func (p *pipeline) match(calls []*call) error {
	now := p.now()
	for _, c := range calls {
		err := validate(&c.Options)
		if err == nil {
			err = p.matcher.Match(&c.Set, now)
		}
		if fault, ok := errors.AsType[*policy.FieldError](err); ok && c.inBatch {
			return &policy.FieldError{Field: fmt.Sprintf("checks[%d].%s", c.index, fault.Field), Problem: fault.Problem}
		} else if err != nil {
			return err
		}
		c.Begin()
		if c.avoidRedis {
			c.AvoidRedis()
		}
		c.triedMemory, c.judged, c.again, c.avoidRedis = false, false, false, false
	}
	return nil
}

// acquire decides every claim. Checks that memory cannot decide go to the counters: each tenant's in
// order, and the tenants side by side, so that their takes share Redis's pipeline.
func (p *pipeline) acquire(ctx context.Context, calls []*call) {
	dropIfGone(ctx, calls)
	var missed byTenant
	for _, c := range calls {
		if c.dropped || c.judged {
			continue
		}
		// A check may not draw on a lease before an earlier one of its tenant has been decided.
		if c.triedMemory || missed.has(c) || !p.fromMemory(ctx, c) {
			missed.add(c)
		}
	}
	if missed.empty() {
		return
	}
	missed.each(func(c *call) {
		if dropIfGone(ctx, c.alone[:]); c.dropped || !c.triedMemory && p.fromMemory(ctx, c) {
			return
		}
		if p.writer.Journal.Err() == nil { // Nothing is taken for a check that the journal is about to refuse.
			p.counters.FromCounters(ctx, &c.Check)
			c.keyKnown = c.keyKnown || c.KeyMayBeRemembered()
		}
		p.judge(ctx, c)
	})
}

// fromMemory decides a check without a store, if it can. One that would pass others in a queue is denied for now.
func (p *pipeline) fromMemory(ctx context.Context, c *call) (decided bool) {
	c.triedMemory = true
	var behind *claim.Claim
	if p.lines != nil {
		behind = p.lines.Behind(&c.Set)
	}
	if behind != nil {
		p.counters.Describe(&c.Check)
		behind.Source, behind.Over, behind.Remaining, behind.Cause = account.FromCache, true, 0, ledgerv1.DenialCause_DENIAL_CAUSE_QUEUE
	} else if !p.counters.FromMemory(&c.Check) {
		return false
	}
	p.judge(ctx, c)
	return true
}

// judge makes a check all or nothing: if one claim refuses it, the others keep no units.
func (p *pipeline) judge(ctx context.Context, c *call) {
	c.judged = true
	if c.Denied = c.Denier(); c.Denied != nil {
		p.counters.Release(ctx, &c.Check)
	}
}

// wait holds a denied check in its limit's queue, and tries it again there. A check in a batch
// is left to be decided again by itself, so that the others are recorded without delay.
func (p *pipeline) wait(ctx context.Context, calls []*call) error {
	for _, c := range calls {
		switch {
		case c.dropped || p.lines == nil || !queue.MayWait(&c.Set):
		case c.inBatch:
			c.again = true
		default:
			return p.lines.Wait(ctx, &c.Set, func() error {
				err := p.match(calls)
				if err == nil {
					p.acquire(ctx, calls)
				}
				return err
			})
		}
	}
	return nil
}

// record writes the checks' entries in one go. A check whose grants expired first is left to be decided again.
func (p *pipeline) record(ctx context.Context, calls []*call) {
	batch := p.writer.Begin()
	for _, c := range calls {
		if !c.again && !c.dropped {
			batch.Add(&c.draft, &c.Set)
		}
	}
	batch.Commit(ctx)
	for _, c := range calls {
		if c.again || c.dropped || !errors.Is(c.draft.Err, entry.ErrStale) {
			continue
		}
		if !c.inBatch { // In a batch, the delay may have been the other checks'.
			c.expired++
		}
		attempts := maxAttempts
		if c.Options.Happened {
			attempts++ // Without Redis only the end of a day or a window can make it stale.
		}
		c.again, c.avoidRedis = c.expired < attempts, c.expired >= maxAttempts-1
	}
}

// decideAgain starts each check afresh, by itself. It can fail only because a new release has made the check too large.
func (p *pipeline) decideAgain(ctx context.Context, again *byTenant) error {
	if again.empty() {
		return nil
	}
	var failed error
	again.each(func(c *call) {
		p.abandon(ctx, c)
		inBatch := c.inBatch
		c.inBatch = false
		if err := p.decide(ctx, c.alone[:]); err != nil && inBatch {
			*c.answer = Answer{Reason: ReasonUnavailable, Detail: err.Error()} // The others of its batch are recorded by now.
		} else if err != nil {
			failed = err
		}
	})
	return failed
}

// abandon gives back all that an unrecorded attempt took.
func (p *pipeline) abandon(ctx context.Context, c *call) {
	c.Abandon()
	p.counters.Release(ctx, &c.Check)
}
