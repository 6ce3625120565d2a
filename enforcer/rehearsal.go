package enforcer

import (
	"context"
	"strconv"
	"time"

	"quotaledger/enforcer/internal/claim"
	"quotaledger/enforcer/internal/clock"
	"quotaledger/enforcer/internal/entry"
	"quotaledger/enforcer/internal/take"
	tickets "quotaledger/enforcer/internal/ticket"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Rehearsal decides calls with an enforcer's own steps, on counters in memory and at their time.
// It takes no lease, waits in no queue, and records nothing. It is for one goroutine.
type Rehearsal struct {
	pipeline *pipeline
	counters *take.Rehearsal
	// call is used for every check, since the result points into it.
	call   *call
	result Rehearsed
	// settled counts the settlements, to give each an id of its own.
	settled uint64
}

// Setting is where and how a call is rehearsed.
type Setting struct {
	// Enforcer and Region keep apart the rates and slots whose scope is local or region.
	Enforcer, Region string
	// WithoutQuotas leaves every quota out, to bring rates and slots alone up to date.
	WithoutQuotas bool
}

// Rehearsed is one decision. All but its Ticket is overwritten by the next.
type Rehearsed struct {
	// Entry is what an enforcer would record, without its place in a stream and its tallies.
	Entry *ledgerv1.Entry
	// Ticket is set if the call reserved or holds a slot.
	Ticket *ledgerv1.Ticket
	// RedisCalls counts the takes that no lease could have spared the caller.
	RedisCalls int
}

// NewRehearsal returns a rehearsal of the policies in a history.
func NewRehearsal(history *policy.History, counters *counter.Memory) *Rehearsal {
	r := &Rehearsal{counters: &take.Rehearsal{Counters: counters}, call: newCall(Options{}, nil)}
	// The clock stands at 0, so the stream's time is the last that Check gave it.
	stream := clock.NewStream(clock.New(func() time.Time { return time.UnixMicro(0) }))
	r.pipeline = &pipeline{
		now:      stream.Now,
		matcher:  claim.Matcher{History: history, Digest: func(text string) string { return text }},
		counters: r.counters,
		writer:   &entry.Writer{Journal: discard{}, History: history, Time: stream},
		answer:   r.respond,
	}
	return r
}

// Check decides a call. Its error is a *policy.FieldError, or says that the counters are full.
func (r *Rehearsal) Check(ctx context.Context, part *Part, options Options, in Setting) (*Rehearsed, error) {
	now, _ := r.counters.Counters.Time(ctx) // A Memory always has the time.
	r.pipeline.writer.Time.Reached(now)
	r.counters.Setting = take.Setting(in)
	r.call.Parts, r.call.Options = r.call.Parts[:0], claim.Options(options)
	r.call.addPart(part)
	if err := r.pipeline.decide(context.WithoutCancel(ctx), r.call.alone[:]); err != nil {
		return nil, err
	}
	if r.counters.Err != nil {
		return nil, r.counters.Err
	}
	return &r.result, nil
}

func (r *Rehearsal) respond(_ context.Context, c *call) {
	r.result = Rehearsed{Entry: &c.draft.Entry, RedisCalls: r.counters.RedisCalls}
	if c.draft.Decision.Reserved {
		r.result.Ticket = tickets.New(&c.Set, ledger.EntryID{}, "", 0)
	}
}

// Settle settles a ticket of this rehearsal, which must be done only once, and returns its charges.
func (r *Rehearsal) Settle(ctx context.Context, ticket *ledgerv1.Ticket, usage map[string]int64) ([]*ledgerv1.Charge, error) {
	return r.SettleOutcome(ctx, ticket, Outcome{Usage: usage})
}

// SettleOutcome is Settle for a call that may have failed.
func (r *Rehearsal) SettleOutcome(ctx context.Context, ticket *ledgerv1.Ticket, outcome Outcome) ([]*ledgerv1.Charge, error) {
	r.settled++
	s, err := tickets.Settle(ticket, strconv.FormatUint(r.settled, 36), tickets.Outcome(outcome))
	if err != nil {
		return nil, err
	}
	_, err = r.counters.Counters.Settle(ctx, counter.Settlement{Ticket: s.ID, Changes: s.Changes})
	return s.Entry.GetCharges(), err
}

// discard is a journal that accepts every entry, and neither stamps nor keeps it.
type discard struct{}

func (discard) Append(policy.Instant, func(uint64, policy.Instant) (*ledgerv1.Entry, error)) (uint64, error) {
	return 0, nil
}

func (discard) AppendBatch(_ policy.Instant, n int, _ func(int, uint64, policy.Instant) *ledgerv1.Entry) (int, uint64, error) {
	return n, 0, nil
}

func (discard) Wait(context.Context, uint64) error { return nil }
func (discard) NearFull() bool                     { return false }
func (discard) Err() error                         { return nil }
