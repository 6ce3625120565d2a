package clickhouse

import (
	"context"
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
}

// Touched lists the account windows that end after endsAfter and got a tally since the cursor, in
// any region. Calls that follow each other within a few seconds may list the same one again.
// Given a cursor that this Store returned, it misses no tally, however slow its insert or wrong the clock.
func (s *Store) Touched(ctx context.Context, since Cursor, endsAfter policy.Instant) ([]Touch, Cursor, error) {
	from, next, err := s.db().Poll(ctx, chsql.Cursor(since))
	if err != nil {
		return nil, since, err
	}
	touches, err := chsql.All(ctx, s.db(), "list touched accounts", `
		SELECT `+chsql.AccountColumns+`, toBool(max(epoch = 0 OR approximate OR granted != 0 OR startsWith(name, 'ticket:'))), max(repay), max(approximate),
			min(if(granted != 0, 0, toUnixTimestamp64Micro(greatest(window_start, terms_since))))
		FROM tallies WHERE `+chsql.NewSince(from)+` AND window_end > `+chsql.Instant(endsAfter)+` GROUP BY ALL ORDER BY ALL`,
		nil, func(t *Touch) []any {
			return append(chsql.IntoAccount(&t.AccountWindow), &t.Unseen, &t.Repays, &t.Degraded, (*int64)(&t.From))
		})
	if err != nil {
		return nil, since, err
	}
	return touches, Cursor(next), nil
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
