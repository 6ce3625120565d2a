package enforcer

import (
	"context"
	"time"

	"quotaledger/enforcer/internal/queue"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// slotPoll is how often the first in a line asks for a slot, which another enforcer may have freed.
const slotPoll = 10 * time.Millisecond

// wait is a call's time in a queue. It is real time, since the caller is really waiting.
type wait struct {
	limit    *policy.Limit
	spent    time.Duration
	timedOut bool
}

// acquireInTurn is acquire for a call that may have to queue.
func (c *call) acquireInTurn(ctx context.Context) error {
	if c.wait.limit != nil || !c.standBehind() {
		c.acquire(ctx)
	}
	if !c.mayQueue() {
		return nil
	}
	line := c.line(nil)
	lines, limit, account := c.enforcer.lines, line.applied.Limit, line.Account
	place := lines.Join(account, limit.Queue.Length, c.options.Priority)
	if place == nil {
		return nil
	}
	c.enforcer.counts.queued.Add(1)
	queue.Notify(ctx)
	c.wait.limit = limit
	began, most := time.Now(), limit.Queue.Wait
	if left, limited := timeToAnswer(ctx); limited {
		most = min(most, left)
	}
	timeout, retry := time.NewTimer(most), time.NewTimer(c.retryIn())
	defer func() {
		timeout.Stop()
		retry.Stop()
		lines.Leave(place)
		c.wait.spent = time.Since(began)
	}()
	for {
		select {
		case <-place.Signal():
		case <-retry.C:
		case <-timeout.C:
			c.wait.timedOut = true
			return nil
		case <-ctx.Done():
			c.wait.timedOut = true
			return nil
		}
		first, lost := lines.Standing(place)
		if lost {
			return nil
		}
		if !first {
			continue
		}
		if err := c.match(c.enforcer.now()); err != nil {
			return err
		}
		if c.acquire(ctx); !c.heldUpOnlyByQueues() {
			return nil
		}
		if line := c.line(&account); line.Account != account {
			next := lines.Join(line.Account, line.applied.Limit.Queue.Length, c.options.Priority)
			if next == nil {
				return nil
			}
			lines.Leave(place)
			place, account, c.wait.limit = next, line.Account, line.applied.Limit
		}
		retry.Reset(c.retryIn())
	}
}

// line returns the claim in whose line a denied call waits. A tenant's own limits come first, so that
// a call that could not use a pool's room never keeps other tenants from it.
func (c *call) line(present *ledger.Account) *claim {
	line := c.denied
	for i := range c.claims {
		switch cl := &c.claims[i]; {
		case !c.queues(cl) || !cl.over && (!cl.fresh || cl.remaining >= cl.Need):
		case !cl.applied.Limit.Shared:
			return cl
		case present != nil && cl.Account == *present:
			line = cl
		}
	}
	return line
}

// standBehind denies the call for now if others wait for one of its accounts, so that it cannot pass them.
func (c *call) standBehind() bool {
	var behind *claim
	for i := range c.claims {
		cl := &c.claims[i]
		if c.queues(cl) && (behind == nil || behind.applied.Limit.Shared) && c.enforcer.lines.Ahead(cl.Account, c.options.Priority) {
			behind = cl
		}
	}
	if behind == nil {
		return false
	}
	c.describeAll()
	behind.source, behind.over, behind.remaining, c.denied = fromCache, true, 0, behind
	return true
}

func (c *call) describeAll() {
	for i := range c.claims {
		cl := &c.claims[i]
		cl.account = c.enforcer.accounts.lock(&accountKey{cl.AccountWindow, cl.Kind})
		cl.account.reshape(cl)
		cl.account.describe(cl, c.now)
		cl.account.shard.mu.Unlock()
	}
}

func (c *call) queues(cl *claim) bool {
	return cl.applied.Limit.Queue.Length > 0 && cl.Mode == counter.Enforce && cl.Need > 0
}

// mayQueue reports whether a denied call may join a queue. It does so once at most.
func (c *call) mayQueue() bool { return c.wait.limit == nil && c.heldUpOnlyByQueues() }

func (c *call) heldUpOnlyByQueues() bool {
	if c.denied == nil || !c.queues(c.denied) {
		return false
	}
	for i := range c.claims {
		if cl := &c.claims[i]; cl.over && cl.Mode == counter.Enforce && (cl.refusal != "" || !c.queues(cl)) {
			return false
		}
	}
	return true
}

func (c *call) retryIn() time.Duration {
	if c.denied.Kind == counter.Slots {
		return slotPoll
	}
	return min(denialLife, max(time.Millisecond, c.denied.retryAfter))
}

// freed tells an account's cached denial and its queue that units came back.
func (e *Enforcer) freed(kind counter.Kind, of ledger.AccountWindow) {
	a := e.accounts.lock(&accountKey{of, kind})
	a.shard.mu.Unlock()
	a.refunded()
	e.lines.Wake(of.Account)
}
