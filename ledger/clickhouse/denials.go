package clickhouse

import ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"

var denialCauses = map[ledgerv1.DenialCause]string{
	ledgerv1.DenialCause_DENIAL_CAUSE_UNSPECIFIED: "limit",
	ledgerv1.DenialCause_DENIAL_CAUSE_QUEUE:       "queue",
	ledgerv1.DenialCause_DENIAL_CAUSE_RISK:        "risk",
	ledgerv1.DenialCause_DENIAL_CAUSE_EXPIRED:     "expired",
	ledgerv1.DenialCause_DENIAL_CAUSE_ALLOWANCE:   "allowance",
	ledgerv1.DenialCause_DENIAL_CAUSE_SHARE:       "share",
	ledgerv1.DenialCause_DENIAL_CAUSE_FAULT:       "fault",
}

func (r *entryRow) denialCause() string {
	if r.GetDenial() == nil {
		return ""
	}
	return denialCauses[r.GetDenial().GetCause()]
}

func (r *entryRow) denialScope() string {
	switch r.GetDenial().GetScope() {
	case ledgerv1.DenialScope_DENIAL_SCOPE_REGION:
		return "region"
	case ledgerv1.DenialScope_DENIAL_SCOPE_ENFORCER:
		return "enforcer"
	default:
		return ""
	}
}

// denialNumbers is in the order in which the view `denials` reads them. A new one goes at the end.
func (r *entryRow) denialNumbers() []int64 {
	d := r.GetDenial()
	if d == nil {
		return nil
	}
	return []int64{
		d.GetAsked(), d.GetRemaining(), d.GetUsed(), d.GetCap(), d.GetSize(), d.GetPeriodUs(), d.GetWindowStartUs(), d.GetWindowEndUs(),
		d.GetGranted(), d.GetCredited(), d.GetRepaid(), d.GetBorrowMax(), d.GetOverageMax(), d.GetSeenUs(), oneIf(d.GetUncounted()), oneIf(d.GetShared()),
	}
}

func oneIf(set bool) int64 {
	if set {
		return 1
	}
	return 0
}
