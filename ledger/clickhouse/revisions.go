package clickhouse

import (
	"context"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// Revision is a statement as the biller closed or revised it.
type Revision struct {
	ledger.Statement
	// Number counts from 1, the close.
	Number uint32
	// RepayUnits is what this revision adds to the `repaid` of the account's window that starts at
	// RepayWindowStart. It is negative if the revision lowers what was borrowed.
	RepayUnits       int64
	RepayWindowStart policy.Instant
	ClosedAt         policy.Instant
	EventID          string
	// Currency is set for a money limit.
	Currency string
}

// InsertRevisions stores closed statements. The same revision twice is one.
func (s *Store) InsertRevisions(ctx context.Context, revisions []Revision) error {
	rows := make([][]any, len(revisions))
	for i, r := range revisions {
		rows[i] = []any{
			r.Tenant, r.Limit, r.Subject, r.Window.Start.Time(), r.Window.End.Time(), r.Number,
			r.Quota, r.Granted, r.Repaid, r.Used, r.Included, r.Borrowed, r.Overage, r.Excess, r.Approximate,
			r.RepayUnits, r.RepayWindowStart.Time(), r.ClosedAt.Time(), r.EventID, r.Currency, r.Credited,
		}
	}
	return s.Insert(ctx, `statement_revisions (tenant, limit_name, subject, window_start, window_end, revision,
		quota, granted, repaid, used, included, borrowed, overage, excess, approximate,
		repay_units, repay_window_start, closed_at, event_id, currency, credited)`, rows)
}
