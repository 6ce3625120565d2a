package node

import (
	"context"
	"fmt"
	"time"

	"quotaledger/internal/api"
	"quotaledger/internal/events"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// addEvents adds the one service that has background work, and that no command calls.
func (n *Node) addEvents(ctx context.Context, set *api.Set) (err error) {
	config := events.Config{
		Region: n.config.Region, MaxAge: n.config.Events.MaxAge, FilterBytes: n.config.Events.FilterBytes, Now: time.Now, Logger: n.log, Recorded: n.repairSoon(),
	}
	if config.MaxAge <= 0 {
		return fmt.Errorf("events.max_age is %s, and must be above 0", config.MaxAge)
	}
	if config.FilterBytes < 0 {
		return fmt.Errorf("events.filter_bytes is %d, and cannot be negative", config.FilterBytes)
	}
	if config.Ledger, err = n.stores.apiClickHouse(ctx); err != nil {
		return err
	}
	if config.Log, err = n.stores.Kafka(ctx); err != nil {
		return err
	}
	history, follower, err := n.stores.History(ctx)
	if err != nil {
		return err
	}
	config.History, config.CatchUp = history, follower.CatchUp
	service := events.New(config)
	quotaledgerv1.RegisterEventsServer(set, service)
	n.metrics.MustRegister(service.Metrics()...)
	n.tasks = append(n.tasks, service.Run)
	return nil
}
