package reconcile

import (
	"context"
	"slices"
	"time"

	"quotaledger/internal/skew"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
)

// lateBy is how far behind the watermark an entry must be to count as late, whatever its stream. It is more than
// the seconds for which the ledger lists a tally as new.
const lateBy = 10 * time.Second

// filteringLedger is a Ledger that can leave out the tallies which need no look at Redis.
type filteringLedger interface {
	Touches(ctx context.Context, since clickhouse.Cursor, filter clickhouse.TouchFilter) ([]clickhouse.Touch, clickhouse.Cursor, error)
	NothingNew(ctx context.Context, since clickhouse.Cursor) (bool, error)
}

var _ filteringLedger = (*clickhouse.Store)(nil)

// findTouched adds to r.waiting the accounts whose new tallies their counters may lack.
func (r *Reconciler) findTouched(ctx context.Context, p *pass) error {
	defer func() {
		r.waiting = distinct(r.waiting, func(a ledger.AccountWindow) ledger.AccountWindow { return a })
	}()
	if r.cursor != 0 {
		if err := r.follow(ctx, p); err != nil {
			return err
		}
	}
	return r.takeOver(ctx, p)
}

// follow reads the tallies after the cursor. It passes over the routine ones: Redis granted them, which made their
// counters active, and each true up that follows waits for the watermark to pass them. That leaves the entries
// that come behind the watermark: those of an abandoned stream, and those from before a proof.
// No tally of a home quota is passed over, since only the home's Redis granted it, and any region may become the home.
func (r *Reconciler) follow(ctx context.Context, p *pass) (err error) {
	homes := r.config.Homes.inUse(p.now)
	filter := clickhouse.TouchFilter{EndsAfter: p.now, RoutineAfter: r.routineAfter, WithRoutine: homes}
	if r.positions.inUse() {
		filter.EndsAfter, filter.WithRoutine = 0, true // Usage of any kind, in any window, may have drawn on credit.
	}
	var touches []clickhouse.Touch
	var cursor clickhouse.Cursor
	if source, filters := r.config.Ledger.(filteringLedger); filters {
		touches, cursor, err = source.Touches(ctx, r.cursor, filter)
	} else {
		touches, cursor, err = r.config.Ledger.Touched(ctx, r.cursor, filter.EndsAfter)
	}
	if err != nil {
		return err
	}
	err = r.raiseIfWorthIt(ctx, p, slices.DeleteFunc(touches, func(t clickhouse.Touch) bool {
		return !r.own.Has(t.Tenant) || t.Routine && !r.positions.has(t.Account, p.now) && (!homes || !r.config.Homes.isHomeScoped(t.AccountWindow, p.now))
	}))
	if err != nil {
		return err
	}
	if skew.Ahead(r.routineAfter, p.now) { // Every clock has gone back.
		r.routineAfter = p.now.Add(lateBy)
	}
	r.cursor, r.routineAfter = cursor, max(r.routineAfter, p.watermark.Add(-lateBy))
	return nil
}

// takeOver has every open window of the buckets that are new to this reconciler raised, since it is not known how far
// the previous one got. The tallies that it missed may have been folded, and so no longer show as new.
func (r *Reconciler) takeOver(ctx context.Context, p *pass) error {
	gained := r.own.Without(r.followed)
	if gained == (counter.BucketSet{}) {
		return nil
	}
	touches, cursor, err := r.config.Ledger.Touched(ctx, 0, p.now)
	if err != nil {
		return err
	}
	if err := r.raiseIfWorthIt(ctx, p, slices.DeleteFunc(touches, func(t clickhouse.Touch) bool { return !gained.Has(t.Tenant) })); err != nil {
		return err
	}
	open, err := r.config.Ledger.OpenWindows(ctx, p.now)
	if err != nil {
		return err
	}
	r.waiting = append(r.waiting, slices.DeleteFunc(open, func(a ledger.AccountWindow) bool { return !gained.Has(a.Tenant) })...)
	if r.cursor == 0 {
		r.cursor = cursor
	}
	// Nor is it known whether a proof has just ended.
	r.followed, r.routineAfter = r.own, max(r.routineAfter, p.now.Add(lateBy))
	return nil
}

// raiseIfWorthIt leaves out the counters that have granted all of their new usage themselves and will be sealed anyway.
func (r *Reconciler) raiseIfWorthIt(ctx context.Context, p *pass, touches []clickhouse.Touch) error {
	for touches := range slices.Chunk(touches, batchSize) {
		r.stayLive(ctx, len(touches))
		accounts := make([]ledger.AccountWindow, len(touches))
		for i, t := range touches {
			accounts[i] = t.AccountWindow
		}
		states, err := r.config.Counters.Read(ctx, accounts)
		if err != nil {
			return err
		}
		for i, t := range touches {
			if r.positions.note(p, &t, &states[i].Credit); t.Window.End <= p.now {
				continue
			}
			if t.Degraded {
				r.early.ask(t.AccountWindow, p.now.Add(counter.GrantLife))
			}
			if s := states[i]; t.Unseen || t.Repays && !s.RepaidKnown || !awaitsSeal(s) || !p.markers[counter.BucketOf(t.Tenant)].Proven {
				r.waiting = append(r.waiting, t.AccountWindow)
			}
		}
	}
	return nil
}

// stillIdle reports that a pass would find nothing to do. It costs the ledger one small query, and a second one
// from the start of each minute until the watermark has passed it.
func (r *Reconciler) stillIdle(ctx context.Context) (bool, error) {
	source, filters := r.config.Ledger.(filteringLedger)
	if !filters || !r.resting {
		return false, nil
	}
	markers, err := r.config.Counters.BeginProof(ctx, r.config.NewToken())
	if err != nil || !markers.Proven() {
		return false, err
	}
	now, err := r.config.Counters.Time(ctx)
	if err != nil {
		return false, err
	}
	if minuteOf(now) != r.debtsThrough {
		if watermark, err := r.config.Ledger.Watermark(ctx, r.config.Region); err != nil || minuteOf(watermark) != r.debtsThrough {
			return false, err
		}
	}
	if nothing, err := source.NothingNew(ctx, r.cursor); err != nil || !nothing {
		return false, err
	}
	if err := r.divide(ctx, now); err != nil || r.own != r.followed {
		return false, err
	}
	// The watermark is behind now, so this finds every counter that it has made due.
	states, err := r.config.Counters.Due(ctx, r.due(now, now))
	return len(states) == 0, err
}
