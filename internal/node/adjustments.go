package node

import (
	"context"

	"quotaledger/internal/adjustments"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func (s *Stores) adjustments(ctx context.Context) (_ any, err error) {
	service := &adjustments.Service{Key: s.tenantsKey(), Region: s.Config.Region, OnStores: !s.serving}
	// A command on the stores holds the key that signs an approval, so asking it for one would prove nothing.
	if c := s.Config.Approvals; s.serving {
		if service.Approvals, err = adjustments.NewApprovals(c.Above, c.ExpireAfter); err != nil {
			return nil, err
		}
	}
	if service.Store, err = s.apiClickHouse(ctx); err != nil {
		return nil, err
	}
	if service.Biller, err = s.billerOf(ctx, service.Store); err != nil {
		return nil, err
	}
	service.History, service.Follower, service.Log = s.history, s.follower, s.log
	service.InForce = s.InForce(ctx)
	service.Releases, err = s.releasesUnchecked()
	return service, err
}

func init() { apiServices[&quotaledgerv1.Adjustments_ServiceDesc] = (*Stores).adjustments }
