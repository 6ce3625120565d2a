package clickhouse

import (
	"cmp"
	"slices"
	"time"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// entryRow is a row of `entries`. Settlements, imported rows and adjustments use the columns of a decision that fit them.
type entryRow struct {
	entry *Delivery
	*ledgerv1.Decision
	reference string
	charged   charged
}

func newEntryRow(d *Delivery) entryRow {
	if s := d.GetSettlement(); s != nil {
		row := entryRow{d, &ledgerv1.Decision{Usage: s.GetUsage()}, s.GetDecisionId(), chargedBy(d.Entry)}
		if s.GetExpired() {
			row.Reason = "expired"
		}
		return row
	}
	if d.GetDecision() != nil {
		return entryRow{d, d.GetDecision(), "", chargedBy(d.Entry)}
	}
	a := d.GetAdjustment()
	u := cmp.Or(d.GetImported(), a.GetVoids())
	return entryRow{d, &ledgerv1.Decision{
		App: u.GetApp(), Endpoint: u.GetEndpoint(), Method: u.GetMethod(), Usage: u.GetUsage(), Attributes: u.GetAttributes(),
		TraceId: u.GetTraceId(), Plan: u.GetPlan(), PolicyVersion: u.GetPolicyVersion(),
	}, cmp.Or(u.GetId(), a.GetId(), a.GetExpires().GetGrantId()), chargedBy(d.Entry)}
}

var counterSources = map[ledgerv1.CounterSource]string{
	ledgerv1.CounterSource_COUNTER_SOURCE_UNSPECIFIED: "none",
	ledgerv1.CounterSource_COUNTER_SOURCE_LOCAL:       "local",
	ledgerv1.CounterSource_COUNTER_SOURCE_CACHE:       "cache",
	ledgerv1.CounterSource_COUNTER_SOURCE_LEASE:       "lease",
	ledgerv1.CounterSource_COUNTER_SOURCE_REDIS:       "redis",
	ledgerv1.CounterSource_COUNTER_SOURCE_ALLOWANCE:   "allowance",
}

var entryColumns = []column[entryRow]{
	field("time", func(r *entryRow) time.Time { return micros(r.entry.GetTimeUs()) }),
	field("stream", func(r *entryRow) string { return r.entry.GetStream() }),
	field("seq", func(r *entryRow) uint64 { return r.entry.GetSeq() }),
	field("lead_ms", func(r *entryRow) int64 { return r.entry.leadMillis() }),
	field("kind", func(r *entryRow) string { return r.entry.kind() }),
	field("region", func(r *entryRow) string { return r.entry.GetRegion() }),
	field("enforcer", func(r *entryRow) string { return r.entry.GetEnforcer() }),
	field("tenant", func(r *entryRow) string { return r.entry.GetTenant() }),
	field("reference", func(r *entryRow) string { return r.reference }),
	field("name", func(r *entryRow) string { return r.entry.GetName() }),
	field("basis", func(r *entryRow) uint64 { return r.entry.GetBasis() }),
	field("actor", func(r *entryRow) string {
		return cmp.Or(r.entry.GetAdjustment().GetActor(), r.entry.GetSettlement().GetActor())
	}),
	field("actor_reason", func(r *entryRow) string {
		return cmp.Or(r.entry.GetAdjustment().GetReason(), r.entry.GetSettlement().GetReason())
	}),
	field("line", func(r *entryRow) uint64 { return r.entry.GetImported().GetLine() }),
	field("content", func(r *entryRow) uint64 { return r.entry.GetImported().GetContent() }),
	field("ambiguous", (*entryRow).GetAmbiguous),
	field("counter_source", func(r *entryRow) string { return counterSources[r.GetCounterSource()] }),
	field("calls", func(r *entryRow) uint32 { return max(1, r.GetCalls()) }),
	field("app", (*entryRow).GetApp),
	field("endpoint", (*entryRow).GetEndpoint),
	field("method", (*entryRow).GetMethod),
	field("plan", (*entryRow).GetPlan),
	field("allowed", (*entryRow).GetAllowed),
	field("reason", (*entryRow).GetReason),
	field("denied_by", (*entryRow).GetDeniedBy),
	field("degraded", (*entryRow).GetDegraded),
	field("policy_version", (*entryRow).GetPolicyVersion),
	field("queued_ms", (*entryRow).GetQueuedMs),
	field("queued_by", (*entryRow).GetQueuedBy),
	field("priority", (*entryRow).GetPriority),
	field("reserved", (*entryRow).GetReserved),
	field("repeat", (*entryRow).GetRepeat),
	field("estimated", func(r *entryRow) bool { return r.entry.GetSettlement().GetEstimated() }),
	field("failed", func(r *entryRow) bool { return r.entry.GetSettlement().GetFailed() }),
	field("trace_id", (*entryRow).GetTraceId),
	list("limits", (*entryRow).GetLimits, itself),
	list("shadow_denied_by", (*entryRow).GetShadowDeniedBy, itself),
	list("soft_exceeded", (*entryRow).GetSoftExceeded, itself),
	list("usage_meters", (*entryRow).GetUsage, (*ledgerv1.Amount).GetMeter),
	list("usage_units", (*entryRow).GetUsage, (*ledgerv1.Amount).GetUnits),
	list("attribute_keys", (*entryRow).GetAttributes, (*ledgerv1.Attribute).GetKey),
	list("attribute_values", (*entryRow).GetAttributes, (*ledgerv1.Attribute).GetValue),
	list("charged_meters", (*entryRow).chargedMeters, (*ledgerv1.Charge).GetMeter),
	list("charged_units", (*entryRow).chargedMeters, (*ledgerv1.Charge).GetUnits),
	field("charged_version", (*entryRow).chargedVersion),
	field("charged_day", (*entryRow).chargedDay),
	field("charged_until", (*entryRow).chargedUntil),
	field("denial_cause", (*entryRow).denialCause),
	field("denial_scope", (*entryRow).denialScope),
	field("denial_subject", func(r *entryRow) string { return r.GetDenial().GetSubject() }),
	field("denial_meter", func(r *entryRow) string { return r.GetDenial().GetMeter() }),
	field("denial_currency", func(r *entryRow) string { return r.GetDenial().GetCurrency() }),
	list("denial_numbers", (*entryRow).denialNumbers, itself),
}

// chargeRow is a row of `entry_charges` or of `tallies`.
type chargeRow struct {
	entry *Delivery
	*ledgerv1.Charge
	// place is the charge's position among those of its entry.
	place uint16
	// cancels is set on a row that only replaces a settlement's repeats on that day.
	cancels *policy.Day
}

func (r *chargeRow) named() bool { return r.GetTally().GetName() != "" }

// chargeColumns are those that both tables have.
var chargeColumns = []column[chargeRow]{
	field("time", func(r *chargeRow) time.Time { return micros(r.entry.GetTimeUs()) }),
	field("stream", func(r *chargeRow) string { return r.entry.GetStream() }),
	field("seq", func(r *chargeRow) uint64 { return r.entry.GetSeq() }),
	field("region", func(r *chargeRow) string { return r.entry.GetRegion() }),
	field("tenant", (*chargeRow).GetTenant),
	field("limit_name", (*chargeRow).GetLimit),
	field("subject", (*chargeRow).GetSubject),
	field("shadow", (*chargeRow).GetShadow),
	field("window_start", func(r *chargeRow) time.Time { return micros(r.GetWindowStartUs()) }),
	field("window_end", func(r *chargeRow) time.Time { return micros(r.GetWindowEndUs()) }),
	field("day", func(r *chargeRow) time.Time { return policy.Day(r.GetDay()).Time() }),
	field("meter", (*chargeRow).GetMeter),
	field("granted", (*chargeRow).GetGranted),
	field("approximate", (*chargeRow).GetApproximate),
	field("terms_since", func(r *chargeRow) time.Time { return micros(r.GetTerms().GetSinceUs()) }),
	field("policy_version", func(r *chargeRow) uint32 { return r.GetTerms().GetPolicyVersion() }),
	field("plan", func(r *chargeRow) string { return r.GetTerms().GetPlan() }),
	field("quota", func(r *chargeRow) int64 { return r.GetTerms().GetQuota() }),
	field("borrow_max", func(r *chargeRow) int64 { return r.GetTerms().GetBorrowMax() }),
	field("repay", func(r *chargeRow) bool { return r.GetTerms().GetRepay() }),
	field("overage_max", func(r *chargeRow) int64 { return r.GetTerms().GetOverageMax() }),
	list("priced_terms", (*chargeRow).GetPriced, (*ledgerv1.PricedUsage).GetTerm),
	list("priced_prices", (*chargeRow).GetPriced, (*ledgerv1.PricedUsage).GetUnitPrice),
}

var rawChargeColumns = slices.Concat(chargeColumns, []column[chargeRow]{
	field("place", func(r *chargeRow) uint16 { return r.place }),
	field("lead_ms", func(r *chargeRow) int64 { return r.entry.leadMillis() }),
	field("kind", func(r *chargeRow) string { return r.entry.kind() }),
	field("settles", func(r *chargeRow) string { return r.entry.GetSettlement().GetDecisionId() }),
	field("units", (*chargeRow).GetUnits),
	list("priced_quantities", (*chargeRow).GetPriced, (*ledgerv1.PricedUsage).GetQuantity),
	field("named", (*chargeRow).named),
	field("tally_name", func(r *chargeRow) string { return r.GetTally().GetName() }),
	field("tally_first_seq", (*chargeRow).firstSeq),
})
