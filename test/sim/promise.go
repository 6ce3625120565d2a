package sim

import (
	"fmt"
	"slices"

	"quotaledger/enforcer"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	recorded    = "Recorded"
	countedOnce = "Counted once"
	neverOver   = "Never over while healthy"
	bounded     = "Bounded when not"
	heals       = "Heals"
	knows       = "Knows what it knows"
	atOnce      = "A change holds at once"
)

// checkAnswer demands that an answer agrees with its entry. An answer may lack one only if the journal
// was refusing entries.
func (w *world) checkAnswer(p *process, trace string, answer *enforcer.Answer) {
	if answer.ID.Seq == 0 {
		if answer.Allowed || answer.Reason != enforcer.ReasonUnavailable {
			w.fail(recorded, "%s answers %q with no entry", p.name, answer.Reason)
		}
		return
	}
	d := w.streamNamed(answer.ID.Stream).entries[answer.ID.Seq-1].GetDecision()
	if d.GetTraceId() != trace || d.GetAllowed() != answer.Allowed || d.GetDegraded() != answer.Degraded {
		w.fail(recorded, "%s answers %+v, but its entry says %v", p.name, answer, d)
	}
}

func (w *world) checkAdmitted(u *use) {
	a := u.account
	w.exemptIfPassed(u)
	if w.scenario.prepaid != nil && a.Limit == "tokens" {
		w.checkCredit(a.Tenant)
	} else if u.units > 0 && a.admitted > a.cap() {
		w.fail(neverOver, "%s has admitted %d, and its cap is at most %d", a, a.admitted, a.cap())
	}
	if u.units > 0 {
		w.site.checkTogether(a)
		w.checkObeyed(u)
		w.checkLease(u)
	}
	w.checkCounter(a.AccountWindow)
}

// checkCounter checks the cap's promise a step before it would break: a proven counter must hold all
// that was admitted, or else the next checks could pass the cap.
func (w *world) checkCounter(of ledger.AccountWindow) {
	a := w.model.account(of)
	s := w.counter(of)
	if s.Used() < a.admitted && of.Window.End.Add(counter.Linger/2) > w.now && w.proven() {
		w.fail(neverOver, "%s has admitted %d, but a proven Redis holds %d", of, a.admitted, s.Used())
	}
	if units, granted := a.writtenBy(w.now); (s.Used() < a.admitted+units || s.Granted < granted) && of.Window.End > w.now && w.proven() {
		w.fail(atOnce, "%s has admitted %d, and writes of %d and top-ups of %d have returned, but a proven Redis holds %d and %d", of, a.admitted, units, granted, s.Used(), s.Granted)
	}
}

func (w *world) checkGrant(p *process, c *counter.Claim, r *counter.Result) {
	a := w.model.account(c.AccountWindow)
	a.allow(c.Terms)
	if w.trace != nil {
		w.log("%s takes %d of %s/%s: used %d of %d, epoch %x", p.name, r.Taken, a.Tenant, a.Limit, r.Used, r.Cap, r.Epoch)
	}
	if r.Taken > 0 && r.Used-r.Taken < a.admitted {
		w.fail(neverOver, "%s has admitted %d, but Redis grants more as if it were %d", a, a.admitted, r.Used-r.Taken)
	}
}

// checkAllowance counts only what the entry says was admitted without Redis: a degraded check may
// have had some of its limits from a lease, and then those are held to their caps.
func (w *world) checkAllowance(u *use) {
	a, f := u.account, u.stream.folder
	u.degraded = slices.ContainsFunc(u.entry.GetCharges(), func(c *ledgerv1.Charge) bool { return c.GetLimit() == a.Limit && c.GetApproximate() })
	if !u.degraded {
		if a.first("admitted", u) {
			u.admitted, a.admitted = true, a.admitted+u.units
			w.checkAdmitted(u)
		}
		return
	}
	if a.first("withoutRedis", u) {
		a.withoutRedis[f] += u.units
	}
	if n := int64(w.scenario.enforcers); a.withoutRedis[f] > (a.cap()+n-1)/n {
		w.fail(bounded, "%s has admitted %d to %s without Redis, past its part of %d among %d", f.name, a.withoutRedis[f], a, a.cap(), n)
	}
}

func (w *world) checkRepair(p *process, r *counter.Repair, done *counter.Repaired, readAt policy.Instant) {
	a := w.model.account(r.Read.AccountWindow)
	stale := r.Kind != counter.Seal && readAt < a.repairedFrom && r.Total < a.repairedTo
	if stale {
		w.reached(staleRepair)
	}
	if !done.Applied {
		return
	}
	if w.trace != nil {
		w.log("%s %s %s/%s: %d to %d, epoch %x", p.name, []string{"raises", "seals", "trues up", "restores"}[r.Kind], a.Tenant, a.Limit, done.UsedBefore, done.After.Used(), done.After.Epoch)
	}
	if r.WrittenChange() != 0 {
		w.endLeases(a, atOnce, "a write reached its counter")
	}
	if stale && done.After.Used() < done.UsedBefore {
		w.fail(heals, "%s lowers %s to a total of %d, after another had written the later total of %d", p.name, a, r.Total, a.repairedTo)
	}
	if r.Kind != counter.Seal && readAt < a.repairedFrom && r.Granted < a.repairedGrant {
		w.fail(heals, "%s lowers the top-ups of %s to %d, after another had written the later total of %d", p.name, a, r.Granted, a.repairedGrant)
	}
	if r.Kind != counter.Seal {
		a.repairedFrom, a.repairedTo, a.repairedGrant = readAt, r.Total, r.Granted
	}
	w.checkCounter(a.AccountWindow)
}

