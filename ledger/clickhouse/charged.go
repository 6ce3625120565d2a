package clickhouse

import (
	"slices"
	"time"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// charged is what an entry charged to the quotas of its tenant's plan. A usage history reads it beside the
// entry's facts, which `entry_charges` lacks.
type charged struct {
	// byMeter has each meter's largest charge. Quotas on one meter differ only if the call had several descriptors.
	// To save space it leaves out those that say the same as the usage of a call that cannot be settled.
	byMeter []*ledgerv1.Charge
	// longest has the latest end of a window, among the charges of money if there are any. It is nil if there is no charge.
	longest *ledgerv1.Charge
}

func chargedBy(e *ledgerv1.Entry) (to charged) {
	size := func(c *ledgerv1.Charge) int64 { return max(c.GetUnits(), -c.GetUnits()) }
	isMoney := func(c *ledgerv1.Charge) bool { return len(c.GetPriced()) > 0 }
	for _, c := range e.GetCharges() {
		if c.GetTenant() != e.GetTenant() || c.GetShadow() || c.GetTerms().GetPlan() == "" {
			continue
		}
		if i := slices.IndexFunc(to.byMeter, func(kept *ledgerv1.Charge) bool { return kept.GetMeter() == c.GetMeter() }); i < 0 {
			to.byMeter = append(to.byMeter, c)
		} else if size(c) > size(to.byMeter[i]) {
			to.byMeter[i] = c
		}
		if l := to.longest; l == nil || isMoney(c) && !isMoney(l) || isMoney(c) == isMoney(l) && c.GetWindowEndUs() > l.GetWindowEndUs() {
			to.longest = c
		}
	}
	if d := e.GetDecision(); !d.GetReserved() {
		usage := d.GetUsage()
		if d == nil {
			usage = e.GetImported().GetUsage()
		}
		to.byMeter = slices.DeleteFunc(to.byMeter, func(c *ledgerv1.Charge) bool {
			return slices.ContainsFunc(usage, func(a *ledgerv1.Amount) bool { return a.GetMeter() == c.GetMeter() && a.GetUnits() == c.GetUnits() })
		})
	}
	return to
}

func (r *entryRow) chargedMeters() []*ledgerv1.Charge { return r.charged.byMeter }

func (r *entryRow) chargedVersion() uint32 {
	if c := r.charged.longest; c != nil {
		return c.GetTerms().GetPolicyVersion()
	}
	return r.GetPolicyVersion()
}

func (r *entryRow) chargedDay() time.Time {
	if c := r.charged.longest; c != nil {
		return policy.Day(c.GetDay()).Time()
	}
	return micros(r.entry.GetTimeUs()).Truncate(24 * time.Hour)
}

func (r *entryRow) chargedUntil() time.Time {
	if c := r.charged.longest; c != nil {
		return micros(c.GetWindowEndUs())
	}
	return r.chargedDay().Add(24 * time.Hour)
}
