package node

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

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
	r := reconcile.New(reconcile.Config{
		Region: settings.Region, Counters: counters, Ledger: store, Publish: log.PublishOperations, Log: n.log,
		Interval: settings.Reconciler.RaiseEvery, SealEvery: settings.Reconciler.SealEvery, Homes: homes, Lead: counters.Lead,
		RestoreShares: func(ctx context.Context) error { return shares.Restore(ctx, settings.Region, counters) },
	})
	count := func(name, help string, read func(reconcile.Stats) uint64) prometheus.Collector {
		return prometheus.NewCounterFunc(prometheus.CounterOpts{Name: "quotaledger_reconciler_" + name + "_total", Help: help},
			func() float64 { return float64(read(r.Stats())) })
	}
	n.metrics.MustRegister(
		count("raises", "Raises that changed a counter.", func(s reconcile.Stats) uint64 { return s.Raises }),
		count("true_ups", "True ups that changed a counter.", func(s reconcile.Stats) uint64 { return s.TrueUps }),
		count("undercounted_units", "Units that repairs added to counters: degraded, imported or lost by Redis.", func(s reconcile.Stats) uint64 { return s.Undercounted }),
		count("overcounted_units", "Units that repairs removed from counters: taken but never spent.", func(s reconcile.Stats) uint64 { return s.Overcounted }),
		count("seals", "Counters sealed.", func(s reconcile.Stats) uint64 { return s.Seals }),
		count("proofs", "Proofs of a Redis that was new, restarted, failed over or flushed.", func(s reconcile.Stats) uint64 { return s.Proofs }),
		count("failures", "Passes that ended in an error.", func(s reconcile.Stats) uint64 { return s.Failures }),
		count("unrecorded", "Repairs left out of the log because Kafka was away for too long.", func(s reconcile.Stats) uint64 { return s.Unrecorded }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "quotaledger_reconciler_redis_proven", Help: "1 if the latest pass found Redis proven."}, func() float64 {
			if r.Stats().Proven {
				return 1
			}
			return 0
		}),
	)
	n.tasks = append(n.tasks, r.Run)
	return n.addRebalancer(ctx)
}
