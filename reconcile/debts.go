package reconcile

import (
	"context"
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// debtCounters is Counters that keep debts. With any others, a window learns what it repays from its first repair.
type debtCounters interface {
	DebtsThrough(ctx context.Context) (policy.Instant, error)
	PutDebts(ctx context.Context, after, through policy.Instant, debts []ledger.Debt) (policy.Instant, error)
}

// debtLedger is a Ledger that lists debts.
type debtLedger interface {
	Debts(ctx context.Context, after, through policy.Instant) ([]ledger.Debt, bool, error)
}

var (
	_ debtCounters = (*counter.Redis)(nil)
	_ debtLedger   = (*clickhouse.Store)(nil)
)

// putDebts tells Redis what each window that has begun repays, so that the window has its whole cap at
// its first take. Redis keeps how far that has got, so one that has lost its memory is told everything again.
func (r *Reconciler) putDebts(ctx context.Context, p *pass) error {
	counters, keeps := r.config.Counters.(debtCounters)
	source, lists := r.config.Ledger.(debtLedger)
	if !keeps || !lists {
		return nil
	}
	through := minuteOf(min(p.watermark, p.now))
	after, err := counters.DebtsThrough(ctx)
	if r.debtsThrough = after; err != nil || after >= through {
		return err
	}
	var debts []ledger.Debt
	if limits, known := r.repayingLimits(ctx); !known || len(limits) > 0 {
		var complete bool
		if debts, complete, err = source.Debts(ctx, max(after, through.Add(-counter.DebtLife)), through); err != nil || !complete {
			return err
		}
	}
	r.debtsThrough, err = counters.PutDebts(ctx, after, through, debts)
	return err
}

// minuteOf returns the latest instant, up to the given one, at which a window can begin.
func minuteOf(i policy.Instant) policy.Instant {
	return policy.InstantOf(i.Time().Truncate(time.Minute))
}

// catchUpWait keeps a Kafka outage from holding up a repair that can ask the ledger in the history's place.
const catchUpWait = 250 * time.Millisecond

// repayingLimits returns the names of the limits that have repaid what they lend, in any release so far. The
// ledger need not be asked what any other limit's windows repay.
func (r *Reconciler) repayingLimits(ctx context.Context) (names map[string]bool, known bool) {
	history := r.config.History
	if history == nil || r.config.CatchUp == nil {
		return nil, false
	}
	ctx, cancel := context.WithTimeout(ctx, catchUpWait)
	defer cancel()
	if r.config.CatchUp(ctx) != nil || history.Latest() == nil {
		return nil, false
	}
	names = map[string]bool{}
	for version := range history.Latest().Version {
		release := history.Release(version + 1)
		if release == nil {
			return nil, false
		}
		for _, l := range release.Policy.AllLimits() {
			if l.Repay {
				names[l.Name] = true
			}
		}
	}
	return names, true
}
