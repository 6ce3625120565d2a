package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"time"

	ch "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/ext"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// accountsPerQuery bounds the memory of one batched read.
const accountsPerQuery = 20_000

// touchOverlap is how far a cursor looks back. A row is stamped when its insert begins and seen when
// it ends; the recorder repeats an insert that took so long that a reader may have passed it.
const touchOverlap = 4 * time.Second

const (
	accountColumns = `tenant, limit_name, subject, shadow, toUnixTimestamp64Micro(window_start), toUnixTimestamp64Micro(window_end)`
	termsColumns   = `toUnixTimestamp64Micro(terms_since), policy_version, plan, quota, borrow_max, repay, overage_max`
	// The test of the tenant alone is what the primary keys can use.
	inWanted = `tenant IN (SELECT tenant FROM wanted)
		AND (tenant, limit_name, subject, shadow, window_start, window_end) IN
		(SELECT tenant, limit_name, subject, shadow, window_start, window_end FROM wanted)`
)

func intoAccount(a *ledger.AccountWindow) []any {
	return []any{&a.Tenant, &a.Limit, &a.Subject, &a.Shadow, (*int64)(&a.Window.Start), (*int64)(&a.Window.End)}
}

func intoUsage(u *ledger.Usage) []any {
	t := &u.Terms
	return []any{(*int64)(&t.Since), &t.PolicyVersion, &t.Plan, &t.Quota, &t.BorrowMax, &t.Repay, &t.OverageMax, &u.Used, &u.Approximate, &u.Granted}
}

// instant is an instant in SQL.
func instant(i policy.Instant) string {
	return fmt.Sprintf("fromUnixTimestamp64Micro(toInt64(%d), 'UTC')", i)
}

// CounterEpoch names one life of one counter.
type CounterEpoch struct {
	ledger.AccountWindow
	Epoch ledger.Epoch
}

// eachWanted is each for a query that reads the given counters from the table `wanted`.
func (s *Store) eachWanted(ctx context.Context, wanted []CounterEpoch, query string, args, into []any, visit func() error) error {
	for chunk := range slices.Chunk(wanted, accountsPerQuery) {
		table, err := ext.NewTable("wanted",
			ext.Column("tenant", "String"), ext.Column("limit_name", "String"), ext.Column("subject", "String"),
			ext.Column("shadow", "Bool"), ext.Column("window_start", "DateTime64(6, 'UTC')"),
			ext.Column("window_end", "DateTime64(6, 'UTC')"), ext.Column("epoch", "UInt64"))
		if err != nil {
			return err
		}
		for _, w := range chunk {
			err := table.Append(w.Tenant, w.Limit, w.Subject, w.Shadow, w.Window.Start.Time(), w.Window.End.Time(), uint64(w.Epoch))
			if err != nil {
				return err
			}
		}
		if err := s.each(ch.Context(ctx, ch.WithExternalTable(table)), query, args, into, visit); err != nil {
			return err
		}
	}
	return nil
}

// inNoEpoch lists each account window once.
func inNoEpoch(accounts []ledger.AccountWindow) []CounterEpoch {
	seen := make(map[ledger.AccountWindow]bool, len(accounts))
	wanted := make([]CounterEpoch, 0, len(accounts))
	for _, a := range accounts {
		if !seen[a] {
			seen[a] = true
			wanted = append(wanted, CounterEpoch{AccountWindow: a})
		}
	}
	return wanted
}

// endingAfter is a condition that spares a read the daily totals of windows before all wanted ones.
func endingAfter(wanted []CounterEpoch) string {
	earliest := policy.Forever
	for _, w := range wanted {
		earliest = min(earliest, w.Window.End)
	}
	return "window_end >= " + instant(earliest)
}

// Total is what the ledger knows of one counter.
type Total struct {
	// Outside is the net units that the region used outside the epoch, and Inside those within it.
	// Every unit is outside epoch 0.
	Outside, Inside int64
	// Granted is the sum of the window's top-ups, in all regions.
	Granted int64
}

