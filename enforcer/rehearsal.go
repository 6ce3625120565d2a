package enforcer

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Rehearsal decides calls with an enforcer's own steps, on counters in memory and at their time.
// It takes no lease, waits in no queue, and records nothing. It is for one goroutine.
type Rehearsal struct {
	call    *call
	result  Rehearsed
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
	// The clock stands at 0, so the enforcer's time is its floor.
	stopped := NewClock(func() time.Time { return time.UnixMicro(0) })
	return &Rehearsal{call: newCall(&Enforcer{config: Config{History: history, Random: rand.Uint64}, clock: stopped, local: counters})}
}

// Check decides a call. Its error is a *policy.FieldError, or says that the counters are full.
func (r *Rehearsal) Check(ctx context.Context, part *Part, options Options, in Setting) (*Rehearsed, error) {
	c := r.call
	now, _ := c.enforcer.local.Time(ctx) // A Memory always has the time.
	c.enforcer.floor.Store(int64(now))
	c.single[0], c.parts, c.options = *part, c.single[:], options
	if err := c.match(c.enforcer.now()); err != nil {
		return nil, err
	}
	in.apply(c)
	r.result = Rehearsed{Entry: &c.draft.entry}
	c.slot = c.newSlot()
	for _, stage := range c.stages() {
		if c.denier() != nil {
			break
		}
		if slices.ContainsFunc(stage, func(cl *claim) bool { return !cl.leasable && !cl.local }) {
			r.result.RedisCalls++
		}
		if c.takeLocal(ctx, stage, counter.Take{Slot: c.slot}); stage[0].refusal != "" {
			return nil, errors.New(stage[0].refusal)
		}
	}
	c.judge(ctx)
	c.write()
	if c.draft.decision.Reserved {
		r.result.Ticket = c.unsignedTicket(0)
	}
	return &r.result, nil
}

func (in Setting) apply(c *call) {
	if in.WithoutQuotas {
		c.claims = slices.DeleteFunc(c.claims, func(cl claim) bool { return cl.Kind == counter.Quota })
	}
	for i := range c.claims {
		switch cl := &c.claims[i]; {
		case cl.Kind == counter.Quota:
		case cl.local:
			cl.Subject += "\n" + in.Enforcer
		case cl.applied.Limit.Scope == policy.ScopeRegion:
			cl.Subject += "\n" + in.Region
		}
	}
}

// Settle settles a ticket of this rehearsal, which must be done only once, and returns its charges.
func (r *Rehearsal) Settle(ctx context.Context, ticket *ledgerv1.Ticket, usage map[string]int64) ([]*ledgerv1.Charge, error) {
	r.settled++
	s := newSettlement(ticket, strconv.FormatUint(r.settled, 36), usage)
	_, err := r.call.enforcer.local.Settle(ctx, counter.Settlement{Ticket: s.id, Changes: s.changes})
	return s.entry.GetCharges(), err
}
