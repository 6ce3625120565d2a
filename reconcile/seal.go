package reconcile

import (
	"context"
	"slices"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// maxEarlySeals bounds the counters that wait for an early seal. Any others wait for their usual one.
const maxEarlySeals = 1 << 18

// earlySeals lists the counters that are wrong, or may be, until they have been sealed and trued up:
// those with unconfirmed units, and those to which an enforcer still adds what it admitted without Redis.
type earlySeals struct {
	// after holds the instant that each counter's seal must not come before.
	after map[ledger.AccountWindow]policy.Instant
	order []ledger.AccountWindow
	// sealed holds those that have had their seal and may lack their true up. It stays empty until true ups have gathered.
	sealed []ledger.AccountWindow
}

// ask keeps an earlier request for the same counter, so that a stream of them cannot put the seal off for ever.
func (e *earlySeals) ask(a ledger.AccountWindow, after policy.Instant) {
	if _, asked := e.after[a]; asked || len(e.order) >= maxEarlySeals {
		return
	}
	if e.after == nil {
		e.after = map[ledger.AccountWindow]policy.Instant{}
	}
	e.after[a], e.order = after, append(e.order, a)
}

// sealEarly makes the early seals whose time has come, and has the counters raised.
func (r *Reconciler) sealEarly(ctx context.Context, p *pass) error {
	e := &r.early
	defer func() {
		e.order = slices.DeleteFunc(e.order, func(a ledger.AccountWindow) bool { _, asked := e.after[a]; return !asked })
	}()
	due := slices.DeleteFunc(slices.Clone(e.order), func(a ledger.AccountWindow) bool { return e.after[a] > p.now })
	for accounts := range slices.Chunk(due, batchSize) {
		states, err := r.config.Counters.Read(ctx, accounts)
		if err != nil {
			return err
		}
		var seals []counter.Repair
		var done []ledger.AccountWindow
		for _, s := range states {
			if r.gathering.End != 0 && len(e.sealed) < maxEarlySeals {
				e.sealed = append(e.sealed, s.AccountWindow)
			}
			if s.Stage == counter.Active {
				seals = append(seals, counter.Repair{Kind: counter.Seal, Read: s})
			}
			// One that was sealed too soon must be trued up before it can be sealed again.
			if !s.Pending() || s.Since >= e.after[s.AccountWindow] {
				done = append(done, s.AccountWindow)
			}
		}
		if _, err := r.apply(ctx, p, seals); err != nil {
			return err
		}
		for _, a := range done {
			delete(e.after, a)
		}
		r.waiting = append(r.waiting, done...)
	}
	return nil
}

// trueUpEarly spares the counters that were sealed early the wait for other true ups to gather.
func (r *Reconciler) trueUpEarly(ctx context.Context, p *pass, sealedBefore policy.Instant) error {
	var left []ledger.AccountWindow
	r.early.sealed = distinct(r.early.sealed, func(a ledger.AccountWindow) ledger.AccountWindow { return a })
	for accounts := range slices.Chunk(r.early.sealed, batchSize) {
		states, err := r.config.Counters.Read(ctx, accounts)
		if err != nil {
			return err
		}
		states = slices.DeleteFunc(states, func(s counter.State) bool { return !s.Pending() })
		for _, s := range states {
			left = append(left, s.AccountWindow)
		}
		if _, err := r.sealOrTrueUp(ctx, p, slices.DeleteFunc(states, func(s counter.State) bool { return s.Since >= sealedBefore })); err != nil {
			return err
		}
	}
	r.early.sealed, p.trueUps = left, 0
	return nil
}

// holdsBackMuch reports whether a counter's surplus is more than an eighth of what it has left. A refund of a
// reservation from before a seal reaches the counter only with a true up, and near the cap that should not wait.
func (r *Reconciler) holdsBackMuch(s *counter.State, surplus int64, now policy.Instant) bool {
	if surplus <= 0 || s.Pending() || r.config.History == nil {
		return false
	}
	quota, found := r.config.History.Account(s.Tenant, s.Limit, s.Subject, now)
	return found && surplus > (quota.Ceiling.Over(quota.Terms.Cap(s.Granted, s.Repaid)+s.Credit.Units)-s.Used())/8
}

// epochSpan is when a counter's present epoch may have run takes. Units that are unconfirmed until an
// instant within it may be among the counter's live ones. An instant past its end is a wrong clock's.
func (p *pass) epochSpan(s counter.State) policy.Window {
	span := policy.Window{Start: s.Since, End: p.now.Add(longestPass)}
	if !s.Exists || s.Stage == counter.Idle {
		span.Start = p.now // It has run none yet.
	}
	return span
}
