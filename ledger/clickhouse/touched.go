package clickhouse

import (
	"context"
	"strconv"
	"time"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// Cursor is a place in the order in which ClickHouse received tallies. Zero is the beginning.
type Cursor int64

// Touch is an account window that got tallies.
type Touch struct {
	ledger.AccountWindow
	// Unseen says that one of the tallies may hold what Redis never counted: degraded or imported usage, a settlement or a top-up.
	Unseen bool
	// Repays says that the terms of one of the tallies repay what is borrowed.
	Repays bool
	// Degraded says that one of the tallies was admitted without Redis.
	Degraded bool
	// From is the earliest time that the tallies' windows and terms allow. It is 0 if one of them is a top-up.
	From policy.Instant
	// Routine says that each of the tallies is routine under the call's TouchFilter.
	Routine bool
}

// TouchFilter picks the tallies that Touches looks at.
type TouchFilter struct {
	// EndsAfter leaves out the windows that end by then.
	EndsAfter policy.Instant
	// RoutineAfter, unless it is 0, makes a tally routine if it is from a later time, Redis granted all of it in
	// a known epoch, its terms repay nothing, and its stream has never been abandoned.
	RoutineAfter policy.Instant
	// WithRoutine is false to leave routine tallies out.
	WithRoutine bool
}

// Touched lists the account windows that end after endsAfter and got a tally since the cursor, in
// any region. Calls that follow each other within a few seconds may list the same one again.
// Given a cursor that this Store returned, it misses no tally, however slow its insert or wrong the clock.
func (s *Store) Touched(ctx context.Context, since Cursor, endsAfter policy.Instant) ([]Touch, Cursor, error) {
	return s.Touches(ctx, since, TouchFilter{EndsAfter: endsAfter})
}

// Touches is Touched with a filter.
func (s *Store) Touches(ctx context.Context, since Cursor, filter TouchFilter) ([]Touch, Cursor, error) {
	from, next, err := s.db().Poll(ctx, chsql.Cursor(since))
	if err != nil {
		return nil, since, err
	}
	routine, where := `false`, chsql.NewSince(from)+` AND window_end > `+chsql.Instant(filter.EndsAfter)
	if filter.RoutineAfter != 0 {
		routine = `NOT unseen AND NOT repay AND epoch < ` + strconv.FormatUint(uint64(ledger.FirstUnconfirmed), 10) + `
			AND time > ` + chsql.Instant(filter.RoutineAfter) + ` AND stream NOT IN (SELECT stream FROM abandonment_records)`
		if !filter.WithRoutine {
			routine, where = `false`, where+` AND NOT (`+routine+`)`
		}
	}
	touches, err := chsql.All(ctx, s.db(), "list touched accounts", `
		WITH epoch = 0 OR approximate OR granted != 0 OR startsWith(name, 'ticket:') AS unseen
		SELECT `+chsql.AccountColumns+`, toBool(max(unseen)), max(repay), max(approximate),
			min(if(granted != 0, 0, toUnixTimestamp64Micro(greatest(window_start, terms_since)))), toBool(min(`+routine+`))
		FROM tallies WHERE `+where+` GROUP BY ALL ORDER BY ALL`,
		nil, func(t *Touch) []any {
			return append(chsql.IntoAccount(&t.AccountWindow), &t.Unseen, &t.Repays, &t.Degraded, (*int64)(&t.From), &t.Routine)
		})
	if err != nil {
		return nil, since, err
	}
	return touches, Cursor(next), nil
}

// NothingNew reports, with one small query, that no tally has come since a cursor that this Store returned.
func (s *Store) NothingNew(ctx context.Context, since Cursor) (bool, error) {
	return s.db().NothingNew(ctx, "tallies", chsql.Cursor(since))
}

// Recently lists the account windows that got a tally within the given time, and end after the instant.
func (s *Store) Recently(ctx context.Context, within time.Duration, endsAfter policy.Instant) ([]ledger.AccountWindow, error) {
	now, err := s.db().Now(ctx)
	if err != nil {
		return nil, err
	}
	touches, _, err := s.Touched(ctx, Cursor(now.Add(-within)), endsAfter)
	accounts := make([]ledger.AccountWindow, len(touches))
	for i, t := range touches {
		accounts[i] = t.AccountWindow
	}
	return accounts, err
}
