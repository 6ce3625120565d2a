// Package replay decides calls again under another policy, with the enforcer's own code and counters
// in memory. The calls come from the ledger, or are made up. It writes to no store.
package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"quotaledger/enforcer"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// ErrTooLarge means that the calls need more accounts than a replay keeps in memory.
var ErrTooLarge = errors.New("the replay needs more accounts than it may keep in memory")

// maxTickets bounds each of a player's two maps of unsettled tickets.
const maxTickets = 1 << 17

// event is a check or a settlement at an instant.
type event struct {
	at policy.Instant
	// ticket joins a check that got one to its settlement. It is 0 for any other check.
	ticket uint64
	*call
}

// call is what equal events share. It never changes.
type call struct {
	// settles marks a settlement, whose usage is in part.
	settles bool
	// failed marks the settlement of a call that failed.
	failed bool
	// other is part as the release of a trial that did not decide the call would have read it.
	part, other enforcer.Part
	options     enforcer.Options
	setting     enforcer.Setting
	// count is above 1 for an entry that stands for several equal denials.
	count int64

	// The fields from here on are what the ledger says of the decision.
	recorded outcome
	version  uint32
	plan     string
	// unjudged marks an answer that no limit gave: a repeated key, a block, or a refusal in an outage.
	unjudged, degraded bool
}

// outcome is how a call was answered.
type outcome struct{ reason, limit string }

func (o outcome) denied() bool { return o.reason != string(enforcer.ReasonOK) }

// cause names the limit that denied the call, or else the reason, in brackets.
func (o outcome) cause() string {
	if o.limit != "" {
		return o.limit
	}
	return "(" + o.reason + ")"
}

// player decides events under one history.
type player struct {
	now       policy.Instant
	counters  *counter.Memory
	rehearsal *enforcer.Rehearsal
	usage     *pricedUsage
	// When tickets is full it replaces olderTickets, so a ticket that nobody settles is forgotten in the end.
	tickets, olderTickets map[uint64]*ledgerv1.Ticket
	redisCalls            int64
}

// newPlayer returns one that keeps the usage that any of the policies could bill.
func newPlayer(history *policy.History, start policy.Instant, policies ...*policy.Policy) *player {
	p := &player{now: start, usage: newPricedUsage(history, policies), tickets: map[uint64]*ledgerv1.Ticket{}}
	p.counters = counter.NewMemory(func() policy.Instant { return p.now }, rand.Uint64)
	p.rehearsal = enforcer.NewRehearsal(history, p.counters)
	return p
}

// warm brings rates and slots up to date with an event from before the replay.
func (p *player) warm(ctx context.Context, e event) error {
	if e.settles {
		return p.settle(ctx, e)
	}
	if e.recorded.denied() || e.unjudged {
		return nil
	}
	setting := e.setting
	setting.WithoutQuotas = true
	_, err := p.decide(ctx, e, &e.part, setting)
	return ignoreInvalid(err)
}

// ignoreInvalid passes over a call that the policy would refuse as malformed.
func ignoreInvalid(err error) error {
	if _, invalid := errors.AsType[*policy.FieldError](err); invalid {
		return nil
	}
	return err
}

// decide answers a check. A call that the policy cannot take is a *policy.FieldError.
func (p *player) decide(ctx context.Context, e event, part *enforcer.Part, setting enforcer.Setting) (outcome, error) {
	p.now = e.at
	decided, err := p.rehearsal.Check(ctx, part, e.options, setting)
	if err != nil {
		if ignoreInvalid(err) != nil {
			err = fmt.Errorf("%w: %w", ErrTooLarge, err)
		}
		return outcome{}, err
	}
	decision := decided.Entry.GetDecision()
	p.redisCalls += int64(decided.RedisCalls)
	err = p.charge(ctx, decided.Entry.GetCharges())
	switch ticket := decided.Ticket; {
	case ticket == nil || err != nil:
	case e.ticket != 0:
		if len(p.tickets) == maxTickets {
			p.tickets, p.olderTickets = map[uint64]*ledgerv1.Ticket{}, p.tickets
		}
		p.tickets[e.ticket] = ticket
	case ticket.GetSlot() != 0:
		// Nothing says how long the call would have lasted.
		err = p.close(ctx, ticket, enforcer.Outcome{})
	}
	return outcome{decision.GetReason(), decision.GetDeniedBy()}, err
}

func (p *player) settle(ctx context.Context, e event) error {
	p.now = e.at
	ticket := cmp.Or(p.tickets[e.ticket], p.olderTickets[e.ticket])
	if ticket == nil {
		return nil
	}
	delete(p.tickets, e.ticket)
	delete(p.olderTickets, e.ticket)
	return p.close(ctx, ticket, enforcer.Outcome{Usage: e.part.Usage, Failed: e.failed})
}

func (p *player) close(ctx context.Context, ticket *ledgerv1.Ticket, ended enforcer.Outcome) error {
	charges, err := p.rehearsal.SettleOutcome(ctx, ticket, ended)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrTooLarge, err)
	}
	return p.charge(ctx, charges)
}
