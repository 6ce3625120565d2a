package enforcer

import (
	"context"

	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// A check whose grants went stale before they were recorded starts again. Its last attempt does without Redis.
const maxAttempts = 4

// call is one check on its way to an answer. Calls are pooled, with all their buffers.
type call struct {
	enforcer *Enforcer
	parts    []Part
	single   [1]Part
	inParts  bool
	options  Options
	answer   *Answer

	matches, spareMatches []*policy.Match
	claims                []claim
	attempt
	// keySpent says that an earlier attempt made Redis remember the idempotency key.
	keySpent bool
	wait     wait
	draft    draft
}

// attempt is what a call forgets when it starts again.
type attempt struct {
	now     policy.Instant
	outcome policy.Outcome
	// denied is the claim that refuses the call, once all are in.
	denied *claim
	// away is why Redis is not asked again.
	away     error
	patience patience
	slot     uint64
	// remembered says that a counter now knows the idempotency key.
	remembered bool
	// drawn says that a batch has drawn on memory for the call.
	drawn  bool
	repeat bool
	stale  bool
}

func (c *call) recycle() {
	c.parts, c.single[0], c.options, c.answer, c.keySpent, c.wait = nil, Part{}, Options{}, nil, false, wait{}
	c.enforcer.calls.Put(c)
}

// decide takes a call from its request to its answer.
func (c *call) decide(ctx context.Context) error {
	c.enforcer.introduce(ctx)
	for attempt := 1; ; attempt++ {
		if err := c.match(c.enforcer.now()); err != nil {
			return err
		}
		if attempt == maxAttempts {
			c.away = errSkewed
		}
		if err := c.acquireInTurn(ctx); err != nil {
			return err
		}
		seq, err := c.record()
		if c.stale && attempt < maxAttempts {
			c.abandon(ctx)
			continue
		}
		if err == nil {
			err = c.enforcer.config.Journal.Wait(ctx, seq)
		}
		c.conclude(ctx, seq, err)
		return nil
	}
}

// acquire decides every claim, and keeps no units if one of them refuses the call.
func (c *call) acquire(ctx context.Context) {
	if !c.fromMemory() {
		c.fromCounters(ctx)
	}
	c.judge(ctx)
}

// fromMemory draws on leases and cached answers, and reports whether they settle the call.
func (c *call) fromMemory() bool {
	decided, described := true, true
	for i := range c.claims {
		cl := &c.claims[i]
		a := c.enforcer.accounts.lock(&accountKey{cl.AccountWindow, cl.Kind})
		cl.account = a
		a.demand.add(c.now, max(0, cl.Need))
		a.draw(cl, c.now)
		a.shard.mu.Unlock()
		decided = decided && cl.source != undecided
		described = described && (cl.source != undecided || cl.fresh)
	}
	return decided || described && c.denier() != nil
}

func (c *call) judge(ctx context.Context) {
	if c.denied = c.denier(); c.denied != nil {
		c.release(ctx)
	}
}

// abandon gives up an attempt that was not recorded.
func (c *call) abandon(ctx context.Context) {
	c.keySpent = c.keySpent || c.remembered
	c.patience = patience{}
	c.release(ctx)
}

// release undoes all that the claims took. Units that no lease may hold go back to Redis before the
// answer, so that the caller's next check finds them there.
func (c *call) release(ctx context.Context) {
	var back returns
	for i := range c.claims {
		cl := &c.claims[i]
		g := cl.grant
		if g.units == 0 {
			continue
		}
		cl.grant.units = 0
		cl.remaining = max(0, min(cl.cap, cl.remaining+g.units))
		switch {
		case cl.source == fromAllowance && cl.Kind == counter.Quota:
			c.undoAllowance(cl, g.units)
		case cl.source == fromAllowance:
			c.undoInMemory(ctx, c.enforcer.fallback, cl, g)
		case cl.source == fromLocal:
			c.undoInMemory(ctx, c.enforcer.local, cl, g)
		case g.units < 0:
			c.undoRefund(ctx, cl, g)
		case c.repeat && cl.Kind == counter.Slots:
			// The slot is the same one that the first check holds.
		case cl.home != nil:
			c.returnHome(ctx, cl, g)
		default:
			a := cl.account
			a.shard.mu.Lock()
			a.takeBack(&cl.Claim, g, cl.leasable, c.slot)
			if !cl.leasable && c.away == nil {
				back.collect(a)
			}
			a.shard.mu.Unlock()
		}
	}
	c.giveBack(ctx, back)
}

// giveBack takes the whole wait if it must: units that are not returned leak until a true up.
func (c *call) giveBack(ctx context.Context, back returns) {
	if len(back.changes) == 0 {
		return
	}
	e, p := c.enforcer, c.patience
	if !p.hurried {
		p = patience{}
	}
	_ = e.redis.call(ctx, &p, func(ctx context.Context) error { return e.giveBack(ctx, back) }, nil)
}

func (c *call) undoInMemory(ctx context.Context, memory *counter.Memory, cl *claim, g grant) {
	// A Memory refuses only a claim that it would have refused to take.
	if g.units < 0 {
		_, _ = memory.Take(ctx, recharge(cl, g))
		return
	}
	_ = memory.GiveBack(ctx, []counter.Change{{Claim: cl.Claim, Units: g.units, Epoch: g.epoch, At: g.at, Slot: c.slot}})
}

func (c *call) undoRefund(ctx context.Context, cl *claim, g grant) {
	take := recharge(cl, g)
	way, counters := c.enforcer.wayTo(cl.home)
	way.calls.Add(1)
	_ = way.call(ctx, &patience{}, func(ctx context.Context) error { // If it fails, a true up does it.
		_, err := counters.Take(ctx, take)
		return err
	}, nil)
}

// recharge is the take that undoes a refund.
func recharge(cl *claim, g grant) counter.Take {
	again := cl.Claim
	again.Mode, again.Need = counter.Force, -g.units
	return counter.Take{Claims: []counter.Claim{again}}
}
