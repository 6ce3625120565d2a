package sim

import (
	"context"
	"slices"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// redisLink is one process's connection to the Memory that currently stands for Redis.
type redisLink struct {
	*world
	process *process
}

func (l redisLink) Take(ctx context.Context, take counter.Take) (counter.Outcome, error) {
	take.Claims = slices.Clone(take.Claims)
	sent, call := l.now, l.noteTake(ctx)
	o, err := reach(l.world, l.process, redis, call.risk(), func() (counter.Outcome, error) {
		o, err := l.redis.Take(ctx, take)
		for i, r := range o.Results {
			if c := &take.Claims[i]; c.Kind == counter.Quota && !r.Unproven {
				l.noteTaken(l.process, c, &r)
			}
			if c := &take.Claims[i]; c.Kind == counter.Quota && !r.Unproven && !l.redisClock.unrepaired {
				l.checkGrant(l.process, c, &r)
				l.checkInherited(c, &r)
				call.ran(l.now, c, &r)
				if r.Taken > 0 && r.TruedUp > sent.Add(timeout) {
					l.reached(lateTake)
				}
			}
		}
		return o, err
	})
	if err == nil {
		call.answered()
	}
	for i, r := range o.Results {
		if c := &take.Claims[i]; c.Kind == counter.Quota && r.Taken > 0 && l.now > r.Expires && l.counter(c.AccountWindow).TruedUp > r.Expires {
			l.reached(pausedAcrossSeal)
		}
	}
	return o, err
}

func (l redisLink) GiveBack(ctx context.Context, returns []counter.Change) error {
	returns = slices.Clone(returns)
	_, err := reach(l.world, l.process, redis, 2, func() (bool, error) {
		err := l.redis.GiveBack(ctx, returns)
		l.checkChanged(returns)
		return true, err
	})
	return err
}

func (l redisLink) Settle(ctx context.Context, s counter.Settlement) (bool, error) {
	s.Changes = slices.Clone(s.Changes)
	return reach(l.world, l.process, redis, 2, func() (bool, error) {
		first, err := l.redis.Settle(ctx, s)
		l.checkChanged(s.Changes)
		if first {
			l.noteSettled(s.Changes)
		}
		return first, err
	})
}

func (l redisLink) checkChanged(changes []counter.Change) {
	for i := range changes {
		if c := &changes[i].Claim; c.Kind == counter.Quota {
			l.checkCounter(c.AccountWindow)
		}
	}
}

func (l redisLink) Renew(ctx context.Context, renewal counter.Renewal) (counter.Pulse, error) {
	return reach(l.world, l.process, redis, 0.5, func() (counter.Pulse, error) {
		// A Redis whose clock is wrong counts as away.
		if !l.process.dead && l.process.enforcer != nil && l.redisClock.offset == 0 {
			l.process.enforcer.folder.renew(l.now)
		}
		defer l.afterRenewal()
		return l.renewAs(ctx, l.process, renewal)
	})
}

func (l redisLink) Registry(ctx context.Context) (counter.Registry, error) {
	return reach(l.world, l.process, redis, 0.5, func() (counter.Registry, error) { return l.redis.Registry(ctx) })
}

func (l redisLink) Time(ctx context.Context) (policy.Instant, error) {
	return reach(l.world, l.process, redis, 0.2, func() (policy.Instant, error) { return l.redis.Time(ctx) })
}

func (l redisLink) BeginProof(ctx context.Context, token string) (*counter.Markers, error) {
	return reach(l.world, l.process, redis, 0.2, func() (*counter.Markers, error) { return l.redis.BeginProof(ctx, token) })
}

func (l redisLink) FinishProof(ctx context.Context, begun *counter.Markers) (int, error) {
	return reach(l.world, l.process, redis, 30, func() (int, error) {
		was, _ := l.redis.Proven(ctx)
		buckets, err := l.redis.FinishProof(ctx, begun)
		if buckets > 0 {
			l.log("%s proves Redis", l.process.name)
			l.reached("proofs")
		} else if !was {
			l.reached(flushedDuringProof)
		}
		for _, a := range l.model.order {
			l.checkCounter(a.AccountWindow)
		}
		return buckets, err
	})
}

func (l redisLink) Read(ctx context.Context, accounts []ledger.AccountWindow) ([]counter.State, error) {
	accounts = slices.Clone(accounts)
	return reach(l.world, l.process, redis, 1, func() ([]counter.State, error) { return l.redis.Read(ctx, accounts) })
}

func (l redisLink) Scan(ctx context.Context, visit func([]ledger.AccountWindow) error) error {
	accounts, err := reach(l.world, l.process, redis, 5, func() (all []ledger.AccountWindow, err error) {
		err = l.redis.Scan(ctx, func(found []ledger.AccountWindow) error { all = append(all, found...); return nil })
		return all, err
	})
	if err != nil {
		return err
	}
	return visit(accounts)
}

func (l redisLink) Due(ctx context.Context, due counter.Due) ([]counter.State, error) {
	return reach(l.world, l.process, redis, 0.5, func() ([]counter.State, error) { return l.redis.Due(ctx, due) })
}

func (l redisLink) Repair(ctx context.Context, repairs []counter.Repair) ([]counter.Repaired, error) {
	repairs, readAt := slices.Clone(repairs), l.model.totalsRead[l.process]
	return reach(l.world, l.process, redis, 5, func() ([]counter.Repaired, error) {
		done, err := l.redis.Repair(ctx, repairs)
		for i := range done {
			l.checkRepair(l.process, &repairs[i], &done[i], readAt)
			l.checkCountedOnce(&repairs[i], &done[i])
		}
		return done, err
	})
}

// counter reads a counter directly, with no delay or fault.
func (w *world) counter(a ledger.AccountWindow) counter.State {
	states, _ := w.redis.Read(context.Background(), []ledger.AccountWindow{a}) // A Memory always answers.
	return states[0]
}

func (w *world) proven() bool {
	proven, _ := w.redis.Proven(context.Background())
	return proven && !w.redisClock.unrepaired
}
