package node

import (
	"context"
	"fmt"

	"quotaledger/billing"
	"quotaledger/internal/inforce"
	"quotaledger/ledger/clickhouse"
	"quotaledger/reconcile"
)

// InForce returns the step that makes enforcers obey a write. It does no I/O, and is nil unless the config names Redis and ClickHouse.
func (s *Stores) InForce() inforce.Hook {
	r, err := s.repairer()
	switch {
	case err != nil:
		return func(context.Context, inforce.Write) string {
			return fmt.Sprintf("%s, and is left for the reconciler: %v", inforce.NotYet, err)
		}
	case r == nil:
		return nil
	}
	return r.Await
}

// repairSoon returns what to call after a write that does not wait to be in force, or nil.
func (n *Node) repairSoon() func() {
	r, err := n.stores.repairer()
	if err != nil {
		n.log.Warn("events are left for the reconciler to put in force", "cause", err)
	}
	if r == nil {
		return nil
	}
	soon := inforce.NewSoon(r)
	n.tasks = append(n.tasks, soon.Run)
	return soon.Written
}

func (s *Stores) repairer() (*inforce.Repairer, error) {
	if s.Config.Redis == "" || s.optionalClickHouse() == nil {
		return nil, nil
	}
	counters, err := s.countersUnchecked()
	if err != nil {
		return nil, err
	}
	if err := s.follow(); err != nil {
		return nil, err
	}
	r := &inforce.Repairer{Kafka: s.log, Store: s.optional, Reconcile: reconcile.Config{
		Region: s.Config.Region, Counters: believedCounters{counters, believe(counters)}, Ledger: clickhouse.NewRunningSums(s.optional),
		Publish: s.log.PublishOperations, Log: s.Logger, History: s.history, CatchUp: s.follower.CatchUp,
	}}
	if len(s.Config.Regions) > 0 {
		r.Reconcile.Homes = &reconcile.Homes{History: s.history, CompleteUpTo: s.optional.CompleteUpTo}
	}
	r.Biller, err = billing.New(billing.Config{
		Store: s.optional, Kafka: s.log.Config(), History: s.history, CatchUp: s.follower.CatchUp, Log: s.Logger, Region: s.Config.Region,
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}