// checkWatermark demands that every entry that the watermark has just passed is in the ledger.
func (w *world) checkWatermark(previous policy.Instant) {
	w.log("the watermark is %s", w.ledger.watermark.Sub(w.start))
	w.checkNotAhead()
	for _, s := range w.streams {
		for _, entry := range s.entries[s.complete:] {
			if policy.Instant(entry.GetTimeUs()) >= w.ledger.watermark {
				break
			}
			if !s.has(entry.GetSeq()) && entry.GetMarker() == nil && policy.Instant(entry.GetTimeUs()) >= previous && !s.isUnregistered() && !s.predates(entry) {
				w.checkPassed(s, entry)
			}
			for _, u := range w.model.decided[ledger.EntryID{Stream: s.name, Seq: entry.GetSeq()}] {
				w.exemptIfPassed(u)
			}
		}
	}
}

// isUnregistered reports whether neither the ledger nor Redis knows of the stream yet. Its enforcer
// still uses its machine's clock, so what it decides without Redis may be stamped behind the watermark,
// and is late usage.
func (s *stream) isUnregistered() bool { return s.highest == 0 && s.folder.renewed < s.born }

// predates reports an entry that is stamped before its process started, by a slow clock that Redis had yet
// to correct. The watermark may come from before that start too, so the entry is late usage.
func (s *stream) predates(entry *ledgerv1.Entry) bool {
	return policy.Instant(entry.GetTimeUs()) < s.born
}

// exemptIfPassed stops counting a use against the cap if the watermark has passed it while the ledger
// lacks it. The promises allow that in one case, and any other is a failure: its enforcer was silent in
// Redis, and the ledger abandoned its stream or never knew of it.
func (w *world) exemptIfPassed(u *use) {
	s := u.stream
	if !u.admitted || u.units == 0 || policy.Instant(u.entry.GetTimeUs()) >= w.ledger.watermark || s.has(u.entry.GetSeq()) {
		return
	}
	w.checkPassed(s, u.entry)
	u.admitted, u.account.admitted = false, u.account.admitted-u.units
	w.reached("charges of silent streams that the watermark passed")
}

func (w *world) checkPassed(s *stream, entry *ledgerv1.Entry) {
	if !w.mayBePassed(s) {
		w.fail(knows, "the watermark is %s, but entry %s-%d from %s is not in the ledger",
			w.ledger.watermark.Sub(w.start), s.name, entry.GetSeq(), policy.Instant(entry.GetTimeUs()).Sub(w.start))
	}
}

func (w *world) mayBePassed(s *stream) bool {
	if s.abandonedAt != 0 {
		return s.folder.silentSince(s.abandonedAt.Add(-abandonAfter), w.now)
	}
	return s.highest == 0 && s.folder.silentSince(s.shippedAt, w.now)
}

// difference says what is not yet as it should be once all is quiet, or nothing.
func (w *world) difference() string {
	for _, region := range w.worlds() {
		if w.scenario.prepaid != nil {
			w.disturb(region.disturbedUntil) // A position waits for every region's ledger, and a true up for its position.
		}
	}
	for _, s := range w.streams {
		if i := slices.IndexFunc(s.entries[s.complete:], func(e *ledgerv1.Entry) bool { return e.GetMarker() == nil }); i >= 0 && !s.lost {
			return fmt.Sprintf("entry %s-%d is not in the ledger", s.name, int(s.complete)+i+1)
		}
	}
	if !w.proven() {
		return "Redis is unproven"
	}
	if pinned := w.pinnedStream(); pinned != "" {
		return pinned
	}
	for _, a := range w.model.order {
		if a.Window.End <= w.now {
			continue
		}
		s, total := w.counter(a.AccountWindow), w.ledger.total(a.AccountWindow, 0)
		if s.Used() != max(0, total.Outside) || s.Granted != total.Granted || s.RepaidKnown && s.Repaid != w.ledger.repaid(a.AccountWindow) {
			return fmt.Sprintf("%s: the ledger has %+v and %d to repay, and Redis %d used, %d granted and %d to repay",
				a, total, w.ledger.repaid(a.AccountWindow), s.Used(), s.Granted, s.Repaid)
		}
	}
	return w.creditDifference()
}

// audit demands that the statements, which come from tallies, equal the model, which comes from callers.
func (w *world) audit() {
	for _, b := range w.ledger.windows {
		w.model.account(b.AccountWindow)
	}
	slices.SortStableFunc(w.model.order, func(a, b *account) int { return int(a.Window.Start - b.Window.Start) })
	borrowed := map[ledger.Account]map[policy.Instant]int64{}
	for _, a := range w.model.order {
		if borrowed[a.Account] == nil {
			borrowed[a.Account] = map[policy.Instant]int64{}
		}
		want := w.split(a, borrowed[a.Account][a.Window.Start])
		borrowed[a.Account][a.Window.End] = want.Borrowed
		got := w.ledger.statement(a.AccountWindow)
		if got.Split != want {
			w.fail(countedOnce, "%s: the statement is %+v, and the callers used %+v", a, got.Split, want)
		}
		if got.Excess > 0 {
			w.reached("statements with excess")
		}
		w.reached("statements")
	}
}
