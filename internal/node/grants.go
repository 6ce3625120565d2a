package node

import (
	"context"

	"quotaledger/internal/balances"
	"quotaledger/internal/tables"
)

// Balances returns a reader of credit, whose history has all that the log had at the call.
func (s *Stores) Balances(ctx context.Context) (balances.Reader, error) {
	store, err := s.ClickHouse(ctx)
	if err != nil {
		return balances.Reader{}, err
	}
	history, _, err := s.History(ctx)
	return balances.Reader{History: history, Ledger: tables.Credit(tables.Of(store))}, err
}
