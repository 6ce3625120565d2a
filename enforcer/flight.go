package enforcer

import (
	"context"

	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// flight is one take from Redis. It may outlive its check, so it shares no memory with it.
type flight struct {
	take    counter.Take
	stakes  []stake
	outcome counter.Outcome
	// landed is closed once the accounts have the outcome. It is nil if no other check can be waiting.
	landed chan struct{}
}

// stake is one account's part in a flight.
type stake struct {
	// claim is for the check to use, and only if it is still waiting.
	claim    *claim
	account  *account
	shape    shape
	leasable bool
	// refunds and alone are the account's at take-off, and held is what it had unspent on landing.
	refunds     uint32
	alone, held int64
}

// launch makes a take of the stage's claims. It returns nil if there was no answer.
func (c *call) launch(ctx context.Context, stage []*claim, take counter.Take) *flight {
	e := c.enforcer
	if len(stage) > 0 && stage[0].home != nil {
		return c.forward(ctx, stage, take)
	}
	if stage = c.worthAsking(stage, take.Key != ""); len(stage) == 0 {
		return nil
	}
	if c.away == nil {
		c.away = e.redis.admits(ctx, &c.patience)
	}
	if c.away != nil {
		return nil
	}
	take.Claims = c.claimsOf(stage)
	f := &flight{take: take, stakes: make([]stake, len(stage))}
	for i, cl := range stage {
		f.board(i, cl, e)
	}
	e.redis.calls.Add(1)
	c.away = e.redis.call(ctx, &c.patience, func(ctx context.Context) (err error) {
		f.outcome, err = e.config.Counters.Take(ctx, f.take)
		if err == nil && f.outcome.Unproven {
			e.redis.proven.Store(false)
		}
		f.land(e, err == nil)
		return err
	}, f.strand)
	if c.away != nil {
		return nil
	}
	return f
}

// worthAsking leaves out the accounts that Redis has only just called unproven.
func (c *call) worthAsking(stage []*claim, keyed bool) []*claim {
	if keyed || c.enforcer.redis.proven.Load() {
		return stage
	}
	var worth []*claim
	for _, cl := range stage {
		cl.account.shard.mu.Lock()
		if c.now >= cl.account.unprovenUntil {
			worth = append(worth, cl)
		}
		cl.account.shard.mu.Unlock()
	}
	return worth
}

func (f *flight) board(i int, cl *claim, e *Enforcer) {
	ask, a := &f.take.Claims[i], cl.account
	// The account's own strings, because the request's may be reused once its check is answered.
	ask.AccountWindow = a.key.AccountWindow
	s := stake{claim: cl, account: a, shape: shapeOf(ask), leasable: cl.leasable && !f.take.Look}
	if cl.Kind == counter.Quota {
		debt := e.book.Debt(ask.AccountWindow)
		ask.Owed, ask.OwedAt, s.alone = debt.Owed, debt.OwedAt, debt.Spent
	}
	enforcers := e.book.Enforcers()
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	s.refunds = a.refunds
	if s.leasable && ask.Need > 0 && a.flight == nil {
		if f.landed == nil {
			f.landed = make(chan struct{})
		}
		a.flight, ask.Wish = f, a.wish(e.now(), ask.Need, enforcers)
	}
	f.stakes[i] = s
}

// land gives the accounts their leases and what Redis said of them.
func (f *flight) land(e *Enforcer, answered bool) {
	for i := range f.stakes {
		a := f.stakes[i].account
		a.shard.mu.Lock()
		if a.flight == f {
			a.flight = nil
		}
		if answered {
			f.deliver(i)
		}
		a.shard.mu.Unlock()
		if answered && f.take.Claims[i].Owed > 0 {
			e.book.TruedUp(a.key.AccountWindow, f.outcome.Results[i].TruedUp)
		}
	}
	if f.landed != nil {
		close(f.landed)
	}
}

func (f *flight) deliver(i int) {
	s, ask, r, now := &f.stakes[i], &f.take.Claims[i], &f.outcome.Results[i], f.outcome.Now
	a := s.account
	if r.Unproven {
		a.unprovenUntil = now.Add(unprovenLife)
		return
	}
	current := a.shape == s.shape
	if current {
		a.observe(r, now, s.alone)
	}
	ahead := r.Taken - max(0, ask.Need)
	a.takeBack(ask, grant{units: ahead, epoch: r.Epoch, at: now, expires: r.Expires}, true, 0)
	s.held = a.lease.units + a.view.freed
	if ask.Wish > 0 {
		a.scarce = ahead < ask.Need
	}
	switch {
	case !current || !s.leasable:
	case !r.Fits && ask.Need > 0 && s.held == 0 && a.refunds == s.refunds:
		a.denial = denial{need: ask.Need, until: now.Add(min(denialLife, r.RetryAfter)), retry: now.Add(r.RetryAfter)}
		if ask.Window.End == policy.Forever {
			a.denial.until = now.Add(denialLife)
		}
	case r.Fits && ask.Need >= a.denial.need:
		a.denial = denial{}
	}
	if r.Taken < 0 {
		a.refunds, a.denial = a.refunds+1, denial{}
	}
}

// strand keeps what was taken for a check that could not wait for it. A keyed take keeps its units
// in Redis: it will call a retry a repeat, and charge nothing for it.
func (f *flight) strand() {
	if f.take.Key != "" {
		return
	}
	for i, s := range f.stakes {
		ask, r := &f.take.Claims[i], &f.outcome.Results[i]
		s.account.shard.mu.Lock()
		s.account.takeBack(ask, grant{units: min(r.Taken, ask.Need), epoch: r.Epoch, at: f.outcome.Now, expires: r.Expires}, s.leasable, f.take.Slot)
		s.account.shard.mu.Unlock()
	}
}
