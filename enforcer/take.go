package enforcer

import (
	"context"
	"slices"
	"time"

	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// maxFollows is how many takes of other checks a check waits for before it makes its own.
const maxFollows = 3

// fromCounters decides the claims that memory could not: the local ones, the shared ones, and then
// each tenant's, in a take each. Once one refuses the call, the rest are only looked at.
func (c *call) fromCounters(ctx context.Context) {
	e := c.enforcer
	if c.away == nil && policy.Instant(e.floor.Load()).Sub(e.clock.Now()) > counter.GrantLife/2 {
		c.away = errSkewed
	}
	if e.config.Journal.Err() != nil {
		return // Nothing is taken for a check that record is about to refuse.
	}
	c.slot = c.newSlot()
	stages := c.stages()
	key := c.redisKey()
	if key != "" && len(stages) > 1 && c.isRepeat(ctx, stages[len(stages)-1], key) {
		c.repeat = true
	}
	for i, stage := range stages {
		look := c.repeat || c.denier() != nil
		if look {
			stage = slices.DeleteFunc(stage, func(cl *claim) bool { return cl.fresh })
		}
		take := counter.Take{Look: look, Slot: c.slot}
		if i == len(stages)-1 && !look {
			take.Key = key
		}
		switch {
		case len(stage) == 0:
		case stage[0].local:
			c.takeLocal(ctx, stage, take)
		default:
			c.takeFromRedis(ctx, stage, take)
		}
	}
	if c.repeat {
		c.asRepeat(ctx)
	}
}

// stages groups the undecided claims into takes.
func (c *call) stages() [][]*claim {
	// A keyed check's last take must be the last thing that can refuse it, since Redis remembers the
	// key if that take is allowed. So its gates, which the enforcer judges, go first.
	rank := func(cl *claim) int {
		switch {
		case cl.local:
			return 0
		case cl.gate && c.options.IdempotencyKey != "":
			return 1
		case cl.home != nil:
			return 4 // Last, so that what is refused here takes nothing there.
		case cl.Tenant == "":
			return 2
		}
		return 3
	}
	open := make([]*claim, 0, len(c.claims))
	for i := range c.claims {
		if c.claims[i].source == undecided {
			open = append(open, &c.claims[i])
		}
	}
	slices.SortStableFunc(open, func(a, b *claim) int { return rank(a) - rank(b) })
	var stages [][]*claim
	for len(open) > 0 {
		n := 1
		for n < len(open) && open[n].Tenant == open[0].Tenant && open[n].home == open[0].home && rank(open[n]) == rank(open[0]) {
			n++
		}
		stages, open = append(stages, open[:n:n]), open[n:]
	}
	return stages
}

func (c *call) takeLocal(ctx context.Context, stage []*claim, take counter.Take) {
	take.Claims = c.claimsOf(stage)
	outcome, err := c.enforcer.local.Take(ctx, take)
	if err != nil {
		for _, cl := range stage {
			cl.source, cl.over, cl.refusal = fromLocal, true, err.Error()
		}
		return
	}
	for i, cl := range stage {
		cl.accept(&outcome.Results[i], outcome.Now, 0, fromLocal, take.Look)
	}
	c.noteKey(&take, &outcome)
}

func (c *call) takeFromRedis(ctx context.Context, stage []*claim, take counter.Take) {
	if !take.Look {
		stage = c.follow(ctx, stage)
		take.Look = c.denier() != nil
	}
	for retried := false; ; retried = true {
		f := c.launch(ctx, stage, take)
		if f == nil {
			break
		}
		// Units that this enforcer holds unspent may be all that the take lacked.
		if !retried && !take.Look && !f.outcome.Allowed && c.surrender(ctx, f) {
			continue
		}
		for i, s := range f.stakes {
			if r := &f.outcome.Results[i]; !r.Unproven {
				s.claim.accept(r, f.outcome.Now, s.held, fromRedis, take.Look)
			}
		}
		c.noteKey(&take, &f.outcome)
		break
	}
	for _, cl := range stage {
		if cl.source == undecided && !take.Look && !c.repeat && c.denier() == nil {
			c.decideAlone(ctx, cl)
		}
	}
}

// follow waits for the takes that other checks have under way for the same accounts, and returns
// the claims that their leases did not cover.
func (c *call) follow(ctx context.Context, stage []*claim) []*claim {
	for follows := 0; ; follows++ {
		var ahead *flight
		now := c.enforcer.now()
		stage = slices.DeleteFunc(stage, func(cl *claim) bool {
			a := cl.account
			a.shard.mu.Lock()
			defer a.shard.mu.Unlock()
			a.draw(cl, now)
			if cl.source == undecided && cl.leasable && !a.scarce && a.flight != nil {
				ahead = a.flight
			}
			return cl.source != undecided
		})
		if ahead == nil || follows == maxFollows || c.away != nil || c.denier() != nil {
			return stage
		}
		left := c.enforcer.redis.left(ctx, &c.patience)
		timer := time.NewTimer(left)
		select {
		case <-ahead.landed:
			timer.Stop()
		case <-timer.C:
			c.away = errAway
			if c.patience.hurried {
				c.away = errLate
			}
		}
	}
}

// surrender gives back what the enforcer holds of the accounts that did not fit, and reports whether it held any.
func (c *call) surrender(ctx context.Context, f *flight) bool {
	var back returns
	for i, s := range f.stakes {
		if a := s.account; !f.outcome.Results[i].Fits {
			a.shard.mu.Lock()
			a.endLease()
			back.collect(a)
			a.shard.mu.Unlock()
		}
	}
	c.giveBack(ctx, back)
	return len(back.changes) > 0 && c.enforcer.redis.left(ctx, &c.patience) > 0
}

// claimsOf copies a stage's claims for a take. The enforcer itself judges those that need nothing, and
// Either claims unless the take has them all.
func (c *call) claimsOf(stage []*claim) []counter.Claim {
	spread := false
	for i := range c.claims {
		cl := &c.claims[i]
		spread = spread || cl.Mode == counter.Either && (cl.Need == 0 || !slices.Contains(stage, cl))
	}
	claims := make([]counter.Claim, len(stage))
	for i, cl := range stage {
		claims[i] = cl.Claim
		if cl.Need == 0 || spread && cl.Mode == counter.Either {
			claims[i].Mode = counter.Shadow
		}
	}
	return claims
}

// accept takes a counter's answer. held is what the enforcer has of the account unspent.
func (cl *claim) accept(r *counter.Result, now policy.Instant, held int64, source ledgerv1.CounterSource, look bool) {
	cl.cap, cl.reset, cl.fresh = r.Cap, r.Reset, true
	cl.remaining = max(0, min(r.Cap, r.Cap-r.Used+held))
	if look {
		return
	}
	cl.source = source
	cl.grant = grant{units: min(r.Taken, max(0, cl.Need)), epoch: r.Epoch, at: now, expires: r.Expires}
	switch {
	case cl.gate && cl.remaining == 0:
		cl.over, cl.retryAfter = true, max(0, r.Reset.Sub(now))
	case !r.Fits && cl.Need > 0:
		cl.over, cl.retryAfter = true, r.RetryAfter
	}
}
