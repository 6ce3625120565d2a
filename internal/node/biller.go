package node

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"quotaledger/billing"
	"quotaledger/billing/sink"
	"quotaledger/internal/tables"
	"quotaledger/ledger/clickhouse"
)

// Biller returns a biller on the stores, for the role or for one close.
func (s *Stores) Biller(ctx context.Context) (*billing.Biller, error) {
	store, err := s.ClickHouse(ctx)
	if err != nil {
		return nil, err
	}
	return s.billerOf(ctx, store)
}

func (s *Stores) billerOf(ctx context.Context, store *clickhouse.Store) (*billing.Biller, error) {
	history, follower, err := s.History(ctx)
	if err != nil {
		return nil, err
	}
	return billing.New(billing.Config{
		Store: store, Kafka: s.log.Config(), History: history, CatchUp: follower.CatchUp,
		Schedule: s.Config.Billing.Schedule, Grace: s.Config.Billing.Grace, Log: s.Logger, Region: s.Config.Region,
	})
}

// Courier returns the courier of one of the config's sinks.
func (s *Stores) Courier(ctx context.Context, to sink.Sink) (*sink.Courier, error) {
	store, err := s.ClickHouse(ctx)
	if err != nil {
		return nil, err
	}
	log, err := s.Kafka(ctx)
	clickHouseClock := func(ctx context.Context) (time.Time, error) {
		now, err := tables.Of(store).Now(ctx)
		return now.Time(), err
	}
	return &sink.Courier{Sink: to, Store: store, Log: log, Now: time.Now, SecondClock: clickHouseClock, Logger: s.Logger}, err
}

func (n *Node) addBiller(ctx context.Context) error {
	sinks, err := sink.New(n.config.Billing.Sinks)
	if err != nil {
		return err
	}
	_, store, err := n.ledger(ctx)
	if err != nil {
		return err
	}
	biller, err := n.stores.Biller(ctx)
	if err != nil {
		return err
	}
	n.tasks = append(n.tasks, afterFirstWatermark(store, biller.Run))
	n.metrics.MustRegister(
		gauge("quotaledger_biller_close_overdue_seconds", "How long past its grace time the earliest period that is still to close is.",
			func() float64 { return biller.Overdue().Seconds() }),
		total("quotaledger_biller_failures_total", "Closes that failed, and are left to the next one.",
			biller.Failures),
		total("quotaledger_biller_restatements_total", "Entries by which this biller moved usage to other terms.",
			func() uint64 { return biller.Stats().Restatements }),
		total("quotaledger_biller_refused_restatements_total", "Times that some of a tenant's usage could not be moved to the terms now known to have held.",
			func() uint64 { return biller.Stats().RefusedRestatements }),
		total("quotaledger_biller_balance_failures_total", "Failed attempts to raise tenants' alerts and update their credit.",
			func() uint64 { return biller.Stats().BalanceFailures }),
	)
	for _, to := range sinks {
		if err := n.addCourier(ctx, to); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) addCourier(ctx context.Context, to sink.Sink) error {
	c, err := n.stores.Courier(ctx, to)
	if err != nil {
		return err
	}
	n.tasks = append(n.tasks, func(ctx context.Context) error {
		for _, warning := range sink.Warnings(ctx, to, n.config.Billing.Grace, time.Now()) {
			c.Logger.Warn("billing: a sink may bill late or not at all", "sink", to.Name(), "cause", warning)
		}
		return afterFirstWatermark(c.Store, c.Run)(ctx)
	})
	prometheus.WrapRegistererWith(prometheus.Labels{"sink": to.Name()}, n.metrics).MustRegister(
		total("quotaledger_sink_delivered_total", "Messages that the sink took.",
			func() uint64 { return c.Stats().Delivered }),
		total("quotaledger_sink_failures_total", "Attempts that the sink did not take.",
			func() uint64 { return c.Stats().Failures }),
		gauge("quotaledger_sink_backlog", "Messages that wait for an attempt.",
			func() uint64 { return c.Stats().Waiting }),
		gauge("quotaledger_sink_dead_letters", "Messages that wait for a person.",
			func() uint64 { return c.Stats().Dead }),
	)
	return nil
}

// firstWatermarkWait is how long a new ledger has to get a watermark, before that is worth a warning.
const firstWatermarkWait = 15 * time.Second

// afterFirstWatermark delays a task that would say at once that it is held, as it is at every first start.
func afterFirstWatermark(store *clickhouse.Store, task func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		waiting, cancel := context.WithTimeout(ctx, firstWatermarkWait)
		defer cancel()
		for mark, err := store.CompleteUpTo(waiting); mark == 0 && err == nil; mark, err = store.CompleteUpTo(waiting) {
			time.Sleep(250 * time.Millisecond)
		}
		return task(ctx)
	}
}
