package take

import (
	"context"
	"slices"

	"quotaledger/enforcer/internal/account"
	"quotaledger/enforcer/internal/link"
	"quotaledger/enforcer/internal/ticket"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Settle applies a settlement to the counters that its ticket took from, and reports false if one knew
// the ticket. Counters in memory change only if this stream gave the ticket out. What Redis does not
// answer is left for ResendSettlements.
func (t *Taker) Settle(ctx context.Context, s *ticket.Settlement, ownTicket bool) bool {
	homes := []string{""}
	for _, r := range s.Ticket.GetReservations() {
		if home := t.homeOf(r); !slices.Contains(homes, home) {
			homes = append(homes, home)
		}
	}
	if ownTicket {
		// A Memory that is full keeps the estimate.
		if part := t.partOf(s, "", account.FromLocal); len(part.Changes) > 0 {
			_, _ = t.Local.Settle(ctx, part)
		}
		if part := t.partOf(s, "", account.FromAllowance); len(part.Changes) > 0 {
			_, _ = t.Degraded.Fallback.Settle(ctx, part)
		}
	}
	first, after := true, s.Journaled
	for _, home := range homes {
		var budget link.Budget
		to := t.Links.To(home)
		if to == nil {
			continue
		}
		part, giveUp := t.partOf(s, home, account.FromCache, account.FromLease, account.FromRedis), t.Time.Now().Add(resendFor)
		var applied bool
		err := to.Admits(ctx, &budget)
		if err == nil {
			err = to.Call(ctx, &budget, func(ctx context.Context, counters counter.Counters) (err error) {
				applied, err = counters.Settle(ctx, part)
				return err
			}, nil)
		}
		if err != nil {
			t.unanswered.add(unansweredSettlement{Settlement: part, home: home, giveUp: giveUp})
		}
		if first = first && (err != nil || applied); err != nil || !applied {
			after = 0
		}
	}
	t.noteSettled(s.Changes, after)
	return first
}

// noteSettled tells the accounts of a settlement's changes, which Redis took after an instant, or 0 if it may not have.
func (t *Taker) noteSettled(changes []counter.Change, after policy.Instant) {
	for i := range changes {
		t.Accounts.Settled(&changes[i], after)
	}
}

// homeOf is the region whose Redis counts a reservation, and is empty for this enforcer's own.
func (t *Taker) homeOf(r *ledgerv1.Reservation) string {
	if r.GetRegion() == t.Degraded.Region {
		return ""
	}
	return r.GetRegion()
}

// partOf is the settlement's changes to the counters of one region that have one of the sources.
func (t *Taker) partOf(s *ticket.Settlement, home string, sources ...ledgerv1.CounterSource) counter.Settlement {
	part := counter.Settlement{Ticket: s.ID, Tenant: s.Ticket.GetTenant(), Until: policy.Instant(s.Ticket.GetExpiresUs()), Journaled: s.Journaled}
	for i, r := range s.Ticket.GetReservations() {
		if change := s.Changes[i]; slices.Contains(sources, r.GetSource()) && t.homeOf(r) == home && (change.Units != 0 || change.Claim.Kind == counter.Slots) {
			part.Changes = append(slices.Grow(part.Changes, len(s.Changes)-i), change)
		}
	}
	return part
}
