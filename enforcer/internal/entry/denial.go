package entry

import (
	"quotaledger/enforcer/internal/claim"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// describeDenial writes the numbers of the claim that refused a check. It leaves out those that the enforcer did not know.
func describeDenial(d *ledgerv1.Denial, s *claim.Set, c *claim.Claim) {
	limit := c.Applied.Limit
	*d = ledgerv1.Denial{Cause: c.Cause, Subject: c.Applied.Subject, Shared: limit.Shared, Scope: scopeOf(s, c), Asked: c.Need, Size: limit.Units}
	if c.Kind != counter.Slots {
		d.Meter, d.Currency, d.PeriodUs = limit.Meter, limit.Currency, limit.Every.Microseconds()
	}
	if c.Kind == counter.Quota {
		d.WindowStartUs, d.WindowEndUs = int64(c.Window.Start), int64(c.Window.End)
		d.Size, d.BorrowMax, d.OverageMax = c.Terms.Quota, c.Terms.BorrowMax, c.Terms.OverageMax
	}
	switch c.Cause {
	case ledgerv1.DenialCause_DENIAL_CAUSE_UNSPECIFIED, ledgerv1.DenialCause_DENIAL_CAUSE_SHARE:
		d.Remaining = c.Remaining
	case ledgerv1.DenialCause_DENIAL_CAUSE_ALLOWANCE:
		d.Remaining = c.Remaining
		fallthrough
	default:
		// No counter was asked. Of an earlier count only a quota's still means something.
		if c.Kind == counter.Quota && c.State != nil {
			d.SeenUs = int64(c.State.Snapshot().Seen.At)
		}
		d.Uncounted = d.SeenUs == 0
	}
	if !d.Uncounted {
		d.Cap, d.Used, d.Granted, d.Credited, d.Repaid = max(0, c.Cap-c.Offset), c.Used, c.Granted, c.Credited, c.Repaid
	}
}

func scopeOf(s *claim.Set, c *claim.Claim) ledgerv1.DenialScope {
	switch {
	case c.Local, c.Cause == ledgerv1.DenialCause_DENIAL_CAUSE_SHARE:
		return ledgerv1.DenialScope_DENIAL_SCOPE_ENFORCER
	case c.Split, c.Applied.Limit.Scope == policy.ScopeRegion && len(s.Principal().Regions) > 0:
		return ledgerv1.DenialScope_DENIAL_SCOPE_REGION
	}
	return ledgerv1.DenialScope_DENIAL_SCOPE_UNSPECIFIED
}
