package enforcer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// ErrUnavailable is wrapped by the error of a settlement that the journal could not take. It may be tried again.
var ErrUnavailable = errors.New("the enforcer is unavailable")

// Settle replaces a reservation's estimate with the real usage, in the ticket's windows, and frees
// its slots. A meter left out keeps its estimate. The ledger counts a ticket once, whatever Redis knows.
func (e *Enforcer) Settle(ctx context.Context, ticket string, usage map[string]int64) (Settled, error) {
	t, err := e.keys.Verify(ticket)
	if err != nil {
		return Settled{}, &policy.FieldError{Field: "ticket", Problem: err.Error()}
	}
	if err := policy.ValidateUsage(usage); err != nil {
		return Settled{}, err
	}
	e.introduce(ctx)
	result := Settled{Reason: SettleOK, Decision: ledger.EntryID{Stream: t.GetStream(), Seq: t.GetSeq()}}
	if e.now() > policy.Instant(t.GetExpiresUs()) {
		result.Reason = SettleExpired
		return result, nil
	}
	s := newSettlement(t, result.Decision.String(), usage)
	if e.settled.has(s.id) {
		result.Reason = SettleRepeated
		return result, nil
	}

	// The journal comes first: a refund that only Redis knew of could be spent twice.
	seq, err := e.config.Journal.Append(e.now(), func(uint64, policy.Instant) (*ledgerv1.Entry, error) { return s.entry, nil })
	if err == nil {
		err = e.config.Journal.Wait(ctx, seq)
	}
	if err != nil {
		return Settled{}, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	if !e.settled.add(s.id) || !e.apply(ctx, s) {
		result.Reason = SettleRepeated
	}
	return result, nil
}

// settlement is a ticket's real usage, as the ledger and the counters take it.
type settlement struct {
	ticket  *ledgerv1.Ticket
	id      string
	entry   *ledgerv1.Entry
	changes []counter.Change
}

func newSettlement(t *ledgerv1.Ticket, decision string, usage map[string]int64) settlement {
	actual := map[string]int64{}
	for _, a := range t.GetEstimate() {
		actual[a.GetMeter()] = a.GetUnits()
	}
	for _, meter := range slices.Sorted(maps.Keys(usage)) {
		actual[policy.Normalize(meter)] = usage[meter]
	}
	body := &ledgerv1.Settlement{DecisionId: decision}
	for _, meter := range slices.Sorted(maps.Keys(actual)) {
		body.Usage = append(body.Usage, &ledgerv1.Amount{Meter: meter, Units: actual[meter]})
	}
	s := settlement{
		ticket: t, id: cmp.Or(t.GetScope(), decision),
		entry: &ledgerv1.Entry{Tenant: t.GetTenant(), Body: &ledgerv1.Entry_Settlement{Settlement: body}},
	}
	for _, r := range t.GetReservations() {
		change := changeOf(r, t.GetSlot(), actual)
		s.changes = append(s.changes, change)
		if change.Claim.Kind != counter.Quota {
			continue
		}
		// Even a difference of 0 is charged, so that the ledger ignores a later settlement.
		charge := r.GetCharge()
		charge.Units, charge.Tally = change.Units, ledger.NamedTally(ledger.ByTicket, cmp.Or(t.GetName(), decision), change.Units)
		if r.GetSource() == fromLocal {
			charge.Epoch = 0
		}
		s.entry.Charges = append(s.entry.Charges, charge)
	}
	return s
}

// apply changes the counters, and reports false if Redis knew the ticket. Without Redis, a true up
// corrects the quotas and the slots expire.
func (e *Enforcer) apply(ctx context.Context, s settlement) bool {
	t := s.ticket
	of := func(at *home, sources ...ledgerv1.CounterSource) counter.Settlement {
		part := counter.Settlement{Ticket: s.id, Tenant: t.GetTenant(), Until: policy.Instant(t.GetExpiresUs())}
		for i, r := range t.GetReservations() {
			if slices.Contains(sources, r.GetSource()) && e.homeNamed(r.GetRegion()) == at && (s.changes[i].Units != 0 || s.changes[i].Claim.Kind == counter.Slots) {
				part.Changes = append(part.Changes, s.changes[i])
			}
		}
		return part
	}
	if t.GetStream() == e.stream {
		// A Memory that is full keeps the estimate.
		if part := of(nil, fromLocal); len(part.Changes) > 0 {
			_, _ = e.local.Settle(ctx, part)
		}
		if part := of(nil, fromAllowance); len(part.Changes) > 0 {
			_, _ = e.fallback.Settle(ctx, part)
		}
	}
	first := true
	for _, at := range e.homesOf(t) {
		var p patience
		way, counters := e.wayTo(at)
		if way.admits(ctx, &p) != nil {
			continue
		}
		var fresh bool
		way.calls.Add(1)
		err := way.call(ctx, &p, func(ctx context.Context) (err error) {
			fresh, err = counters.Settle(ctx, of(at, fromCache, fromLease, fromRedis))
			return err
		}, nil)
		first = first && (err != nil || fresh)
	}
	for i := range s.changes {
		e.freed(s.changes[i].Claim.Kind, s.changes[i].Claim.AccountWindow)
	}
	return first
}

// recentTicketCount is how many tickets an enforcer can call repeated without asking Redis.
const recentTicketCount = 1 << 15

// recentTickets holds the latest tickets that were settled here, in two generations.
type recentTickets struct {
	mu           sync.Mutex
	newer, older map[string]bool
}

func (r *recentTickets) has(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.newer[id] || r.older[id]
}

// add reports whether the ticket was new.
func (r *recentTickets) add(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.newer[id] || r.older[id] {
		return false
	}
	if r.newer == nil || len(r.newer) == recentTicketCount {
		r.newer, r.older = map[string]bool{}, r.newer
	}
	r.newer[id] = true
	return true
}
