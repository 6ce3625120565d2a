package enforcer

import (
	"context"
	"errors"
	"fmt"

	tickets "quotaledger/enforcer/internal/ticket"
	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// ErrUnavailable is wrapped by the error of a settlement that the journal could not take. It may be tried again.
var ErrUnavailable = errors.New("the enforcer is unavailable")

// Settle replaces a reservation's estimate with the real usage, in the ticket's windows, and frees
// its slots. A meter left out keeps its estimate. The ledger counts a ticket once, whatever Redis knows.
// An expired ticket refunds nothing, but usage above its estimate is still charged.
func (e *Enforcer) Settle(ctx context.Context, ticket string, usage map[string]int64) (Settled, error) {
	t, err := e.keys.Verify(ticket)
	if err != nil {
		return Settled{}, &policy.FieldError{Field: "ticket", Problem: err.Error()}
	}
	if err := policy.ValidateUsage(usage); err != nil {
		return Settled{}, err
	}
	e.syncClockOnce(ctx)
	result := Settled{Reason: SettleOK, Decision: ledger.EntryID{Stream: t.GetStream(), Seq: t.GetSeq()}}
	s, err := tickets.Settle(t, result.Decision.String(), usage)
	if err != nil {
		return Settled{}, err
	}
	result.Unpriced = s.Unpriced
	expired := e.time.Now() > policy.Instant(t.GetExpiresUs())
	if expired && !s.DropRefunds() {
		result.Reason = SettleExpired
		return result, nil
	}
	if e.settled.Has(s.ID) {
		result.Reason = SettleRepeated
		return result, nil
	}

	// The journal comes first: a refund that only Redis knew of could be spent twice.
	s.Journaled = e.time.Corrected()
	seq, err := e.config.Journal.Append(e.time.Now(), func(uint64, policy.Instant) (*ledgerv1.Entry, error) { return s.Entry, nil })
	if err == nil {
		err = e.config.Journal.Wait(ctx, seq)
	}
	if err != nil {
		return Settled{}, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	// Redis has forgotten whether an expired ticket was settled, so its units reach Redis from the ledger.
	if !e.settled.Add(s.ID) || !expired && !e.apply(ctx, s) {
		result.Reason = SettleRepeated
	}
	return result, nil
}

// apply changes the counters and wakes the checks that wait for them. It reports false if Redis knew the ticket.
func (e *Enforcer) apply(ctx context.Context, s *tickets.Settlement) bool {
	first := e.taker.Settle(ctx, s, s.Ticket.GetStream() == e.stream)
	for i := range s.Changes {
		e.pipeline.lines.Wake(s.Changes[i].Claim.Account)
	}
	return first
}
