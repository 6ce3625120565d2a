package enforcer

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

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
	e.introduce(ctx)
	calls := make([]*call, 0, len(checks))
	defer func() {
		for _, c := range calls {
			c.recycle()
		}
	}()
	now := e.now()
	for i := range checks {
		c := e.callOf(&checks[i], &answers[i])
		calls = append(calls, c)
		err := c.options.validate()
		if err == nil {
			err = c.match(now)
		}
		if fault, ok := errors.AsType[*policy.FieldError](err); ok {
			return &policy.FieldError{Field: fmt.Sprintf("checks[%d].%s", i, fault.Field), Problem: fault.Problem}
		} else if err != nil {
			return err
		}
	}
	acquireBatch(ctx, calls)
	var again byTenant
	for _, c := range e.recordBatch(ctx, calls) {
		again.add(c)
	}
	again.each(func(c *call) {
		c.abandon(ctx)
		if err := c.decide(ctx); err != nil { // A new release made it too large; the others are recorded by now.
			*c.answer = Answer{Reason: ReasonUnavailable, Detail: err.Error()}
		}
	})
	return nil
}

func acquireBatch(ctx context.Context, calls []*call) {
	var missed byTenant
	for _, c := range calls {
		if missed.has(c) {
			missed.add(c)
		} else if c.drawn = true; c.standBehind() || c.fromMemory() {
			c.judge(ctx)
		} else {
			missed.add(c)
		}
	}
	missed.each(func(c *call) {
		if c.drawn {
			c.fromCounters(ctx)
			c.judge(ctx)
		} else if !c.standBehind() {
			c.acquire(ctx)
		}
	})
}

// recordBatch answers the calls that it can, and returns those that must queue or start again.
func (e *Enforcer) recordBatch(ctx context.Context, calls []*call) (again []*call) {
	type written struct {
		*call
		seq    uint64
		folded bool
	}
	ready := make([]written, 0, len(calls))
	for _, c := range calls {
		if c.mayQueue() {
			again = append(again, c)
			continue
		}
		c.write()
		seq, folded := c.fold()
		ready = append(ready, written{c, seq, folded})
	}
	done, last, refused := e.config.Journal.AppendBatch(e.now(), len(ready), func(i int, seq uint64, at policy.Instant) *ledgerv1.Entry {
		w := &ready[i]
		if w.folded {
			return nil
		}
		entry, stale := w.stamp(seq, at)
		if stale == nil {
			w.seq = seq
		}
		return entry
	})
	late := e.config.Journal.Wait(ctx, last)
	for i, w := range ready {
		switch {
		case w.folded:
			w.conclude(ctx, w.seq, nil)
		case i >= done:
			w.conclude(ctx, 0, refused)
		case w.stale:
			again = append(again, w.call)
		default:
			w.openFold(w.seq)
			w.conclude(ctx, w.seq, late)
		}
	}
	return again
}

// byTenant keeps each tenant's calls in order.
type byTenant struct {
	index  map[string]int
	groups [][]*call
}

func (b *byTenant) has(c *call) bool {
	_, known := b.index[c.principal().Tenant]
	return known
}

func (b *byTenant) add(c *call) {
	tenant := c.principal().Tenant
	if i, known := b.index[tenant]; known {
		b.groups[i] = append(b.groups[i], c)
		return
	}
	if b.index == nil {
		b.index = map[string]int{}
	}
	b.index[tenant], b.groups = len(b.groups), append(b.groups, []*call{c})
}

// each runs the tenants side by side, so that their takes share Redis's pipeline.
func (b *byTenant) each(do func(*call)) {
	var wg sync.WaitGroup
	for i, group := range b.groups {
		run := func() {
			for _, c := range group {
				do(c)
			}
		}
		if i == len(b.groups)-1 {
			run()
		} else {
			wg.Go(run)
		}
	}
	wg.Wait()
}
