package reconcile

import (
	"context"

	"quotaledger/ledger/counter"
)

// leads reports whether this reconciler is to make the next pass. One whose passes fail stops
// claiming the job, so that another takes it over, and keeps trying meanwhile.
func (r *Reconciler) leads(ctx context.Context) bool {
	if r.config.Lead == nil || r.config.Join != nil || r.failing {
		return true
	}
	leads, err := r.config.Lead(ctx, job, r.name, r.life())
	return leads || err != nil
}

// standBy is the pass of a reconciler that does not lead. It keeps Stats current and publishes what
// is left over. It resets the cursor, which will be stale by the time that this one leads.
func (r *Reconciler) standBy(ctx context.Context) error {
	r.cursor = 0
	r.keep(counter.BucketSet{})
	markers, err := r.config.Counters.BeginProof(ctx, r.config.NewToken())
	if err != nil {
		return err
	}
	r.proven.Store(markers.Proven())
	return r.publish(ctx)
}
