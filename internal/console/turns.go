package console

import (
	"context"
	"net/http"
	"sync"
	"time"
)

// turns has room for each visit that may use something at once.
type turns chan struct{}

// take waits for a turn. end gives it back, and may be called again.
func (t turns) take(ctx context.Context, wait time.Duration) (end func(), err error) {
	select {
	case t <- struct{}{}:
		return sync.OnceFunc(func() { <-t }), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(wait):
		return nil, &problem{http.StatusServiceUnavailable, "The console is busy", "It is answering as many questions as it may at once. Try again in a moment."}
	}
}

// glance trades a visit's turn for a short one at ClickHouse, to read what its page can do without.
// It does not call read if there is no such turn to be had.
func (c *console) glance(v *visit, read func(context.Context)) {
	v.endTurn()
	ctx, cancel := context.WithTimeout(v.ctx, glanceWait)
	defer cancel()
	if end, err := c.ledgerTurns.take(ctx, glanceTurnWait); err == nil {
		defer end()
		read(ctx)
	}
}
