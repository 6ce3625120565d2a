package trial

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"quotaledger/internal/replay"
	"quotaledger/ledger/clickhouse"
)

const figureColumns = `calls, newly_denied, newly_allowed, worst_tenants,
	live_denied, live_redis_calls, live_p50_ns, live_p99_ns, trial_denied, trial_redis_calls, trial_p50_ns, trial_p99_ns`

func save(ctx context.Context, store *clickhouse.Store, c replay.Comparison) error {
	row := []any{c.Version, c.Through.Time(), c.Calls, c.NewlyDenied, c.NewlyAllowed, append([]string{}, c.WorstTenants...)}
	for _, f := range []replay.Figures{c.Live, c.Trial} {
		row = append(row, f.Denied, f.RedisCalls, f.P50.Nanoseconds(), f.P99.Nanoseconds())
	}
	return store.Insert(ctx, "trial_records (version, through, "+figureColumns+")", [][]any{row})
}

// Load returns the latest comparison that a judge made of a trial. Its Through is 0 if there is none.
func Load(ctx context.Context, store *clickhouse.Store, version uint32) (replay.Comparison, error) {
	c := replay.Comparison{Version: version}
	into := []any{(*int64)(&c.Through), &c.Calls, &c.NewlyDenied, &c.NewlyAllowed, &c.WorstTenants}
	for _, f := range []*replay.Figures{&c.Live, &c.Trial} {
		into = append(into, &f.Denied, &f.RedisCalls, (*int64)(&f.P50), (*int64)(&f.P99))
	}
	err := store.Conn().QueryRow(ctx, `SELECT toUnixTimestamp64Micro(through), `+figureColumns+` FROM trials WHERE version = $1`, version).Scan(into...)
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return c, fmt.Errorf("read the trial of version %d: %w", version, err)
	}
	return c, nil
}
