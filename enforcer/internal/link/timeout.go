package link

import (
	"context"
	"sync"
	"time"
)

// timeoutSlack is the part of its wait that a call may lose to share a timer.
const timeoutSlack = 32

// timeouts lets calls that begin at nearly the same time share a timer, which costs more than the rest of a call's setup.
type timeouts struct {
	mu     sync.Mutex
	latest *timeout
}

// timeout is a deadline, which is released when the last of its calls ends.
type timeout struct {
	context.Context //nolint:containedctx // It is one.
	cancel          context.CancelFunc
	at              time.Time
	calls           int
}

// bounded has a caller's values, and ends only at its timeout.
type bounded struct {
	*timeout
	values context.Context //nolint:containedctx // It is one.
}

// Value finds the timeout's first, so that context.Cause and derived contexts follow it, and not the caller's cancellation.
func (b *bounded) Value(key any) any {
	if value := b.timeout.Value(key); value != nil {
		return value
	}
	return b.values.Value(key)
}

// begin returns a context that ends after wait, or very little sooner. Pass it to end.
func (t *timeouts) begin(values context.Context, wait time.Duration) *bounded {
	at := time.Now().Add(wait)
	t.mu.Lock()
	defer t.mu.Unlock()
	if l := t.latest; l == nil || l.calls == 0 || l.at.After(at) || at.Sub(l.at) > wait/timeoutSlack {
		t.latest = &timeout{at: at}
		t.latest.Context, t.latest.cancel = context.WithDeadline(context.Background(), at)
	}
	t.latest.calls++
	return &bounded{t.latest, values}
}

func (t *timeouts) end(b *bounded) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if b.calls--; b.calls == 0 {
		b.cancel()
	}
}
