package enforcer

import (
	"time"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// Reason says why a check was answered as it was.
type Reason string

// The reasons of the check API. Every reason but ReasonOK is a refusal.
const (
	ReasonOK            Reason = "ok"
	ReasonRate          Reason = "rate"
	ReasonConcurrency   Reason = "concurrency"
	ReasonQuota         Reason = "quota"
	ReasonQueueTimeout  Reason = "queue_timeout"
	ReasonSuspended     Reason = "suspended"
	ReasonBlocked       Reason = "blocked"
	ReasonUnknownTenant Reason = "unknown_tenant"
	ReasonUnpriced      Reason = "unpriced"
	ReasonNoPolicy      Reason = "no_policy"
	ReasonUnavailable   Reason = "unavailable"
)

// Answer is one decision. The caller owns it and may pass it again, which reuses its slices.
type Answer struct {
	Allowed bool
	Reason  Reason
	// DeniedBy names the limit that gave the reason, if one did. For ReasonBlocked it is the block's id.
	DeniedBy string
	// Detail tells an operator what is wrong when the reason is ReasonUnavailable or ReasonUnpriced.
	Detail string
	// ID has Seq 0 if the journal refused the decision. While the journal is nearly full, a repeated
	// denial has the ID of the first like it.
	ID            ledger.EntryID
	PolicyVersion uint32
	Plan          string
	Headers       policy.HeaderStyle
	Degraded      bool
	// RetryAfter is how long until the call would fit every limit. It is zero unless waiting is known to help.
	RetryAfter time.Duration
	Queued     time.Duration
	// Ticket is set if the check reserved or holds a slot.
	Ticket string
	// Repeat says that a counter knew the idempotency key, so the check was allowed and took nothing.
	Repeat bool
	// Dropped says that the caller had gone, or its deadline had passed, before the check was recorded.
	// The check took nothing and has no entry, and its reason is ReasonUnavailable.
	Dropped bool
	// Limits has an element for each account that applied, soft and shadow ones too.
	Limits []LimitStatus
	// Parts has an element for each part given to CheckParts.
	Parts []PartStatus
}

// LimitStatus is one account after a decision.
type LimitStatus struct {
	// Limit gives the name, kind, meter and mode.
	Limit *policy.Limit
	// Max is a rate's number, a concurrency's slots or a quota's cap.
	Max       int64
	Remaining int64
	// Reset is the time until the account is whole again or, if it is Over and the call will ever fit, until it would.
	Reset time.Duration
	// Window is a rate's period or the length of a quota's window; zero for slots and lifetime quotas.
	Window time.Duration
	// Over says that the call did not fit. Only a limit in enforce mode denies for that.
	Over bool
}

// PartStatus is what one part of a check met.
type PartStatus struct {
	// Reason is ReasonOK unless this part's own tenant or limits refused the call.
	Reason Reason
	// Limit is the index in Answer.Limits of the limit that refused the part or else has the least
	// remaining, or -1 if none matched.
	Limit int
	// Limits are the indexes of all that it matched.
	Limits []int
	// Unlimited are the limits that it matched and that count nothing.
	Unlimited []*policy.Limit
}

// SettleReason says what a settlement did.
type SettleReason string

// Only SettleOK changes anything. A forged ticket is a *policy.FieldError.
const (
	SettleOK       SettleReason = "ok"
	SettleRepeated SettleReason = "repeated"
	SettleExpired  SettleReason = "expired"
)

// Settled is the result of Settle.
type Settled struct {
	Reason SettleReason
	// Decision gave out the ticket.
	Decision ledger.EntryID
	// Unpriced is a meter of the real usage that has no price, or is empty. The rest was charged, and that is flagged.
	Unpriced string
}

// Usage is a tenant's quotas in their current windows, as Redis counts them.
type Usage struct {
	// Reason is ReasonOK, or why the tenant has no quotas to show.
	Reason        Reason
	Plan          string
	PolicyVersion uint32
	// Degraded says that Redis is unproven, so the counts may be low.
	Degraded bool
	Quotas   []QuotaUsage
}

// QuotaUsage is one account in its current window.
type QuotaUsage struct {
	ledger.AccountWindow
	Meter string
	// Currency is set for a money meter, whose numbers are billionths of its unit.
	Currency                    string
	Quota, Cap, Used, Remaining int64
	// Credit is what lasting grants have left. It is nil for an account that has none, and while that is not known.
	Credit *int64
	// Reset is zero for a lifetime quota.
	Reset time.Duration
	policy.Split
}
