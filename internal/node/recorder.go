package node

import (
	"context"

	"quotaledger/billing/books"
	"quotaledger/internal/tables"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/recorder"
	"quotaledger/ledger/release/projection"
	"quotaledger/ledger/share"
	"quotaledger/ledger/watermark"
)

// ledger returns the log and its projection, migrated, so that the roles may start in any order.
func (n *Node) ledger(ctx context.Context) (*kafka.Log, *clickhouse.Store, error) {
	log, err := n.stores.Kafka(ctx)
	if err != nil {
		return nil, nil, err
	}
	store, err := n.stores.migratedClickHouse(ctx)
	return log, store, err
}

// Recorder migrates the ledger, and returns a recorder of every topic.
func (s *Stores) Recorder(ctx context.Context) (*recorder.Recorder, error) {
	releases, err := s.Releases(ctx)
	if err != nil {
		return nil, err
	}
	store, err := s.migratedClickHouse(ctx)
	if err != nil {
		return nil, err
	}
	handlers := projection.Handlers(releases, store)
	handlers[kafka.Billing] = books.New(store).Handle
	handlers[kafka.Deliveries] = books.New(store).HandleDeliveries
	handlers[kafka.Shares] = share.NewProjection(s.shares(s.log), store).Handle
	r, err := recorder.New(ctx, recorder.Config{
		Kafka: s.log.Config(), Store: store, Handlers: handlers, Linger: s.Config.Recorder.Linger, BackupSpan: s.Config.Recorder.BackupSpan, Log: s.Logger,
	})
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, r.Close)
	return r, nil
}

func (n *Node) addRecorder(ctx context.Context) error {
	log, store, err := n.ledger(ctx)
	if err != nil {
		return err
	}
	counters, err := n.stores.Counters(ctx)
	if err != nil {
		return err
	}
	r, err := n.stores.Recorder(ctx)
	if err != nil {
		return err
	}
	offsets, stats, err := n.recordClusters(ctx, r)
	if err != nil {
		return err
	}
	redis := believe(counters)
	keeper := watermark.NewKeeper(watermark.Config{
		Region: n.config.Region, Registry: redis, Offsets: offsets, Ledger: store, Publisher: log,
		AbandonAfter: n.config.Recorder.AbandonAfter, Log: n.log, Rest: n.rest(), Rester: counters, Witness: tables.Of(store),
	})
	n.tasks = append(n.tasks, r.Serve, r.Upkeep, keeper.Run, n.takeWatermarkBack(counters, redis, store), n.nameRegion(counters), wakeWhile(counters, growing(r.News)))
	n.tasks = append(n.tasks, n.recordLate(n.stores.releases, log.Config(), store, r))

	n.metrics.MustRegister(
		total("quotaledger_recorder_records_total", "Records stored in ClickHouse.", func() uint64 { return stats().Recorded }),
		total("quotaledger_recorder_set_aside_total", "Corrupt records set aside.", func() uint64 { return stats().SetAside }),
		total("quotaledger_recorder_failures_total", "Writes to ClickHouse that had to be tried again.", func() uint64 { return stats().Failures }),
		gauge("quotaledger_recorder_lag_records", "Records that the recorders have yet to store.", func() int64 { return keeper.Stats().Lag }),
		gauge("quotaledger_watermark_timestamp_seconds", "The instant up to which the region's ledger is complete.",
			func() float64 { return float64(keeper.Stats().Watermark) / 1e6 }),
	)
	return n.addJudge(store)
}
