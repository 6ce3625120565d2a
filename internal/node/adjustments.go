package node

import (
	"context"

	"quotaledger/internal/adjustments"
)

func (s *Stores) adjustments(ctx context.Context) (_ any, err error) {
	service := &adjustments.Service{Key: s.tenantsKey(), Region: s.Config.Region, OnStores: !s.serving}
	if service.Approvals, err = s.approvals(); err != nil {
		return nil, err
	}
	if service.Store, err = s.apiClickHouse(ctx); err != nil {
		return nil, err
	}
	if service.Biller, err = s.billerOf(ctx, service.Store); err != nil {
		return nil, err
	}
	service.History, service.Follower, service.Log = s.history, s.follower, s.log
	service.InForce = s.InForce()
	service.Releases, err = s.releasesUnchecked()
	return service, err
}

// approvals asks nothing of a command on the stores. That holds the key that signs an approval, so one would prove nothing.
func (s *Stores) approvals() (adjustments.Approvals, error) {
	if !s.serving {
		return adjustments.Approvals{}, nil
	}
	return adjustments.NewApprovals(s.Config.Approvals.Above, s.Config.Approvals.ExpireAfter)
}
