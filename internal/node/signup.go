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

func (n *Node) addSignup(ctx context.Context) (err error) {
	keys, service := n.config.Keys, new(tenants.Service)
	if keys.Tenants == "" {
		return errors.New("keys.tenants is empty; name the file of a key that `policy keygen --role tenants` made")
	}
	if service.Key, err = release.ReadKey(keys.Tenants); err != nil {
		return err
	}
	if _, err := keys.Trusted.Signer(service.Key, release.Tenants, policy.InstantOf(time.Now())); err != nil {
		return err
	}
	if service.Log, err = n.stores.Releases(ctx); err != nil {
		return err
	}
	if service.History, service.Follower, err = n.stores.History(ctx); err != nil {
		return err
	}
	service.SecondPerson = len(n.config.Approvals.Above) > 0
	service.Ledger, service.InForce = n.stores.TenantLedger(), n.stores.InForce(ctx)
	quotaledgerv1.RegisterTenantsServer(n.ports.grpc, service)
	door.MountTenants(n.ports.mux, service)
	return nil
}
