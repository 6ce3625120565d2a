package sim

import (
	"context"
	"slices"

	"quotaledger/enforcer"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	charged = "Usage that has happened is charged"

	reportInBoth = "interleaving: a counter is raised while it holds a report that was recorded without Redis"
)

// requestKey is the key under which a check's context holds its request.
type requestKey struct{}

// sentTake is the latest take that was sent for a report.
type sentTake struct {
	at policy.Instant
	// redisLife is that of the Redis that it ran on. An older copy may have the same epoch, and lack the take.
	redisLife int
	// epochs holds the epoch in which it charged each account.
	epochs map[ledger.AccountWindow]ledger.Epoch
}

// noteTake returns nil unless the take is a report's.
func (w *world) noteTake(ctx context.Context) *sentTake {
	r, _ := ctx.Value(requestKey{}).(*request)
	if r == nil || !r.happened {
		return nil
	}
	r.take = &sentTake{at: w.now, redisLife: w.redisLife, epochs: map[ledger.AccountWindow]ledger.Epoch{}}
	return r.take
}

// risk multiplies the chance that the take meets a fault. Reports are few, so theirs is higher.
func (t *sentTake) risk() float64 {
	if t == nil {
		return 1
	}
	return 10
}

// ran leaves out a take that ran more than a grant's life after it was sent. That is a leak like any other.
func (t *sentTake) ran(now policy.Instant, c *counter.Claim, r *counter.Result) {
	if t != nil && r.Taken > 0 && now.Sub(t.at) < counter.GrantLife {
		t.epochs[c.AccountWindow] = r.Epoch
	}
}

// answered forgets the take. If the report is recorded without its units, the enforcer has them as a lease, or gives them back.
func (t *sentTake) answered() {
	if t != nil {
		clear(t.epochs)
	}
}

// checkReport demands that a report is refused by nothing but a journal that takes no entry.
func (w *world) checkReport(p *process, answer *enforcer.Answer) {
	if !answer.Allowed && answer.ID.Seq != 0 {
		w.fail(charged, "%s refuses a report as %q", p.name, answer.Reason)
	}
}

// checkCountedOnce demands that no repair adds a report to a counter whose live units hold it. The base
// may rise by what was written, or to the sum of everything else that was charged in another epoch or in none, and no further.
func (w *world) checkCountedOnce(r *counter.Repair, done *counter.Repaired) {
	if !done.Applied || r.Kind != counter.Raise && r.Kind != counter.TrueUp {
		return
	}
	a, epoch := w.model.account(r.Read.AccountWindow), done.After.Epoch
	var others, held int64
	// These are the names that the epoch took, and those that are among the others already.
	taken, summed := map[string]bool{}, map[string]bool{}
	for _, u := range a.uses {
		var charge *ledgerv1.Charge // An import's entry has none here.
		if i := slices.IndexFunc(u.entry.GetCharges(), func(c *ledgerv1.Charge) bool { return c.GetLimit() == a.Limit }); i >= 0 {
			charge = u.entry.GetCharges()[i]
		}
		switch {
		case u.units <= 0 || u.stream != nil && u.entry.GetSeq() > u.stream.highest:
		case ledger.Epoch(charge.GetEpoch()) == epoch:
			taken[u.name] = true
		case u.name != "" && (summed[u.name] || taken[u.name] && u.entry.GetDecision().GetRepeat()):
		case charge.GetApproximate() && u.take != nil && u.take.redisLife == w.redisLife && u.take.epochs[a.AccountWindow] == epoch:
			held += u.units
		default:
			others, summed[u.name] = others+u.units, true
		}
	}
	if held == 0 {
		return
	}
	w.reached(reportInBoth)
	if done.After.Base > max(r.Read.Base+max(0, r.WrittenChange()), others) {
		w.fail(countedOnce, "%s holds %d reported units in its epoch, and a repair takes its base from %d to %d, when all else is %d",
			a, held, r.Read.Base, done.After.Base, others)
	}
}
