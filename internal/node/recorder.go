package node

import (
	"context"
	"errors"

	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/kafka"
)

// ledger returns the log and its projection, migrated, so that the roles may start in any order.
func (n *Node) ledger(ctx context.Context) (*kafka.Log, *clickhouse.Store, error) {
	log, err := n.stores.Kafka(ctx)
	if err != nil {
		return nil, nil, err
	}
	store, err := n.stores.ClickHouse(ctx)
	if err != nil {
		return nil, nil, err
	}
	return log, store, store.Migrate(ctx)
}

func (n *Node) addRecorder(context.Context) error { return errors.New("not wired yet") }
