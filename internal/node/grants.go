package node

import (
	"context"
	"time"

	"quotaledger/billing"
	"quotaledger/internal/balances"
	"quotaledger/internal/grants"
	"quotaledger/internal/tables"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

// Grants returns the service for lasting grants. The key has the role tenants, and a dry run needs none.
func (s *Stores) Grants(ctx context.Context, biller *billing.Biller, key release.Key) (*grants.Service, error) {
	history, follower, err := s.History(ctx)
	if err != nil {
		return nil, err
	}
	releases, err := s.Releases(ctx)
	return &grants.Service{
		Biller: biller, History: history, CatchUp: follower.CatchUp, Log: s.log,
		Now: func() policy.Instant { return policy.InstantOf(time.Now()) },
		Publish: func(ctx context.Context, made ...policy.Grant) error {
			return releases.PublishBatch(ctx, key, release.TenantBatch{Grants: made, Signed: made[0].Made, Actor: made[0].Actor, Reason: made[0].Reason})
		},
	}, err
}

// Balances returns a reader of credit, whose history has all that the log had at the call.
func (s *Stores) Balances(ctx context.Context) (balances.Reader, error) {
	store, err := s.ClickHouse(ctx)
	if err != nil {
		return balances.Reader{}, err
	}
	history, _, err := s.History(ctx)
	return balances.Reader{History: history, Ledger: tables.Credit(tables.Of(store))}, err
}
