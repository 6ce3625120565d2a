package node

import (
	"context"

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

	n.metrics.MustRegister(
		total("quotaledger_rebalancer_moves_total", "New divisions of a limit that were logged.", func() uint64 { return r.Stats().Moves }),
		total("quotaledger_rebalancer_voided_total", "Those of them that another record overtook.", func() uint64 { return r.Stats().Voided }),
		total("quotaledger_rebalancer_failures_total", "Passes that ended in an error.", func() uint64 { return r.Stats().Failures }),
		gauge("quotaledger_rebalancer_accounts", "Accounts with recent demand or a loan.", func() int64 { return r.Stats().Accounts }),
		gauge("quotaledger_rebalancer_unreachable_regions", "Regions that do not answer, and keep their shares.",
			func() int64 { return r.Stats().Unreachable }),
		whether("quotaledger_rebalancer_leading", "1 if this process moves the shares, and 0 if it stands by.", func() bool { return r.Stats().Leading }),
	)
	return nil
}
