package node

import (
	"context"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"quotaledger/reconcile/rebalance"
)

func (n *Node) addRebalancer(ctx context.Context) error {
	if len(n.config.Regions) == 0 {
		return nil
	}
	if err := n.checkRegions(); err != nil || n.config.Reconciler.FreezeShares {
		return err
	}
	log, store, err := n.ledger(ctx)
	if err != nil {
		return err
	}
	peers, err := n.stores.peers()
	if err != nil {
		return err
	}
	regions := map[string]rebalance.Counters{n.config.Region: n.stores.counters}
	for name, peer := range peers {
		regions[name] = peer
	}
	r := rebalance.New(rebalance.Config{Regions: regions, History: n.stores.history, Shares: n.stores.shares(log), Ledger: store, Log: n.log})
	n.tasks = append(n.tasks, r.Run)

	metric := func(name, help string, read func(rebalance.Stats) float64) prometheus.Collector {
		name, value := "quotaledger_rebalancer_"+name, func() float64 { return read(r.Stats()) }
		if strings.HasSuffix(name, "_total") {
			return prometheus.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help}, value)
		}
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
	}
	n.metrics.MustRegister(
		metric("moves_total", "New divisions of a limit that were logged.", func(s rebalance.Stats) float64 { return float64(s.Moves) }),
		metric("voided_total", "Those of them that another record overtook.", func(s rebalance.Stats) float64 { return float64(s.Voided) }),
		metric("failures_total", "Passes that ended in an error.", func(s rebalance.Stats) float64 { return float64(s.Failures) }),
		metric("accounts", "Accounts with recent demand or a loan.", func(s rebalance.Stats) float64 { return float64(s.Accounts) }),
		metric("unreachable_regions", "Regions that do not answer, and keep their shares.", func(s rebalance.Stats) float64 { return float64(s.Unreachable) }),
		metric("leading", "1 if this process moves the shares, and 0 if it stands by.", func(s rebalance.Stats) float64 {
			if s.Leading {
				return 1
			}
			return 0
		}),
	)
	return nil
}
