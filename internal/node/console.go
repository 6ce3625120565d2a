package node

import (
	"context"
	"time"

	"google.golang.org/grpc"

	"quotaledger/internal/access"
	"quotaledger/internal/api"
	"quotaledger/internal/config"
	"quotaledger/internal/console"
	"quotaledger/internal/signouts"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/release"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func (n *Node) addConsole(ctx context.Context) (err error) {
	c := console.Config{Company: n.config.Billing.Company, Guard: n.ports.guard, Log: n.log}
	if keys := n.config.Keys; keys.Author != "" {
		key, err := release.ReadKey(keys.Author)
		if err != nil {
			return err
		}
		if _, err := keys.Trusted.Signer(key, release.Author, policy.InstantOf(time.Now())); err != nil {
			return err
		}
		c.Key = &key
	}
	// A rollback needs only Kafka, so the console starts without ClickHouse, and leaves migrating to the other roles.
	if c.Store, err = n.stores.newClickHouse(n.config.ClickHouse, clickhouse.New); err != nil {
		return err
	}
	if c.Releases, err = n.stores.Releases(ctx); err != nil {
		return err
	}
	if c.History, c.Follower, err = n.stores.History(ctx); err != nil {
		return err
	}
	if c.Biller, err = n.stores.billerOf(ctx, c.Store); err != nil {
		return err
	}
	set := api.NewSet(n.log)
	reports, err := n.stores.reports(ctx)
	if err != nil {
		return err
	}
	set.RegisterService(&quotaledgerv1.Reports_ServiceDesc, reports)
	// A console that is meant only for reading has no key, and a config that it shares may name files that it lacks.
	if err := n.addConsoleWrites(ctx, set); err != nil {
		n.log.Info("the console shows no forms", "cause", err)
		c.CannotWrite = err.Error()
	}
	c.API, c.NoRedis = access.Guarded(set), n.config.Redis == ""
	c.SecondPerson = len(n.config.Approvals.Above) > 0
	// Without a session_key no other process can read this one's cookies, so its memory is enough.
	if n.config.Access.SessionKey != "" {
		n.tasks = append(n.tasks, task(c.Guard.ShareSignOuts(ctx, signouts.New(n.stores.log))))
	}
	n.metrics.MustRegister(whether("quotaledger_console_sign_outs_unshared",
		"1 while this console cannot read the others' sign-outs, or has yet to record one of its own.", c.Guard.SignOutsUnshared))
	console.Mount(n.ports.mux, c)
	return nil
}

// addConsoleWrites adds the services behind the console's forms. Adjustments and Controls can be read without a key.
func (n *Node) addConsoleWrites(ctx context.Context, set *api.Set) error {
	for _, desc := range []*grpc.ServiceDesc{&quotaledgerv1.Adjustments_ServiceDesc, &quotaledgerv1.Controls_ServiceDesc} {
		service, err := apiServices[desc](n.stores, ctx)
		if err != nil {
			return err
		}
		set.RegisterService(desc, service)
	}
	service, err := n.tenants(ctx)
	if err == nil {
		quotaledgerv1.RegisterTenantsServer(set, service)
	}
	return err
}

// ConsoleURL returns the address of the console, on a node that has that role and this config.
func ConsoleURL(c config.Config) string {
	if c.Access.TLS.Cert != "" {
		return "https://" + c.HTTP + console.Path
	}
	return "http://" + c.HTTP + console.Path
}
