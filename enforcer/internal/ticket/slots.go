package ticket

import (
	"time"

	"quotaledger/ledger/counter"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// ShortestHold is how soon the first of a ticket's slots returns by itself, or 0 if it has none.
func ShortestHold(t *ledgerv1.Ticket) (shortest time.Duration) {
	for _, r := range t.GetReservations() {
		hold := time.Duration(r.GetPeriodUs()) * time.Microsecond
		if counter.Kind(r.GetKind()) == counter.Slots && (shortest == 0 || hold < shortest) {
			shortest = hold
		}
	}
	return shortest
}

// Renewal returns the take that starts a reservation's hold afresh, and false if it is not of a slot.
// The take is forced: the call is running, so it counts even if its slot was lost and given to another.
func Renewal(t *ledgerv1.Ticket, r *ledgerv1.Reservation) (counter.Take, bool) {
	claim := changeOf(r, t.GetSlot(), nil).Claim
	claim.Mode, claim.Need = counter.Force, 1
	return counter.Take{Claims: []counter.Claim{claim}, Slot: t.GetSlot()}, claim.Kind == counter.Slots
}
