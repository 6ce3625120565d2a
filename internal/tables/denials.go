package tables

import (
	"context"
	"time"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

// Denial is a row of the view `denials`: the numbers of the account that refused a call, as the enforcer saw them.
// A pointer is nil where the enforcer did not know the value, or the limit has none.
type Denial struct {
	Cause    string `json:"cause"`
	Kind     string `json:"limit_kind"`
	Subject  string `json:"subject"`
	Shared   bool   `json:"shared"`
	Scope    string `json:"scope"`
	Meter    string `json:"meter"`
	Currency string `json:"currency,omitempty"`

	Asked     int64  `json:"asked"`
	Remaining *int64 `json:"remaining"`
	// Used and Cap are both set, or neither. SeenAt is set if they are of an earlier time than the call's.
	Used   *int64     `json:"used"`
	Cap    *int64     `json:"cap"`
	SeenAt *time.Time `json:"seen_at,omitempty"`

	Size          int64   `json:"size"`
	PeriodSeconds float64 `json:"period_seconds,omitempty"`

	WindowStart *time.Time `json:"window_start,omitempty"`
	WindowEnd   *time.Time `json:"window_end,omitempty"`
	Granted     int64      `json:"granted,omitempty"`
	Credited    int64      `json:"credited,omitempty"`
	Repaid      int64      `json:"repaid,omitempty"`
	BorrowMax   int64      `json:"borrow_max,omitempty"`
	OverageMax  int64      `json:"overage_max,omitempty"`
}

// DenialOf returns the numbers that refused a call, or nil if its entry has none.
func (t Tables) DenialOf(ctx context.Context, d clickhouse.Decision) (*Denial, error) {
	return first(chsql.All(ctx, t.db, "look up the numbers that denied "+d.ID, `
		SELECT cause, limit_kind, subject, shared, scope, meter, currency, ifNull(asked, 0), remaining, used, cap, seen_at,
			ifNull(size, 0), ifNull(period_seconds, 0), window_start, window_end,
			ifNull(granted, 0), ifNull(credited, 0), ifNull(repaid, 0), ifNull(borrow_max, 0), ifNull(overage_max, 0)
		FROM denials WHERE tenant = $1 AND time = `+chsql.Instant(policy.InstantOf(d.Time))+` AND decision_id = $2 AND cause != ''`,
		[]any{d.Tenant, d.ID}, func(n *Denial) []any {
			return []any{
				&n.Cause, &n.Kind, &n.Subject, &n.Shared, &n.Scope, &n.Meter, &n.Currency, &n.Asked, &n.Remaining, &n.Used, &n.Cap, &n.SeenAt,
				&n.Size, &n.PeriodSeconds, &n.WindowStart, &n.WindowEnd, &n.Granted, &n.Credited, &n.Repaid, &n.BorrowMax, &n.OverageMax,
			}
		}))
}
