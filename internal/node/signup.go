package node

import (
	"context"
	"errors"
	"time"

	"quotaledger/enforcer/door"
	"quotaledger/internal/tenants"
	"quotaledger/ledger/release"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func (n *Node) addSignup(ctx context.Context) error {
	service, err := n.tenants(ctx)
	if err != nil {
		return err
	}
	quotaledgerv1.RegisterTenantsServer(n.ports.grpc, service)
	door.MountTenants(n.ports.mux, service)
	return nil
}

func (n *Node) tenants(ctx context.Context) (_ *tenants.Service, err error) {
	keys, service := n.config.Keys, new(tenants.Service)
	if keys.Tenants == "" {
		return nil, errors.New("keys.tenants is empty; name the file of a key that `policy keygen --role tenants` made")
	}
	if service.Key, err = release.ReadKey(keys.Tenants); err != nil {
		return nil, err
	}
	if _, err := keys.Trusted.Signer(service.Key, release.Tenants, policy.InstantOf(time.Now())); err != nil {
		return nil, err
	}
	if service.Log, err = n.stores.Releases(ctx); err != nil {
		return nil, err
	}
	if service.History, service.Follower, err = n.stores.History(ctx); err != nil {
		return nil, err
	}
	service.SecondPerson = len(n.config.Approvals.Above) > 0
	service.Ledger, service.InForce = n.stores.TenantLedger(), n.stores.InForce()
	if service.Ledger != nil {
		service.Biller, err = n.stores.billerOf(ctx, service.Ledger.Store)
	}
	return service, err
}
