package reconcile

import (
	"context"
	"slices"

	"quotaledger/internal/balances"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

const (
	// maxRounds and maxCycled bound the seals and true ups of one pass, so that a backlog of them does not delay raises.
	maxRounds = 32
	maxCycled = maxRounds * batchSize
	// A query for many accounts costs the ledger little more than one for a few. So after manyTrueUps or more, the next
	// ones gather for trueUpPause times as long as those took, and for half of Config.SealEvery at most.
	manyTrueUps = 64
	trueUpPause = 100
)

// due selects the own counters that have been active for long enough, and the sealed ones whose old epochs
// can gain no more entries: every grant made before the seal expired behind the watermark.
func (r *Reconciler) due(now, watermark policy.Instant) counter.Due {
	return counter.Due{
		ActiveBefore: now.Add(-r.config.SealEvery), SealedBefore: watermark.Add(-counter.GrantLife),
		Limit: batchSize, Except: counter.AllBuckets().Without(r.own),
	}
}

// cycle seals and trues up the counters that are due.
func (r *Reconciler) cycle(ctx context.Context, p *pass) error {
	due := r.due(p.now, p.watermark)
	if err := r.trueUpEarly(ctx, p, due.SealedBefore); err != nil {
		return err
	}
	if r.gathering.Start <= p.now && p.now < r.gathering.End {
		due.SealedBefore = 0
	}
	for round, cycled := 0, 0; round < maxRounds && cycled < maxCycled; round++ {
		before := cycled
		due.Sealed = new(int)
		states, err := r.readDue(ctx, due)
		if r.seals.Add(uint64(*due.Sealed)); err != nil { //nolint:gosec // It is a count.
			return err
		}
		steps, err := r.sealOrTrueUp(ctx, p, states)
		if cycled += *due.Sealed + steps; err != nil {
			return err
		}
		// True ups that wait for their credit stay due, and another round would find only those.
		if cycled == before {
			return r.gather(ctx, p)
		}
	}
	return nil
}

// gather puts the next true ups off, if the pass has made many and left none.
func (r *Reconciler) gather(ctx context.Context, p *pass) error {
	if p.trueUps < manyTrueUps {
		return nil
	}
	now, err := r.config.Counters.Time(ctx)
	if err == nil {
		r.gathering = policy.Window{Start: p.now, End: p.now.Add(min(trueUpPause*now.Sub(p.now), r.config.SealEvery/2))}
	}
	return err
}

// readDue returns due counters. If there are more than one script may return, it asks each bucket in turn.
// Then each batch reads one range of the ledger, and not all of it.
func (r *Reconciler) readDue(ctx context.Context, due counter.Due) ([]counter.State, error) {
	states, err := r.config.Counters.Due(ctx, due)
	if err == nil && len(states) > batchSize/2 {
		states, due.Limit = states[:0], min(batchSize, maxCycled/r.countOwn())
		for b := 0; b < counter.Buckets && err == nil; b++ {
			if due.Except = counter.AllBuckets(); r.own[b] {
				due.Except[b] = false
				var more []counter.State
				more, err = r.config.Counters.Due(ctx, due)
				states = append(states, more...)
			}
		}
	}
	return states, err
}

// sealOrTrueUp takes the next step of counters that are due for it, and returns how many it tried. Only a store that
// ignores Due.Sealed leaves it any seals.
func (r *Reconciler) sealOrTrueUp(ctx context.Context, p *pass, states []counter.State) (int, error) {
	var seals []counter.Repair
	var sealed []counter.State
	for _, s := range distinct(states, func(s counter.State) ledger.AccountWindow { return s.AccountWindow }) {
		if s.Pending() {
			sealed = append(sealed, s)
		} else {
			seals = append(seals, counter.Repair{Kind: counter.Seal, Read: s})
		}
	}
	if _, err := r.apply(ctx, p, seals); err != nil {
		return 0, err
	}
	trueUps, planErr := r.planTrueUps(ctx, p, sealed)
	p.trueUps += len(trueUps)
	for batch := range slices.Chunk(trueUps, batchSize) {
		r.stayLive(ctx, len(batch))
		if _, err := r.apply(ctx, p, batch); err != nil {
			return 0, err
		}
	}
	return len(seals) + len(trueUps), planErr
}

// planTrueUps reads the ledger in the order of its accounts. It returns the true ups in the order of the counters, since Redis
// looks for each from the head of its queue. After an error it returns those that it has planned.
func (r *Reconciler) planTrueUps(ctx context.Context, p *pass, sealed []counter.State) (trueUps []counter.Repair, err error) {
	places := make(map[ledger.AccountWindow]int, len(sealed))
	for i := range sealed {
		places[sealed[i].AccountWindow] = i
	}
	slices.SortFunc(sealed, func(a, b counter.State) int { return balances.Compare(a.Account, b.Account) })
	trueUps = make([]counter.Repair, len(sealed))
	for states := range slices.Chunk(sealed, batchSize) {
		r.stayLive(ctx, len(states))
		var planned []counter.Repair
		if planned, err = r.plan(ctx, p, counter.TrueUp, states); err == nil {
			planned, err = r.positions.rewrite(ctx, p, planned)
		}
		if err != nil {
			break
		}
		for _, trueUp := range planned {
			trueUps[places[trueUp.Read.AccountWindow]] = trueUp
		}
	}
	return slices.DeleteFunc(trueUps, func(repair counter.Repair) bool { return repair.Kind != counter.TrueUp }), err
}

// raise brings the usage and the writes that are new in the ledger to their counters, which also queues them for a true up.
func (r *Reconciler) raise(ctx context.Context, p *pass) error {
	if !slices.ContainsFunc(p.markers[:], func(m counter.Marker) bool { return m.Proven }) {
		return nil
	}
	if err := r.sealEarly(ctx, p); err != nil {
		return err
	}
	if err := r.findTouched(ctx, p); err != nil {
		return err
	}
	var ready, left []ledger.AccountWindow
	for _, a := range r.waiting {
		switch {
		case a.Window.End <= p.now:
		case p.markers[counter.BucketOf(a.Tenant)].Proven:
			ready = append(ready, a)
		default:
			left = append(left, a)
		}
	}
	for accounts := range slices.Chunk(ready, batchSize) {
		r.stayLive(ctx, len(accounts))
		missed, err := r.readAndRepair(ctx, p, counter.Raise, accounts)
		if err != nil {
			return err
		}
		left = append(left, missed...)
	}
	r.waiting = left
	return nil
}

func awaitsSeal(s counter.State) bool { return s.Stage == counter.Active || s.Stage == counter.Resumed }

func (r *Reconciler) readAndRepair(ctx context.Context, p *pass, kind counter.RepairKind, accounts []ledger.AccountWindow) ([]ledger.AccountWindow, error) {
	states, err := r.config.Counters.Read(ctx, accounts)
	if err != nil {
		return nil, err
	}
	return r.repair(ctx, p, kind, states)
}

// repair returns the accounts that must be tried again: someone else changed their counters in the
// meantime, or their credit cannot fall yet.
func (r *Reconciler) repair(ctx context.Context, p *pass, kind counter.RepairKind, states []counter.State) ([]ledger.AccountWindow, error) {
	repairs, err := r.plan(ctx, p, kind, states)
	if err != nil {
		return nil, err
	}
	waiting, err := r.positions.fallFirst(ctx, p, repairs)
	if err != nil {
		return nil, err
	}
	missed, err := r.apply(ctx, p, slices.DeleteFunc(repairs, changesNothing))
	return distinct(append(missed, waiting...), func(a ledger.AccountWindow) ledger.AccountWindow { return a }), err
}

// changesNothing reports a raise that would change no number of a counter that is going to be sealed anyway.
func changesNothing(r counter.Repair) bool {
	s := r.Read
	return r.Kind == counter.Raise && awaitsSeal(s) && r.Total <= s.Base && r.WrittenChange() == 0 && r.Granted == s.Granted && r.RepaidKnown == s.RepaidKnown
}

// plan reads the ledger for counters that have just been read. The order matters: a total that was
// read before its counter could be older than a repair that the counter's version already includes.
func (r *Reconciler) plan(ctx context.Context, p *pass, kind counter.RepairKind, states []counter.State) ([]counter.Repair, error) {
	if len(states) == 0 {
		return nil, nil
	}
	totals, err := r.totals(ctx, p, kind, states)
	if err != nil {
		return nil, err
	}
	repairs := make([]counter.Repair, len(states))
	for i, s := range states {
		repairs[i] = counter.Repair{
			Kind: kind, Read: s, Total: totals[i].Outside, Granted: totals[i].Granted, Repaid: s.Repaid, RepaidKnown: s.RepaidKnown,
			Written: totals[i].Written, WrittenKnown: true, Watermark: p.watermark, Token: p.markers[counter.BucketOf(s.Tenant)].Token,
		}
		s.Base += repairs[i].WrittenChange()
		if kind == counter.Raise && r.holdsBackMuch(&s, s.Base-totals[i].Outside, p.now) {
			r.early.ask(s.AccountWindow, p.now)
		}
		if t := totals[i]; t.UnconfirmedUntil != 0 {
			// They are not added, since the epoch may hold them; nor taken away, since the base may.
			repairs[i].Total = max(t.Outside, min(s.Base, t.Outside+t.Unconfirmed))
			repairs[i].WrittenKnown = !s.WrittenUnknown
			r.early.ask(s.AccountWindow, t.UnconfirmedUntil)
		}
	}
	return repairs, r.fillRepaid(ctx, p, repairs)
}

func (r *Reconciler) totals(ctx context.Context, p *pass, kind counter.RepairKind, states []counter.State) ([]clickhouse.Total, error) {
	wanted := make([]clickhouse.CounterEpoch, len(states))
	for i, s := range states {
		wanted[i].AccountWindow = s.AccountWindow
		if kind != counter.Restore {
			wanted[i].Epoch, wanted[i].Span = s.Epoch, p.epochSpan(s)
		}
	}
	return r.config.Homes.Totals(ctx, r.config.Ledger, r.config.Region, wanted, p.now)
}

// lacking returns the most that each counter may lack of the usage that the ledger has.
func (r *Reconciler) lacking(ctx context.Context, p *pass, accounts []ledger.AccountWindow) (map[ledger.AccountWindow]int64, error) {
	if len(accounts) == 0 {
		return nil, nil
	}
	states, err := r.config.Counters.Read(ctx, accounts)
	if err != nil {
		return nil, err
	}
	totals, err := r.totals(ctx, p, counter.Raise, states)
	lacks := map[ledger.AccountWindow]int64{}
	for i, t := range totals {
		raise := counter.Repair{Read: states[i], Written: t.Written, WrittenKnown: true}
		lacks[accounts[i]] = max(0, t.Outside+t.Unconfirmed-states[i].Base, raise.WrittenChange())
	}
	return lacks, err
}

// fillRepaid asks what each window repays. Raises are frequent and the answer rarely changes, so
// they ask only until it is known; every true up asks again.
func (r *Reconciler) fillRepaid(ctx context.Context, p *pass, repairs []counter.Repair) error {
	var asking []*counter.Repair
	for i := range repairs {
		if repair := &repairs[i]; repair.Kind != counter.Raise || !repair.RepaidKnown && repair.Read.Window.Start <= p.watermark {
			asking = append(asking, repair)
		}
	}
	if len(asking) == 0 {
		return nil
	}
	if repaying, known := r.repayingLimits(ctx); known {
		asking = slices.DeleteFunc(asking, func(repair *counter.Repair) bool {
			never := !repaying[repair.Read.Limit] && repair.Read.Window.Start <= p.watermark
			if never {
				repair.Repaid, repair.RepaidKnown = 0, true
			}
			return never
		})
	}
	accounts := make([]ledger.AccountWindow, len(asking))
	for i, repair := range asking {
		accounts[i] = repair.Read.AccountWindow
	}
	if len(accounts) == 0 {
		return nil
	}
	repayments, err := r.config.Ledger.Repaid(ctx, accounts)
	if err != nil {
		return err
	}
	for i, repayment := range repayments {
		if repayment.Known {
			asking[i].Repaid, asking[i].RepaidKnown = repayment.Units, true
		}
	}
	return nil
}

// apply makes the repairs, records those that changed a number, and returns the accounts of those
// that came too late.
func (r *Reconciler) apply(ctx context.Context, p *pass, repairs []counter.Repair) (missed []ledger.AccountWindow, err error) {
	if len(repairs) == 0 {
		return nil, nil
	}
	done, err := r.config.Counters.Repair(ctx, repairs)
	for i, d := range done {
		switch repair := &repairs[i]; {
		case !d.Applied:
			missed = append(missed, repair.Read.AccountWindow)
		case repair.Kind == counter.Seal:
			r.seals.Add(1)
		case d.UsedBefore != d.After.Used():
			r.recordRepair(p, repair, &d)
		}
	}
	return missed, err
}

// distinct keeps the first item of each account window, in place.
func distinct[T any](items []T, of func(T) ledger.AccountWindow) []T {
	seen := make(map[ledger.AccountWindow]bool, len(items))
	return slices.DeleteFunc(items, func(item T) bool {
		a := of(item)
		repeated := seen[a]
		seen[a] = true
		return repeated
	})
}
