// Package ticket makes, signs and verifies the tickets that let any enforcer settle a check, and works
// out what a settlement changes. A ticket holds all that settling needs, so the package reaches no store.
package ticket

import (
	"time"

	"quotaledger/enforcer/internal/account"
	"quotaledger/enforcer/internal/claim"
	"quotaledger/enforcer/internal/entry"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// New returns the ticket of an allowed check that an enforcer in a region recorded as id. It can be
// settled for life, or for as long as it holds a slot if that is longer.
func New(s *claim.Set, id ledger.EntryID, region string, life time.Duration) *ledgerv1.Ticket {
	m := s.Principal()
	t := &ledgerv1.Ticket{Stream: id.Stream, Seq: id.Seq, Tenant: m.Tenant, Slot: s.Slot, Basis: m.Basis}
	if s.Options.IdempotencyKey != "" {
		t.Name, t.Scope = s.KeyName(), s.KeyScope()
	}
	if s.Options.Reserve {
		t.Estimate = amountsOf(m.Usage)
	}
	var needed formulas
	for i := range s.Claims {
		c := &s.Claims[i]
		if !s.Reserves(c) {
			continue
		}
		r := &ledgerv1.Reservation{
			Charge: entry.ChargeOf(c, s.Charged(c)), Kind: uint32(c.Kind), Source: c.Source, TakenUs: int64(c.Grant.At),
			Max: c.Max, Burst: c.Burst, PeriodUs: c.Period.Microseconds(), Region: settledIn(s, c, region),
		}
		if c.Split {
			r.Share = new(int64(c.Share))
		}
		if c.Kind == counter.Slots {
			life = max(life, c.Period)
		} else {
			r.Weights, r.Formula = amountsOf(c.Applied.Weights), needed.number(c.Applied.Formula)
		}
		t.Reservations = append(t.Reservations, r)
	}
	for _, f := range needed {
		t.Formulas = append(t.Formulas, storedFormula(f))
	}
	t.ExpiresUs = int64(s.Now.Add(life))
	return t
}

// settledIn is the region whose Redis must get the claim's settlement, and is empty if that is wherever
// the ticket is settled. So it is for a region's own quota: the ledger counts its settlement in the
// region that makes it, and that region's counter is repaired accordingly.
func settledIn(s *claim.Set, c *claim.Claim, own string) string {
	switch {
	case c.Source == account.FromLocal || c.Source == account.FromAllowance || len(s.Principal().Regions) == 0:
	case c.Home != "":
		return c.Home
	case c.HomeScoped || c.Kind != counter.Quota:
		return own
	}
	return ""
}

func amountsOf(amounts []policy.Amount) []*ledgerv1.Amount {
	stored := make([]*ledgerv1.Amount, len(amounts))
	for i, a := range amounts {
		stored[i] = &ledgerv1.Amount{Meter: a.Meter, Units: a.Units}
	}
	return stored
}
