package node

import (
	"context"

	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/share"
	"quotaledger/reconcile"
)

func (n *Node) addReconciler(ctx context.Context) error {
	log, store, err := n.ledger(ctx)
	if err != nil {
		return err
	}
	counters, err := n.stores.Counters(ctx)
	if err != nil {
		return err
	}
	if warning, err := counters.Eviction(ctx); err == nil && warning != "" {
		n.log.Warn(warning)
	}
	homes, err := n.stores.Homes(ctx)
	if err != nil {
		return err
	}
	settings, shares := n.stores.Config, share.NewBook(n.stores.shares(log))
	config := reconcile.Config{
		Region: settings.Region, Counters: believedCounters{counters, believe(counters)}, Ledger: clickhouse.NewRunningSums(store), Publish: log.PublishOperations, Log: n.log,
		Interval: settings.Reconciler.RaiseEvery, SealEvery: settings.Reconciler.SealEvery, Homes: homes, Join: counters.Join, Lead: counters.Lead,
		RestoreShares: func(ctx context.Context) error { return shares.Restore(ctx, settings.Region, counters) },
	}
	// The reconciler catches up again before it relies on the history, so an error matters only if it leaves none.
	if history, follower, err := n.stores.History(ctx); history != nil {
		config.History, config.CatchUp = history, follower.CatchUp
	} else {
		n.log.Warn("the reconciler cannot read the policy, so enforcers can draw on no lasting grant or rollover", "error", err)
	}
	r := reconcile.New(config)
	n.metrics.MustRegister(
		total("quotaledger_reconciler_raises_total", "Raises that changed a counter.", func() uint64 { return r.Stats().Raises }),
		total("quotaledger_reconciler_true_ups_total", "True ups that changed a counter.", func() uint64 { return r.Stats().TrueUps }),
		total("quotaledger_reconciler_undercounted_units_total", "Units that repairs added to counters: degraded, imported or lost by Redis. Money is left out.",
			func() uint64 { return r.Stats().Undercounted }),
		total("quotaledger_reconciler_overcounted_units_total", "Units that repairs removed from counters: taken but never spent. Money is left out.",
			func() uint64 { return r.Stats().Overcounted }),
		total("quotaledger_reconciler_seals_total", "Counters sealed.", func() uint64 { return r.Stats().Seals }),
		total("quotaledger_reconciler_proofs_total", "Proofs of a Redis that was new, restarted, failed over or flushed.",
			func() uint64 { return r.Stats().Proofs }),
		total("quotaledger_reconciler_failures_total", "Passes that ended in an error.", func() uint64 { return r.Stats().Failures }),
		total("quotaledger_reconciler_unrecorded_total", "Repairs left out of the log because Kafka was away for too long.",
			func() uint64 { return r.Stats().Unrecorded }),
		gauge("quotaledger_reconciler_buckets", "Buckets of tenants that this reconciler repairs, of the region's 128.", func() int64 { return int64(r.Stats().Buckets) }),
		whether("quotaledger_reconciler_redis_proven", "1 if the latest pass found Redis proven.", func() bool { return r.Stats().Proven }),
	)
	// A true up and a proof wait for the watermark.
	sealed := growing(func() uint64 { return r.Stats().Seals })
	n.tasks = append(n.tasks, r.Run, wakeWhile(counters, func() bool { return sealed() || !r.Stats().Proven }))
	return n.addRebalancer(ctx)
}
