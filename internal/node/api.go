package node

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"quotaledger/internal/api"
	"quotaledger/internal/api/convert"
	"quotaledger/internal/api/openapi"
	"quotaledger/internal/tokens"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/release"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// apiServices holds what builds each service of the backend API. A command builds only those that it calls.
//
// The role builds all as it starts, when ClickHouse or Redis may be away, so a builder takes those from apiClickHouse,
// optionalClickHouse or countersUnchecked. A service must not keep the Stores, which is for one goroutine.
var apiServices = map[*grpc.ServiceDesc]func(*Stores, context.Context) (any, error){
	// Writes that move money.
	&quotaledgerv1.Adjustments_ServiceDesc: (*Stores).adjustments,

	// Overrides, blocks and resets.
	&quotaledgerv1.Controls_ServiceDesc: (*Stores).controls,

	// Reads.
	&quotaledgerv1.Reports_ServiceDesc: (*Stores).reports,

	// Tenants' tokens.
	&quotaledgerv1.Tokens_ServiceDesc: (*Stores).tokens,
}

// API returns the backend API on these stores.
func (s *Stores) API() *api.Set {
	set := api.NewSet(s.Logger)
	for desc, build := range apiServices {
		set.Add(desc, func(ctx context.Context) (any, error) { return build(s, ctx) })
	}
	return set
}

func (n *Node) addAPI(ctx context.Context) error {
	if !slices.Contains(n.options.Roles, Signup) {
		if err := n.addSignup(ctx); err != nil {
			return err
		}
	}
	set := n.stores.API()
	if err := n.addEvents(ctx, set); err != nil {
		return err
	}
	n.metrics.MustRegister(set.Metrics()...)
	n.addApprovalMetrics()
	n.ports.mux.Handle("GET /openapi.json", http.HandlerFunc(openapi.Serve))
	if err := set.Register(ctx, n.ports.grpc); err != nil {
		return err
	}
	return set.Mount(ctx, n.ports.mux)
}

func (s *Stores) tokens(ctx context.Context) (any, error) {
	key, err := s.tenantsKey()()
	if err != nil {
		return nil, err
	}
	history, follower, err := s.History(ctx)
	return &tokens.Service{Key: key, Log: s.releases, Now: time.Now, History: history, Follower: follower}, err
}

// apiClickHouse returns the ledger's database. A command learns at once if it does not answer, and a server at each call.
func (s *Stores) apiClickHouse(ctx context.Context) (*clickhouse.Store, error) {
	if !s.serving {
		return s.ClickHouse(ctx)
	}
	return s.newClickHouse(s.Config.ClickHouse, clickhouse.New)
}

// tenantsKey returns a function that reads the key with the role tenants, which reads and dry runs do without.
func (s *Stores) tenantsKey() func() (release.Key, error) {
	path := s.Config.Keys.Tenants
	return sync.OnceValues(func() (release.Key, error) {
		if path == "" {
			return release.Key{}, convert.Invalid("key", "this needs a key with the role tenants: pass --key FILE, or set keys.tenants in the config")
		}
		return release.ReadKey(path)
	})
}