// Totals returns a total for each counter, in order. An account window may be named only once.
func (s *Store) Totals(ctx context.Context, region string, counters []CounterEpoch) ([]Total, error) {
	found := make(map[ledger.AccountWindow]Total, len(counters))
	var account ledger.AccountWindow
	var total Total
	err := s.eachWanted(ctx, counters, `
		WITH epoch != 0 AND (tenant, limit_name, subject, shadow, window_start, window_end, epoch) IN (SELECT * FROM wanted) AS inside,
			region = $1 OR $1 = '' AS there
		SELECT `+accountColumns+`, sumIf(used, there AND NOT inside), sumIf(used, there AND inside), sum(granted)
		FROM usage_totals WHERE `+inWanted+` AND `+endingAfter(counters)+` GROUP BY ALL`,
		[]any{region}, append(intoAccount(&account), &total.Outside, &total.Inside, &total.Granted),
		func() error { found[account] = total; return nil })
	if err != nil {
		return nil, s.failed("read totals", err)
	}
	totals := make([]Total, len(counters))
	for i, c := range counters {
		totals[i] = found[c.AccountWindow]
	}
	return totals, nil
}

// Usage returns each account window's usage by terms, over all regions, in order.
func (s *Store) Usage(ctx context.Context, accounts []ledger.AccountWindow) ([][]ledger.Usage, error) {
	found := make(map[ledger.AccountWindow][]ledger.Usage, len(accounts))
	wanted := inNoEpoch(accounts)
	var account ledger.AccountWindow
	var u ledger.Usage
	err := s.eachWanted(ctx, wanted, `
		SELECT `+accountColumns+`, `+termsColumns+`, sum(used), sum(approximate), sum(granted)
		FROM usage_totals WHERE `+inWanted+` AND `+endingAfter(wanted)+` GROUP BY ALL ORDER BY ALL`,
		nil, append(intoAccount(&account), intoUsage(&u)...),
		func() error { found[account] = append(found[account], u); return nil })
	if err != nil {
		return nil, s.failed("read usage", err)
	}
	usage := make([][]ledger.Usage, len(accounts))
	for i, a := range accounts {
		usage[i] = found[a]
	}
	return usage, nil
}

// OpenWindows lists the account windows that have usage in any region and end after the instant.
func (s *Store) OpenWindows(ctx context.Context, at policy.Instant) ([]ledger.AccountWindow, error) {
	var accounts []ledger.AccountWindow
	var account ledger.AccountWindow
	err := s.each(ctx, `SELECT DISTINCT `+accountColumns+` FROM usage_totals WHERE window_end > `+instant(at)+` ORDER BY ALL`,
		nil, intoAccount(&account), func() error { accounts = append(accounts, account); return nil })
	return accounts, s.failed("list open windows", err)
}

// Cursor is a place in the order in which ClickHouse received tallies. Zero is the beginning.
type Cursor int64

// Touch is an account window that got tallies.
type Touch struct {
	ledger.AccountWindow
	// Unseen says that one may hold what Redis never counted: degraded or imported usage, a settlement or a top-up.
	Unseen bool
	// Repays says that the terms of one repay what is borrowed.
	Repays bool
}

// Touched lists the account windows that end after endsAfter and got a tally since the cursor, in
// any region. Calls that follow each other within a few seconds may list the same one again.
func (s *Store) Touched(ctx context.Context, since Cursor, endsAfter policy.Instant) ([]Touch, Cursor, error) {
	now, err := s.now(ctx)
	if err != nil {
		return nil, since, err
	}
	var touches []Touch
	var t Touch
	err = s.each(ctx, `SELECT `+accountColumns+`, toBool(max(epoch = 0 OR granted != 0 OR startsWith(name, 'ticket:'))), max(repay)
		FROM tallies WHERE inserted_at > `+instant(policy.Instant(since))+` AND window_end > `+instant(endsAfter)+` GROUP BY ALL ORDER BY ALL`,
		nil, append(intoAccount(&t.AccountWindow), &t.Unseen, &t.Repays), func() error { touches = append(touches, t); return nil })
	if err != nil {
		return nil, since, s.failed("list touched accounts", err)
	}
	return touches, Cursor(now.Add(-touchOverlap)), nil
}

// now reads the server's clock, which stamps inserts and folds.
func (s *Store) now(ctx context.Context) (policy.Instant, error) {
	var now time.Time
	err := s.conn.QueryRow(ctx, `SELECT now64(6)`).Scan(&now)
	return policy.InstantOf(now), s.failed("read the clock", err)
}
