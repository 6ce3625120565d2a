package console

import (
	"context"
	"net/http"
	"sync"
	"time"

	"quotaledger/internal/tables"
)

// The console shares ClickHouse with the recorder, and must never starve it.
const (
	pagesAtOnce = 8
	permitWait  = 5 * time.Second
	pageWait    = 30 * time.Second
	queryMemory = 2 << 30

	// The pages that lead to a rollback wait only so long for ClickHouse, and for a permit to use it.
	optionalReadWait   = 10 * time.Second
	optionalPermitWait = time.Second
)

// permits is a semaphore: it bounds how many visits use something at once.
type permits chan struct{}

// acquire waits for a permit. giveBack returns it, and does nothing if it is called again.
func (p permits) acquire(ctx context.Context, wait time.Duration) (giveBack func(), err error) {
	select {
	case p <- struct{}{}:
		return sync.OnceFunc(func() { <-p }), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(wait):
		return nil, &problem{http.StatusServiceUnavailable, "The console is busy", "It is answering as many questions as it may at once. Try again in a moment."}
	}
}

// run does a request's work under a time limit, and holds a permit until the work returns.
func (p permits) run(r *http.Request, limit time.Duration, work func(*visit) error) error {
	ctx, cancel := context.WithTimeout(r.Context(), limit)
	defer cancel()
	v, err := newVisit(tables.ReadOnly(ctx, queryMemory), r)
	if err != nil {
		return err
	}
	if v.giveBackPermit, err = p.acquire(ctx, permitWait); err != nil {
		return err
	}
	defer v.giveBackPermit()
	return work(v)
}

// readOptional reads from ClickHouse what a page can do without, and skips read if no permit comes soon.
// It first gives back the visit's permit for Kafka, so that a hung ClickHouse holds up no rollback.
func (c *console) readOptional(v *visit, read func(context.Context)) {
	v.giveBackPermit()
	ctx, cancel := context.WithTimeout(v.ctx, optionalReadWait)
	defer cancel()
	if giveBack, err := c.ledgerPermits.acquire(ctx, optionalPermitWait); err == nil {
		defer giveBack()
		var beside sync.WaitGroup
		beside.Go(func() { c.readCompleteness(ctx, v) })
		read(ctx)
		beside.Wait()
	}
}
