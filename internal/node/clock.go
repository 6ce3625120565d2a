package node

import (
	"context"
	"time"

	"quotaledger/internal/loop"
	"quotaledger/internal/skew"
	"quotaledger/internal/tables"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// checkWatermarkEvery is how soon a watermark in the future is taken back.
const checkWatermarkEvery = 5 * time.Second

// believe returns Redis as a source of times that this machine's clock, or another's, bears out.
func believe(counters *counter.Redis) skew.Redis {
	return skew.Redis{Store: counters, Guard: skew.NewGuard(time.Now)}
}

// believedCounters is Redis with a Time that fails while its clock is not believed.
type believedCounters struct {
	*counter.Redis
	clock skew.Redis
}

func (c believedCounters) Time(ctx context.Context) (policy.Instant, error) { return c.clock.Time(ctx) }

// takeWatermarkBack returns the task that drops the region's watermark if it is in the future, as it is
// after every clock was wrong at once, or after the first release believed a wrong one.
func (n *Node) takeWatermarkBack(counters *counter.Redis, redis skew.Redis, store *clickhouse.Store) func(context.Context) error {
	region := n.config.Region
	job := loop.Job{
		Pass: func(ctx context.Context) error {
			mark, err := store.Watermark(ctx, region)
			if err != nil {
				return nil // The keeper reports a store that is away.
			}
			now, err := redis.Time(ctx)
			if err != nil || !skew.Ahead(mark, now) {
				return nil
			}
			n.log.Warn("the watermark is in the future, and is taken back; `verify` names what closed early", "region", region, "watermark", mark)
			// The same clock has expired counters, and repairs have gone by that watermark.
			if err := counters.Unprove(ctx); err != nil {
				return err
			}
			return tables.Of(store).DropWatermarkAfter(ctx, region, now)
		},
		Timeout: time.Minute, Pause: loop.Every(checkWatermarkEvery),
		Failing:   func(err error) { n.log.Error("cannot take the watermark back", "region", region, "error", err) },
		Recovered: func() {},
	}
	return task(job)
}
