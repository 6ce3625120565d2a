package take

import (
	"context"

	"quotaledger/enforcer/internal/account"
	"quotaledger/enforcer/internal/link"
	"quotaledger/enforcer/internal/ticket"
	"quotaledger/ledger/counter"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// RenewSlots starts the hold of a ticket's slots afresh, in the counters that gave them. A renewal that
// fails is not sent again, since the next one does the same.
func (t *Taker) RenewSlots(ctx context.Context, of *ledgerv1.Ticket) {
	for _, r := range of.GetReservations() {
		take, isSlot := ticket.Renewal(of, r)
		var budget link.Budget
		switch to := t.Links.To(t.homeOf(r)); {
		case !isSlot:
		case r.GetSource() == account.FromLocal:
			_, _ = t.Local.Take(ctx, take)
		case r.GetSource() == account.FromAllowance:
			_, _ = t.Degraded.Fallback.Take(ctx, take)
		case to != nil && to.Admits(ctx, &budget) == nil:
			_ = to.Call(ctx, &budget, func(ctx context.Context, counters counter.Counters) error {
				_, err := counters.Take(ctx, take)
				return err
			}, nil)
		}
	}
}
