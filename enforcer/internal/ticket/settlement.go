package ticket

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"quotaledger/enforcer/internal/account"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Settlement is a ticket's real usage, as the ledger and the counters take it.
type Settlement struct {
	Ticket *ledgerv1.Ticket
	// ID is the same for every settlement of the same call, so that the counters apply only one.
	ID    string
	Entry *ledgerv1.Entry
	// Journaled is when the entry was about to be written.
	Journaled policy.Instant
	// Changes has an element for each of the ticket's reservations.
	Changes []counter.Change
	// Unpriced is a meter of the real usage that a limit's money meter has no price for, or is empty.
	Unpriced string
}

// Outcome is how the call ended. It has the fields of enforcer.Outcome.
type Outcome struct {
	Usage     map[string]int64
	Estimated bool
	Failed    bool
}

// Settle works out the settlement of the ticket that a decision gave out. A meter that the outcome leaves out
// keeps its estimate. The ticket's charges become the entry's, so it must be settled only once.
// Its error is a *policy.FieldError, for usage that costs more than one call may.
func Settle(t *ledgerv1.Ticket, decision string, outcome Outcome) (*Settlement, error) {
	actual := map[string]int64{}
	for _, a := range t.GetEstimate() {
		actual[a.GetMeter()] = a.GetUnits()
	}
	// counted is the usage that rates count. It differs from the quotas' only for a failed call.
	counted := actual
	if outcome.Failed {
		counted = map[string]int64{policy.Requests: actual[policy.Requests]}
		for meter := range actual {
			actual[meter] = 0
		}
	} else {
		for _, meter := range slices.Sorted(maps.Keys(outcome.Usage)) {
			actual[policy.Normalize(meter)] = outcome.Usage[meter]
		}
	}
	body := &ledgerv1.Settlement{DecisionId: decision, Usage: sortedAmounts(actual), Estimated: outcome.Estimated, Failed: outcome.Failed}
	name := cmp.Or(t.GetName(), decision)
	s := &Settlement{
		Ticket: t, ID: cmp.Or(t.GetScope(), decision),
		Entry: &ledgerv1.Entry{
			Tenant: t.GetTenant(), Basis: t.GetBasis(), Name: ledger.NamedTally(ledger.ByTicket, name, 0).GetName(),
			Body: &ledgerv1.Entry_Settlement{Settlement: body},
		},
	}
	s.Changes = make([]counter.Change, 0, len(t.GetReservations()))
	for _, r := range t.GetReservations() {
		usage := actual
		if counter.Kind(r.GetKind()) != counter.Quota {
			usage = counted
		}
		change := changeOf(r, t.GetSlot(), usage)
		var rated policy.Rating
		if n := int(r.GetFormula()); n > 0 && n <= len(t.GetFormulas()) {
			var err error
			if rated, err = rerate(formulaOf(t.GetFormulas()[n-1]), t.GetEstimate(), sortedAmounts(usage)); err != nil {
				return nil, err
			}
			change.Units = rated.Units - r.GetCharge().GetUnits()
		}
		if !r.GetCharge().GetShadow() && !outcome.Failed {
			s.Unpriced = cmp.Or(s.Unpriced, rated.Unpriced)
		}
		s.Changes = append(s.Changes, change)
		if change.Claim.Kind != counter.Quota {
			continue
		}
		// Even a difference of 0 is charged, so that the ledger ignores a later settlement.
		charge := r.GetCharge()
		charge.Units, charge.Tally = change.Units, ledger.NamedTally(ledger.ByTicket, name, change.Units)
		charge.Priced = ledger.PricedOf(rated.Priced)
		if r.GetSource() == account.FromLocal {
			charge.Epoch = 0
		}
		s.Entry.Charges = append(s.Entry.Charges, charge)
	}
	return s, nil
}

func sortedAmounts(usage map[string]int64) (amounts []*ledgerv1.Amount) {
	for _, meter := range slices.Sorted(maps.Keys(usage)) {
		amounts = append(amounts, &ledgerv1.Amount{Meter: meter, Units: usage[meter]})
	}
	return amounts
}

// DropRefunds makes the entry keep each estimate that was too high, and reports whether it still charges anything.
func (s *Settlement) DropRefunds() (charges bool) {
	s.Entry.GetSettlement().Expired = true
	for _, c := range s.Entry.GetCharges() {
		if c.GetUnits() < 0 {
			c.Units, c.Tally.Refunded = 0, 0
			// What has no price may have been the dearest part of the call, so it stays on record.
			c.Priced = slices.DeleteFunc(c.Priced, func(p *ledgerv1.PricedUsage) bool {
				return p.GetQuantity() < 0 || !strings.HasPrefix(p.GetTerm(), policy.UnpricedPrefix)
			})
		}
		charges = charges || c.GetUnits() > 0 || slices.ContainsFunc(c.GetPriced(), func(p *ledgerv1.PricedUsage) bool { return p.GetQuantity() > 0 })
	}
	return charges
}

// changeOf is what settling does to a reservation's counter, given the real usage of every meter and its weights.
func changeOf(r *ledgerv1.Reservation, slot uint64, usage map[string]int64) counter.Change {
	change := counter.Change{
		Claim: counter.Claim{
			Kind: counter.Kind(r.GetKind()), AccountWindow: ledger.AccountWindowOf(r.GetCharge()),
			Max: r.GetMax(), Burst: r.GetBurst(), Period: time.Duration(r.GetPeriodUs()) * time.Microsecond,
			Split: r.Share != nil, Share: policy.Share(r.GetShare()),
		},
		Epoch: ledger.Epoch(r.GetCharge().GetEpoch()), At: policy.Instant(r.GetTakenUs()), Slot: slot,
	}
	if change.Claim.Kind == counter.Slots {
		return change
	}
	var units int64
	for _, weight := range r.GetWeights() {
		amount, times := usage[weight.GetMeter()], weight.GetUnits()
		if times > 0 && amount > (policy.MaxUnits-units)/times {
			units = policy.MaxUnits
			break
		}
		units += amount * times
	}
	change.Units = units - r.GetCharge().GetUnits()
	return change
}
