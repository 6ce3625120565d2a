package enforcer

import (
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// reserves reports whether an allowed call's ticket must list the claim.
func (c *call) reserves(cl *claim) bool {
	switch {
	case c.options.NeverSettles:
		return false
	case cl.Kind == counter.Slots:
		return c.units(cl) > 0
	}
	// A shadow limit that was over took nothing, so there is nothing to correct.
	return c.options.Reserve && (!cl.over || cl.Mode == counter.Force) && c.units(cl) == cl.Need
}

// ticket signs all that another enforcer needs to settle the call.
func (c *call) ticket(seq uint64) string { return c.enforcer.keys.Sign(c.unsignedTicket(seq)) }

func (c *call) unsignedTicket(seq uint64) *ledgerv1.Ticket {
	e, m := c.enforcer, c.principal()
	t := &ledgerv1.Ticket{Stream: e.stream, Seq: seq, Tenant: m.Tenant, Slot: c.slot}
	if c.options.IdempotencyKey != "" {
		t.Name, t.Scope = digest(c.keyName()), c.keyScope()
	}
	if c.options.Reserve {
		t.Estimate = amountsOf(m.Usage)
	}
	life := e.config.TicketLife
	for i := range c.claims {
		cl := &c.claims[i]
		if !c.reserves(cl) {
			continue
		}
		charge := new(draftCharge)
		charge.fill(cl, c.units(cl))
		charge.Tally, charge.Epoch = nil, uint64(cl.grant.epoch)
		r := &ledgerv1.Reservation{
			Charge: &charge.Charge, Kind: uint32(cl.Kind), Source: cl.source, TakenUs: int64(cl.grant.at),
			Max: cl.Max, Burst: cl.Burst, PeriodUs: cl.Period.Microseconds(),
		}
		c.locate(cl, r)
		if cl.Kind == counter.Slots {
			life = max(life, cl.Period)
		} else {
			r.Weights = amountsOf(cl.applied.Weights)
		}
		t.Reservations = append(t.Reservations, r)
	}
	t.ExpiresUs = int64(c.now.Add(life))
	return t
}

func amountsOf(amounts []policy.Amount) []*ledgerv1.Amount {
	stored := make([]*ledgerv1.Amount, len(amounts))
	for i, a := range amounts {
		stored[i] = &ledgerv1.Amount{Meter: a.Meter, Units: a.Units}
	}
	return stored
}

// changeOf is what settling does to a reservation's counter, given the real usage of every meter.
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
