package node

import (
	"context"
	"time"

	"quotaledger/internal/api"
	"quotaledger/internal/reports"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func (s *Stores) reports(ctx context.Context) (_ any, err error) {
	service := &reports.Service{Now: func() policy.Instant { return policy.InstantOf(time.Now()) }}
	if s.serving {
		service.Bounds = reports.DefaultBounds()
	}
	if service.Store, err = s.apiClickHouse(ctx); err != nil {
		return nil, err
	}
	if service.Biller, err = s.billerOf(ctx, service.Store); err != nil {
		return nil, err
	}
	service.History = s.history
	return service, nil
}

// DecisionsAPI returns an API that can only look up decisions, and so needs no store but ClickHouse.
func (s *Stores) DecisionsAPI(ctx context.Context) (*api.Set, error) {
	store, err := s.ClickHouse(ctx)
	set := api.NewSet(s.Logger)
	quotaledgerv1.RegisterReportsServer(set, &reports.Service{Store: store})
	return set, err
}
