package reconcile

import (
	"context"
	"errors"
	"slices"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
)

// restoreTries is how often a proof reads a counter again after another reconciler changed it.
const restoreTries = 4

// errOvertaken ends a proof's attempt: another reconciler has finished it, or Redis was lost again.
var errOvertaken = errors.New("the proof was overtaken")

// prove restores the buckets that are under proof, once the ledger holds everything that Redis
// granted before. Nothing is granted from them meanwhile, so the proof's start serves as their seal.
func (r *Reconciler) prove(ctx context.Context, p *pass) error {
	var ready counter.Markers
	var first counter.Marker
	for b, m := range p.markers {
		if m.Proven {
			continue
		}
		if r.proving == "" {
			r.proving = m.Token
			r.config.Log.Info("Redis is new, restarted, failed over or flushed; quota checks are degraded until it agrees with the ledger", "region", r.config.Region)
		}
		// The watermark may pass a stream that only the lost Redis knew of, and then its entries come late.
		r.routineAfter = max(r.routineAfter, p.now.Add(lateBy))
		// By then every old grant has expired, and the watermark knows of every stream again.
		if r.own[b] && p.proofMark > m.Started.Add(max(counter.GrantLife, r.config.RegisterWait)) {
			ready[b] = m
			if first.Token == "" || m.Started < first.Started {
				first = m
			}
		}
	}
	if p.markers.Proven() {
		r.proving = ""
	}
	if first.Token == "" {
		return nil
	}
	counters, err := r.restoreAll(ctx, p, &ready)
	if err == nil {
		err = r.positions.restore(ctx, p, &ready)
	}
	if errors.Is(err, errOvertaken) {
		return nil
	} else if err != nil {
		return err
	}
	if r.config.RestoreShares != nil {
		if err := r.config.RestoreShares(ctx); err != nil {
			return err
		}
	}
	buckets, err := r.config.Counters.FinishProof(ctx, &ready)
	if buckets > 0 {
		r.recordProof(p, first, buckets, counters)
	}
	return err
}

// restoreAll restores every open window of the ready buckets that the ledger or Redis knows of.
func (r *Reconciler) restoreAll(ctx context.Context, p *pass, ready *counter.Markers) (int, error) {
	accounts, err := r.config.Ledger.OpenWindows(ctx, p.now.Add(-counter.Linger))
	if err != nil {
		return 0, err
	}
	err = r.config.Counters.Scan(ctx, func(found []ledger.AccountWindow) error {
		accounts = append(accounts, found...)
		return nil
	})
	if err != nil {
		return 0, err
	}
	accounts = slices.DeleteFunc(accounts, func(a ledger.AccountWindow) bool { return ready[counter.BucketOf(a.Tenant)].Token == "" })
	accounts = distinct(accounts, func(a ledger.AccountWindow) ledger.AccountWindow { return a })
	for left := range slices.Chunk(accounts, batchSize) {
		r.stayLive(ctx, len(left))
		for try := 0; len(left) > 0; try++ {
			if try == restoreTries {
				return 0, errOvertaken
			}
			if left, err = r.readAndRepair(ctx, p, counter.Restore, left); err != nil {
				return 0, err
			}
		}
	}
	return len(accounts), nil
}
