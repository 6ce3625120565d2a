package clickhouse

import (
	"context"
	"slices"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// accountsPerQuery bounds the memory of one batched read.
const accountsPerQuery = 20_000

// inWanted picks the rows of the account windows in the table `wanted`. It also tests the tenant
// alone, because that is the test that the primary keys can use.
const inWanted = `tenant IN (SELECT tenant FROM wanted)
	AND (tenant, limit_name, subject, shadow, window_start, window_end) IN
	(SELECT tenant, limit_name, subject, shadow, window_start, window_end FROM wanted)`

// ofWantedAccounts picks the rows of those accounts, in any window.
const ofWantedAccounts = `tenant IN (SELECT tenant FROM wanted) AND (tenant, limit_name, subject, shadow) IN (SELECT tenant, limit_name, subject, shadow FROM wanted)`

func intoUsage(u *ledger.Usage) []any {
	return append(chsql.IntoTerms(&u.Terms), &u.Used, &u.Approximate, &u.Granted)
}

// CounterEpoch names one life of one counter.
type CounterEpoch struct {
	ledger.AccountWindow
	Epoch ledger.Epoch
	// Span is when the epoch may have run takes. With the zero value, no units are Unconfirmed.
	Span policy.Window
}

var wantedColumns = []chsql.Column{
	{Name: "tenant", Type: "String"}, {Name: "limit_name", Type: "String"}, {Name: "subject", Type: "String"}, {Name: "shadow", Type: "Bool"},
	{Name: "window_start", Type: "DateTime64(6, 'UTC')"}, {Name: "window_end", Type: "DateTime64(6, 'UTC')"}, {Name: "epoch", Type: "UInt64"},
}

// eachWanted runs a query that reads the given counters from the table `wanted`, once for each accountsPerQuery of them.
func (s *Store) eachWanted(ctx context.Context, action string, wanted []CounterEpoch, query string, args, into []any, visit func() error) error {
	for chunk := range slices.Chunk(wanted, accountsPerQuery) {
		rows := make([][]any, len(chunk))
		for i, w := range chunk {
			rows[i] = []any{w.Tenant, w.Limit, w.Subject, w.Shadow, w.Window.Start.Time(), w.Window.End.Time(), uint64(w.Epoch)}
		}
		ctx, err := chsql.WithTable(ctx, "wanted", wantedColumns, rows)
		if err != nil {
			return s.db().Failed(action, err)
		}
		if err := s.db().Each(ctx, action, query, args, into, visit); err != nil {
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
	return "window_end >= " + chsql.Instant(earliest)
}

// Total is what the ledger knows of one counter.
type Total struct {
	// Outside is the net units that the region used outside the epoch, and Inside those within it.
	// Every unit is outside epoch 0.
	Outside, Inside int64
	// Granted is the sum of the window's top-ups, in all regions.
	Granted int64
	// Unconfirmed is the units that the epoch may or may not hold, and so are in neither Outside nor
	// Inside: those that are unconfirmed until an instant after the start of its Span, and before the end.
	Unconfirmed int64
	// UnconfirmedUntil is the latest of those instants, and 0 if there is none.
	UnconfirmedUntil policy.Instant
	// Written is the part of Outside that no enforcer charged: imports, events, corrections, voids and restatements.
	Written int64
}

// Add counts the net units that were charged with an epoch, in the total of a counter.
func (t *Total) Add(of CounterEpoch, epoch ledger.Epoch, units int64) {
	switch until := epoch.Unconfirmed(); {
	case epoch != 0 && epoch == of.Epoch:
		t.Inside += units
	case of.Span.Start < until && until < of.Span.End:
		t.Unconfirmed, t.UnconfirmedUntil = t.Unconfirmed+units, max(t.UnconfirmedUntil, until)
	default:
		t.Outside += units
	}
}

// Totals returns a total for each counter, in order. An account window may be named only once.
func (s *Store) Totals(ctx context.Context, region string, counters []CounterEpoch) ([]Total, error) {
	totals, _, err := s.totals(ctx, region, counters)
	return totals, err
}

// totals also returns how many rows each total sums.
func (s *Store) totals(ctx context.Context, region string, counters []CounterEpoch) ([]Total, []uint64, error) {
	places, earliest := make(map[ledger.AccountWindow]int, len(counters)), policy.Forever
	for i, c := range counters {
		if places[c.AccountWindow] = i; c.Span.End != 0 {
			earliest = min(earliest, c.Span.Start)
		}
	}
	totals, rows := make([]Total, len(counters)), make([]uint64, len(counters))
	var account ledger.AccountWindow
	var epoch, count uint64
	var used, written, granted int64
	// The epochs that are certainly outside come back as one, epoch 0.
	err := s.eachWanted(ctx, "read totals", counters, `
		WITH epoch >= toUInt64($2) OR (tenant, limit_name, subject, shadow, window_start, window_end, epoch) IN (SELECT * FROM wanted) AS apart,
			region = $1 OR $1 = '' AS there
		SELECT `+chsql.AccountColumns+`, toUInt64(if(there AND apart, epoch, 0)), sumIf(used, there), sumIf(written, there), sum(granted), count()
		FROM usage_totals WHERE `+inWanted+` AND `+endingAfter(counters)+` GROUP BY ALL`,
		[]any{region, uint64(ledger.UnconfirmedUntil(earliest))}, append(chsql.IntoAccount(&account), &epoch, &used, &written, &granted, &count),
		func() error {
			i := places[account]
			totals[i].Add(counters[i], ledger.Epoch(epoch), used)
			totals[i].Written += written
			totals[i].Granted += granted
			rows[i] += count
			return nil
		})
	if err != nil {
		return nil, nil, err
	}
	return totals, rows, nil
}

// Usage returns each account window's usage by terms, over all regions, in order.
func (s *Store) Usage(ctx context.Context, accounts []ledger.AccountWindow) ([][]ledger.Usage, error) {
	found := make(map[ledger.AccountWindow][]ledger.Usage, len(accounts))
	wanted := inNoEpoch(accounts)
	var account ledger.AccountWindow
	var u ledger.Usage
	err := s.eachWanted(ctx, "read usage", wanted, `
		SELECT `+chsql.AccountColumns+`, `+chsql.TermsColumns+`, sum(used), sum(approximate), sum(granted)
		FROM usage_totals WHERE `+inWanted+` AND `+endingAfter(wanted)+` GROUP BY ALL ORDER BY ALL`,
		nil, append(chsql.IntoAccount(&account), intoUsage(&u)...),
		func() error { found[account] = append(found[account], u); return nil })
	if err != nil {
		return nil, err
	}
	usage := make([][]ledger.Usage, len(accounts))
	for i, a := range accounts {
		usage[i] = found[a]
	}
	return usage, nil
}

// OpenWindows lists the account windows that have usage in any region and end after the instant.
func (s *Store) OpenWindows(ctx context.Context, at policy.Instant) ([]ledger.AccountWindow, error) {
	return chsql.All(ctx, s.db(), "list open windows",
		`SELECT DISTINCT `+chsql.AccountColumns+` FROM usage_totals WHERE window_end > `+chsql.Instant(at)+` ORDER BY ALL`, nil, chsql.IntoAccount)
}
