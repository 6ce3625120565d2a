package inforce

import (
	"context"
	"time"

	"quotaledger/internal/tables"
	"quotaledger/reconcile"
)

// roundOverlap is how far a round looks back before the first write that it is for.
const roundOverlap = 2 * time.Second

// Soon repairs after writes that cannot wait for it, such as events. One round covers all the writes that came before it.
type Soon struct {
	repairer *Repairer
	// first holds the time of the earliest write that no round has begun for.
	first chan time.Time
}

// NewSoon returns a Soon that does nothing until it is Run.
func NewSoon(r *Repairer) *Soon { return &Soon{repairer: r, first: make(chan time.Time, 1)} }

// Written says that the log has taken a write. It never waits.
func (s *Soon) Written() {
	select {
	case s.first <- time.Now():
	default:
	}
}

// Run makes rounds until ctx ends. What a round fails to do is left to the reconciler, which also reports a store that is away.
func (s *Soon) Run(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case first := <-s.first:
			next := time.After(stepEvery)
			if err := s.round(ctx, first); err != nil {
				s.repairer.Reconcile.Log.Debug("events are left for the reconciler to count", "cause", err)
			}
			<-next
		}
	}
}

func (s *Soon) round(ctx context.Context, first time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	r := s.repairer
	if err := r.awaitRecorder(ctx); err != nil {
		return err
	}
	accounts, err := tables.Of(r.Store).Written(ctx, time.Since(first)+roundOverlap, nil)
	if err != nil {
		return err
	}
	repair := reconcile.NewWriteRepair(r.Reconcile, accounts, false)
	done, err := repair.Step(ctx)
	if err == nil && !done {
		_, err = repair.Step(ctx) // Another repair may have come between.
	}
	return err
}
