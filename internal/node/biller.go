package node

import (
	"context"

	"quotaledger/billing"
)

// Biller returns a biller on the stores, for the role or for one close.
func (s *Stores) Biller(ctx context.Context) (*billing.Biller, error) {
	store, err := s.ClickHouse(ctx)
	if err != nil {
		return nil, err
	}
	history, follower, err := s.History(ctx)
	if err != nil {
		return nil, err
	}
	return billing.New(billing.Config{
		Store: store, Kafka: s.log.Config(), History: history, CatchUp: follower.CatchUp,
		Schedule: s.Config.Billing.Schedule, Grace: s.Config.Billing.Grace, Log: s.Logger,
	})
}

func (n *Node) addBiller(ctx context.Context) error {
	if _, _, err := n.ledger(ctx); err != nil {
		return err
	}
	biller, err := n.stores.Biller(ctx)
	if err != nil {
		return err
	}
	n.tasks = append(n.tasks, biller.Run)
	return nil
}
