package node

import (
	"context"
	"time"

	"quotaledger/internal/controls"
	"quotaledger/policy"
)

func (s *Stores) controls(ctx context.Context) (_ any, err error) {
	service := &controls.Service{Key: s.tenantsKey(), Ledger: s.optionalClickHouse(), Now: func() policy.Instant { return policy.InstantOf(time.Now()) }}
	if service.History, service.Follower, err = s.History(ctx); err != nil {
		return nil, err
	}
	if s.Config.Redis != "" {
		if service.Counters, err = s.countersUnchecked(); err != nil {
			return nil, err
		}
	}
	approvals, err := s.approvals()
	if err != nil {
		return nil, err
	}
	service.NeedsSecondPerson = approvals.ExceededByReset
	service.Log, err = s.releasesUnchecked()
	return service, err
}
