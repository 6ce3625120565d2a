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

// Outcome is how a call that holds a ticket ended.
type Outcome struct {
	// Usage is the real usage by meter. A meter left out keeps its estimate.
	Usage map[string]int64
	// Estimated says that Usage is a best guess, as for a stream that was dropped. It is charged, and marked in the ledger.
	Estimated bool
	// Failed says that the work failed, so every reserved quota is refunded whole. A rate still counts the call's
	// requests, so that failures cannot be sent without limit. It excludes Estimated, and usage above 0.
	Failed bool
}

func (o Outcome) validate() error {
	if err := policy.ValidateUsage(o.Usage); err != nil || !o.Failed {
		return err
	}
	charges := o.Estimated
	for _, units := range o.Usage {
		charges = charges || units > 0
	}
	if charges {
		return &policy.FieldError{Field: "failed", Problem: "a failed call costs nothing; leave out usage and estimated, or leave out failed to charge them"}
	}
	return nil
}

// Settle replaces a reservation's estimate with the real usage, in the ticket's windows, and frees
// its slots. A meter left out keeps its estimate. The ledger counts a ticket once, whatever Redis knows.
// An expired ticket refunds nothing, but usage above its estimate is still charged.
func (e *Enforcer) Settle(ctx context.Context, ticket string, usage map[string]int64) (Settled, error) {
	return e.SettleOutcome(ctx, ticket, Outcome{Usage: usage})
}

// SettleOutcome is Settle for a call that may have failed, or whose usage may be a guess.
func (e *Enforcer) SettleOutcome(ctx context.Context, ticket string, outcome Outcome) (Settled, error) {
	t, err := e.keys.Verify(ticket)
	if err != nil {
		return Settled{}, &policy.FieldError{Field: "ticket", Problem: err.Error()}
	}
	if err := outcome.validate(); err != nil {
		return Settled{}, err
	}
	e.syncClockOnce(ctx)
	result := Settled{Reason: SettleOK, Decision: ledger.EntryID{Stream: t.GetStream(), Seq: t.GetSeq()}}
	s, err := tickets.Settle(t, result.Decision.String(), tickets.Outcome(outcome))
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
