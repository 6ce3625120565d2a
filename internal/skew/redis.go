package skew

import (
	"context"

	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// Store is the part of a region's counters that the keeper and the reconciler get the time from.
type Store interface {
	Renewer
	Registry(context.Context) (counter.Registry, error)
}

// Redis gives the keeper and the reconciler only times that a Guard believes. Otherwise it fails, as a
// Redis that is away does, and they wait.
type Redis struct {
	Store Store
	Guard *Guard
}

// Time reads Redis's clock.
func (r Redis) Time(ctx context.Context) (policy.Instant, error) {
	pulse, err := r.Guard.Renew(ctx, r.Store, counter.Renewal{ClockOnly: true})
	return pulse.Now, err
}

// Registry returns the streams that enforcers have renewed. Its time becomes the watermark, so it is
// the earlier of Redis's and this machine's, if the two agree.
func (r Redis) Registry(ctx context.Context) (counter.Registry, error) {
	pulse, err := r.Guard.Renew(ctx, r.Store, counter.Renewal{ClockOnly: true})
	if err != nil {
		return counter.Registry{}, err
	}
	sent := r.Guard.local()
	registry, err := r.Store.Registry(ctx)
	if err == nil {
		err = r.Guard.judge(sent, registry.Now, pulse.Agreed)
	}
	if own := policy.InstantOf(r.Guard.local()); !Apart(registry.Now, own) {
		registry.Now = min(registry.Now, own)
	}
	return registry, err
}
