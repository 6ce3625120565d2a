// Package billing closes statements and periods, and emits the billing events.
//
// What is due follows from the ledger alone: a biller compares what the usage adds up to with what
// has been emitted, and emits the difference. So a missed, doubled or concurrent run gives the same
// events. Nothing that was emitted ever changes; late usage makes a revision or an adjustment.
package billing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/robfig/cron/v3"

	"quotaledger/billing/books"
	"quotaledger/billing/internal/turn"
	"quotaledger/internal/balances"
	"quotaledger/internal/billingstore"
	"quotaledger/internal/restate"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/event"
	"quotaledger/ledger/kafka"
	"quotaledger/policy"
)

const (
	defaultPageSize = 10_000
	// saveEvery is how often an idle biller stores its progress.
	saveEvery = time.Minute
	// maxTurns bounds how often one close starts over because another biller took the turn.
	maxTurns = 12
)

// Config is what a Biller works with.
type Config struct {
	Store   *clickhouse.Store
	Kafka   kafka.Config
	History *policy.History
	// CatchUp returns once History has every release and tenant record that the log had when it was called.
	CatchUp func(context.Context) error
	// Schedule is a cron expression in UTC, or "@every 2s". The default is every minute.
	Schedule string
	// Grace is how long a period stays open for late usage after the watermark has passed it.
	Grace time.Duration
	// PageSize is how many windows are closed in one transaction; a fifth as many tenants' periods are. The default is 10,000.
	PageSize int
	// Now is the biller's clock, and defaults to the machine's. It dates events, and never decides that
	// something is due: the watermark does, unless it is far ahead of both this clock and ClickHouse's.
	Now func() time.Time
	Log *slog.Logger
	// Region is the one that the entries for expiries name. The default is "default".
	Region string
}

// Biller closes what is due. Any number may run at once, in any processes.
type Biller struct {
	config   Config
	schedule cron.Schedule

	// These are the parts of billingstore.Stores. A pass reaches the stores only through them.
	books    billingstore.Books
	ledger   billingstore.Ledger
	credit   balances.Ledger
	entries  restate.Ledger
	newLog   func() restate.Log
	newTurn  func(context.Context) (billingstore.Turn, error)
	storeNow func(context.Context) (policy.Instant, error)

	openAdjusting func(ctx context.Context, log *kafka.Log, tenant, id string) (billingstore.Adjusting, error)

	turns sharedTurn
	// watcher is nil if the stores have nothing to watch.
	watcher *watcher
	// alerting is held from the read of which alerts have been emitted until the others are, since a close and the watcher share a turn.
	alerting sync.Mutex

	// mu lets one close run at a time, and guards progress, savedAt and holds.
	mu sync.Mutex
	// progress is how far the last pass got. While it is zero, the next pass reads the stored one.
	progress books.Progress
	// savedAt is when this biller last stored its progress.
	savedAt policy.Instant
	// holds are those that the last pass found, and logged.
	holds []hold

	// closedUntil is the instant up to which periods are closed. It is apart from progress so that
	// Overdue need not wait for mu, which a long close holds.
	closedUntil atomic.Int64
	failures    atomic.Uint64
	// These are the fields of Stats.
	restatements, refusedRestatements, balanceFailures atomic.Uint64
}

// New checks the config. It does no I/O.
func New(config Config) (*Biller, error) {
	config.PageSize = cmp.Or(config.PageSize, defaultPageSize)
	config.Region = cmp.Or(config.Region, "default")
	config.Log = cmp.Or(config.Log, slog.Default())
	if config.Now == nil {
		config.Now = time.Now
	}
	if config.Grace < 0 {
		return nil, fmt.Errorf("billing.grace is %s, and must not be negative", config.Grace)
	}
	schedule, err := cron.ParseStandard(cmp.Or(config.Schedule, "* * * * *"))
	if err != nil {
		return nil, fmt.Errorf(`billing.schedule %q: %w; write a cron expression such as "*/5 * * * *", or "@every 30s"`, config.Schedule, err)
	}
	b := &Biller{config: config, schedule: schedule}
	b.useStores(b.configuredStores())
	// Until the stored progress has been read, only what ends from now on can be called overdue.
	b.closedUntil.Store(int64(b.now().Add(-config.Grace)))
	return b, nil
}

// Run closes what is due at once, and then on the schedule, until ctx ends. A close that fails is
// logged, and the next one makes up for it. Meanwhile it raises alerts and updates balances every second.
func (b *Biller) Run(ctx context.Context) error {
	woken := make(chan struct{}, 1)
	scheduler := cron.New(cron.WithLocation(time.UTC))
	scheduler.Schedule(b.schedule, cron.FuncJob(func() {
		select {
		case woken <- struct{}{}:
		default:
		}
	}))
	scheduler.Start()
	defer scheduler.Stop()
	var watching sync.WaitGroup
	defer watching.Wait()
	if b.watcher != nil {
		watching.Go(func() { b.watcher.run(ctx) })
	}
	for {
		emitted, err := b.closeDue(ctx, nil)
		if err != nil && ctx.Err() == nil {
			b.failures.Add(1)
			b.config.Log.Error("billing: cannot close what is due; will try again", "error", err)
		}
		b.logEmitted(emitted)
		select {
		case <-ctx.Done():
			return nil
		case <-woken:
		}
	}
}

func (b *Biller) logEmitted(emitted Emitted) {
	if len(emitted) > 0 {
		b.config.Log.Info("billing: emitted events",
			"statements", emitted[event.StatementClosed], "revisions", emitted[event.StatementRevised],
			"periods", emitted[event.PeriodClosed], "adjustments", emitted[event.PeriodAdjusted], "thresholds", emitted[event.ThresholdReached],
			"low_balances", emitted[event.BalanceLow],
			"grants", emitted[event.GrantMade]+emitted[event.GrantVoided], "expiries", emitted[event.GrantExpired])
	}
}

// Emitted counts events by type.
type Emitted map[event.Type]int

// Close emits every event that is due, and returns once ClickHouse shows them.
func (b *Biller) Close(ctx context.Context) (Emitted, error) {
	emitted, _, err := b.CloseWithEffects(ctx, Closing{})
	return emitted, err
}

func (b *Biller) closeDue(ctx context.Context, posted *[]Effect) (Emitted, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	emitted := Emitted{}
	// Billers that take the turn from each other wait longer each time, until one of them finishes.
	pauses := &backoff.ExponentialBackOff{InitialInterval: time.Second, RandomizationFactor: 0.7, Multiplier: 2, MaxInterval: 2 * time.Minute}
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := b.pass(ctx, emitted, posted)
		if err != nil {
			// Another biller may get further meanwhile, so the next pass starts from what is stored.
			b.progress = books.Progress{}
			if !errors.Is(err, turn.ErrLost) {
				err = backoff.Permanent(err)
			}
		}
		return struct{}{}, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxTries(maxTurns))
	return emitted, err
}

func (b *Biller) now() policy.Instant { return policy.InstantOf(b.config.Now()) }

// release returns the release that a charge names.
func (b *Biller) release(ctx context.Context, version uint32) (*policy.Policy, error) {
	if b.config.History.Release(version) == nil {
		if err := b.config.CatchUp(ctx); err != nil {
			return nil, err
		}
	}
	release := b.config.History.Release(version)
	if release == nil {
		return nil, fmt.Errorf("usage was recorded under release %d, which this biller lacks: does it trust the keys that signed it?", version)
	}
	return release.Policy, nil
}
