package reconcile

import (
	"context"
	"slices"

	"quotaledger/internal/balances"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// WriteRepair brings one write to its counters without waiting for a reconciler's pass. It makes a reconciler's
// own repairs, so it may run beside any number of those, and may be given up at any point.
type WriteRepair struct {
	r *Reconciler
	// behind holds the accounts that may still lack the write.
	behind    []ledger.AccountWindow
	backdated bool
	// began is Redis's time at the first step. A true up behind a later watermark has the write.
	began policy.Instant
}

// NewWriteRepair takes the accounts of a write that the ledger already has. Of an account whose window is over, or
// left out, only the credit is repaired. backdated says that the write may have changed what earlier usage drew.
func NewWriteRepair(config Config, accounts []ledger.AccountWindow, backdated bool) *WriteRepair {
	accounts = distinct(slices.Clone(accounts), func(a ledger.AccountWindow) ledger.AccountWindow { return a })
	return &WriteRepair{r: New(config), behind: accounts, backdated: backdated}
}

// Step repairs what it can, and reports whether Redis now has all of the write. It never waits. One step is enough,
// unless another repair came between, Redis is under proof, or an account needs the watermark: its credit has a
// boundary that the watermark has yet to pass, or the first release made its counter's last repair.
func (w *WriteRepair) Step(ctx context.Context) (done bool, err error) {
	var p pass
	if err := w.r.begin(ctx, &p); err != nil {
		return false, err
	}
	if w.began == 0 {
		w.began = p.now
	}
	var behind []ledger.AccountWindow
	for accounts := range slices.Chunk(w.behind, batchSize) {
		left, err := w.repair(ctx, &p, accounts)
		if err != nil {
			return false, err
		}
		behind = append(behind, left...)
	}
	w.behind = distinct(behind, func(a ledger.AccountWindow) ledger.AccountWindow { return a })
	if err := w.r.sealEarly(ctx, &p); err != nil {
		return false, err
	}
	if err := w.r.publish(ctx); err != nil {
		w.r.config.Log.Warn("a repair was made, and is missing from the view `repairs`", "error", err)
	}
	return len(w.behind) == 0, nil
}

func (w *WriteRepair) repair(ctx context.Context, p *pass, accounts []ledger.AccountWindow) (behind []ledger.AccountWindow, err error) {
	var proven, open []ledger.AccountWindow
	for _, a := range accounts {
		switch {
		case a.Window.End <= p.now && !w.r.positions.has(a.Account, p.now):
		case !p.markers[counter.BucketOf(a.Tenant)].Proven:
			behind = append(behind, a)
		case a.Window.End > p.now:
			proven, open = append(proven, a), append(open, a)
		default:
			proven = append(proven, a)
		}
	}
	states, err := w.r.config.Counters.Read(ctx, open)
	if err != nil {
		return nil, err
	}
	missed, err := w.r.repair(ctx, p, counter.Raise, states)
	if err != nil {
		return nil, err
	}
	inexact, err := w.trueUpUnknown(ctx, p, states)
	if err != nil {
		return nil, err
	}
	estimated, err := w.writePositions(ctx, p, proven)
	return slices.Concat(behind, missed, inexact, estimated), err
}

// trueUpUnknown returns the counters that did not know which writes they held, and takes each a step toward the
// true up that alone makes it exact.
func (w *WriteRepair) trueUpUnknown(ctx context.Context, p *pass, raised []counter.State) (inexact []ledger.AccountWindow, err error) {
	for _, s := range raised {
		if s.WrittenUnknown && s.TruedUp <= w.began {
			inexact = append(inexact, s.AccountWindow)
		}
	}
	if len(inexact) == 0 {
		return nil, nil
	}
	states, err := w.r.config.Counters.Read(ctx, inexact)
	if err != nil {
		return nil, err
	}
	due := slices.DeleteFunc(states, func(s counter.State) bool { return s.Pending() && s.Since >= p.watermark.Add(-counter.GrantLife) })
	_, err = w.r.sealOrTrueUp(ctx, p, due)
	return inexact, err
}

// writePositions returns the accounts whose credit is still an enforcer's estimate, if the write may have changed that.
func (w *WriteRepair) writePositions(ctx context.Context, p *pass, windows []ledger.AccountWindow) ([]ledger.AccountWindow, error) {
	c := w.r.positions
	if !c.inUse() {
		return nil, nil
	}
	accounts := make([]ledger.Account, len(windows))
	for i := range windows {
		accounts[i] = windows[i].Account
	}
	if !w.backdated {
		slices.SortFunc(accounts, balances.Compare)
		_, err := c.write(ctx, p, slices.Compact(accounts), counter.Raise)
		return nil, err
	}
	left, err := c.overwrite(ctx, p, accounts)
	return slices.DeleteFunc(windows, func(a ledger.AccountWindow) bool {
		_, waits := slices.BinarySearchFunc(left, a.Account, balances.Compare)
		return !waits
	}), err
}
