package tables

import (
	"context"
	"time"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// Division is what the rows from one record of the shares topic have in common.
type Division struct {
	ledger.AccountWindow
	// Position is the record's offset plus one. Of a region's shares, the one with the highest holds.
	Position int64
	Time     policy.Instant
	// Whole is the units of the whole limit, which the regions divide.
	Whole int64
}

func (d Division) row(more ...any) []any {
	return append([]any{d.Tenant, d.Limit, d.Subject, d.Shadow, d.Window.Start.Time(), d.Window.End.Time(), d.Position, d.Time.Time(), d.Whole}, more...)
}

// ShareRecord is a region's units after a division, and at the opening of the window.
type ShareRecord struct {
	Division
	Region         string
	Units, Opening int64
}

// InsertShares stores rows of the view `shares`.
func (t Tables) InsertShares(ctx context.Context, shares []ShareRecord) error {
	rows := make([][]any, len(shares))
	for i, s := range shares {
		rows[i] = s.row(s.Region, s.Units, s.Opening)
	}
	return t.db.Insert(ctx, "share_records", rows)
}

// MoveRecord is units that a division moved from one region to another.
type MoveRecord struct {
	Division
	Lender, Borrower string
	Units            int64
	// Kind is "loan" or "return".
	Kind, Reason string
	Priority     int32
	// ReturnedAt is 0 until a loan is returned. Then the same move is stored again, with it set.
	ReturnedAt policy.Instant
}

// InsertMoves stores rows of the view `moves`.
func (t Tables) InsertMoves(ctx context.Context, moves []MoveRecord) error {
	rows := make([][]any, len(moves))
	for i, m := range moves {
		rows[i] = m.row(m.Lender, m.Borrower, m.Units, m.Kind, m.Reason, m.Priority, m.ReturnedAt.Time())
	}
	return t.db.Insert(ctx, "move_records", rows)
}

// enforcedOfTenant is ofWantedTenant without the shadow accounts.
const enforcedOfTenant = ` WHERE ` + ofWantedTenant + ` AND NOT shadow`

// Share is a region's part of an account's limit.
type Share struct {
	Tenant, Limit, Subject, Region string
	// Units are the region's now, and Opening at the start of the window. Of is the whole limit.
	Units, Opening, Of int64
	Moved              time.Time
}

// LatestShares lists the shares of a tenant, or of all if it is empty, in each account's latest window with a move.
func (t Tables) LatestShares(ctx context.Context, tenant string, page Page) ([]Share, error) {
	return list(ctx, t, "read shares", `SELECT tenant, limit_name, subject, region, units, opening_units, of_units, time
		FROM (SELECT * FROM shares`+enforcedOfTenant+` ORDER BY window_start DESC LIMIT 1 BY tenant, limit_name, subject, region)
		ORDER BY tenant, limit_name, subject, region`, chsql.Params{}.With("tenant", tenant), page,
		func(s *Share) []any {
			return []any{&s.Tenant, &s.Limit, &s.Subject, &s.Region, &s.Units, &s.Opening, &s.Of, &s.Moved}
		})
}

// Move is a move as a list shows it.
type Move struct {
	Time                   time.Time
	Tenant, Limit, Subject string
	Lender, Borrower       string
	Units                  int64
	Reason                 string
}

// LatestMoves lists the moves of a tenant, or of all if it is empty, latest first.
func (t Tables) LatestMoves(ctx context.Context, tenant string, most int) ([]Move, error) {
	return list(ctx, t, "read moves", `SELECT time, tenant, limit_name, subject, lender, borrower, units, reason
		FROM moves`+enforcedOfTenant+` ORDER BY time DESC`, chsql.Params{}.With("tenant", tenant), Page{Rows: most},
		func(m *Move) []any {
			return []any{&m.Time, &m.Tenant, &m.Limit, &m.Subject, &m.Lender, &m.Borrower, &m.Units, &m.Reason}
		})
}
