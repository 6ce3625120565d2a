package access

import (
	"context"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"quotaledger/enforcer/door"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

var quiet = slog.New(slog.DiscardHandler)

// site is every real route and RPC behind a guard. A call that gets past the guard is answered
// 204 or Aborted there, so that no enforcer is needed.
type site struct {
	mux      *Mux
	handler  http.Handler
	patterns []string
	server   *grpc.Server
	address  string
}

func (s *site) Handle(pattern string, _ http.Handler) {
	s.patterns = append(s.patterns, pattern)
	s.mux.Handle(pattern, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }))
}

func newSite(t *testing.T, g *Guard) *site {
	t.Helper()
	admitted := status.Error(codes.Aborted, "admitted")
	s := &site{mux: g.NewMux(), server: grpc.NewServer(slices.Concat(door.ServerOptions(), g.ServerOptions(), []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(func(context.Context, any, *grpc.UnaryServerInfo, grpc.UnaryHandler) (any, error) {
			return nil, admitted
		}),
		grpc.ChainStreamInterceptor(func(any, grpc.ServerStream, *grpc.StreamServerInfo, grpc.StreamHandler) error { return admitted }),
	})...)}
	doors, probes := door.New(nil, door.Options{}), door.NewProbes(nil, prometheus.NewRegistry())
	doors.Register(s.server)
	probes.Register(s.server)
	doors.Mount(s)
	probes.Mount(s)
	quotaledgerv1.RegisterTenantsServer(s.server, quotaledgerv1.UnimplementedTenantsServer{})
	door.MountTenants(s, quotaledgerv1.UnimplementedTenantsServer{})
	// The console and the backend API import this package, so their routes come from the rules, without which they would not start.
	for pattern := range routes {
		if !slices.Contains(s.patterns, pattern) {
			s.Handle(pattern, nil)
		}
	}
	quotaledgerv1.RegisterEventsServer(s.server, quotaledgerv1.UnimplementedEventsServer{})
	quotaledgerv1.RegisterAdjustmentsServer(s.server, quotaledgerv1.UnimplementedAdjustmentsServer{})
	quotaledgerv1.RegisterControlsServer(s.server, quotaledgerv1.UnimplementedControlsServer{})
	quotaledgerv1.RegisterReportsServer(s.server, quotaledgerv1.UnimplementedReportsServer{})
	quotaledgerv1.RegisterTokensServer(s.server, quotaledgerv1.UnimplementedTokensServer{})

	var err error
	s.handler, err = s.mux.Handler()
	must(t, err)
	must(t, g.Covers(s.server))
	listener, err := g.Listen("127.0.0.1:0")
	must(t, err)
	s.address = listener.Addr().String()
	go func() { _ = s.server.Serve(listener) }()
	t.Cleanup(s.server.Stop)
	return s
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newGuard(t *testing.T, config Config) *Guard {
	t.Helper()
	g, err := New(config, quiet)
	must(t, err)
	return g
}

func (s *site) request(method, url string, header ...string) int {
	r, w := httptest.NewRequest(method, url, nil), httptest.NewRecorder()
	for pair := range slices.Chunk(header, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	s.handler.ServeHTTP(w, r)
	return w.Code
}

// everyRole has a caller of each role, and returns their tokens by role.
func everyRole(t *testing.T) (Config, map[string]string) {
	t.Helper()
	var config Config
	tokens := map[string]string{}
	for _, role := range Roles {
		caller := Caller{Name: string(role), Role: role}
		if role == Tenant {
			caller.Tenant = "acme"
		}
		token, err := caller.NewToken()
		must(t, err)
		config.Callers, tokens[string(role)] = append(config.Callers, caller), token
	}
	return config, tokens
}

func TestEveryRouteAndRPCWithEveryRole(t *testing.T) {
	const (
		everyone = "anonymous backend cashier finance forged gateway operator signup support tenant viewer"
		anyRole  = "backend cashier finance gateway operator signup support tenant viewer"
		users    = "backend cashier finance gateway operator support tenant viewer"
		listers  = "backend cashier finance operator signup support viewer"
		setters  = "backend cashier operator signup support"
		checkers = "gateway operator"
		staff    = "cashier finance operator support viewer"
		readers  = "cashier finance operator support tenant viewer"

		reporting   = "backend cashier finance operator support tenant viewer"
		billed      = "backend cashier finance operator tenant"
		controllers = "backend cashier operator support"
	)
	want := map[string]string{
		"GET /openapi.json":       everyone,
		"GET /healthz":            everyone,
		"GET /readyz":             everyone,
		"GET /healthcheck":        everyone,
		"GET /metrics":            "operator viewer",
		"GET /debug/pprof/{name}": "operator",
		"POST /v1/check":          checkers,
		"POST /v1/check-batch":    checkers,
		"POST /v1/settle":         checkers,
		"POST /json":              checkers,
		"/v1/auth":                checkers,
		"GET /v1/usage":           users,
		"POST /v1/tenants":        setters,
		"GET /v1/tenant":          listers,
		"GET /v1/tenants":         listers,

		"GET /{$}":                   everyone,
		"GET /console/":              everyone,
		"GET /console/style.css":     everyone,
		"GET /console/icon.svg":      everyone,
		"GET /console/sign-in":       everyone,
		"POST /console/sign-in":      everyone,
		"POST /console/sign-out":     everyone,
		"GET /console/oidc/start":    everyone,
		"GET /console/oidc/callback": everyone,
		"GET /console/{$}":           readers,
		"GET /console/tenant":        readers,
		"GET /console/statement":     readers,
		"GET /console/calls":         readers,
		"GET /console/call":          readers,
		"GET /console/tenants":       staff,
		"GET /console/outages":       staff,
		"GET /console/releases":      staff,
		"GET /console/release":       staff,
		"GET /console/regions":       staff,
		"GET /console/changes":       staff,
		"GET /console/periods":       "finance operator",
		"GET /console/period":        "finance operator",
		"GET /console/export":        "finance operator",
		"GET /console/approvals":     staff,
		"GET /console/act":           readers,
		"POST /console/act":          readers,
		"POST /console/rollback":     "operator",

		"/grpc.health.v1.Health/Check":                                   everyone,
		"/grpc.health.v1.Health/List":                                    everyone,
		"/grpc.health.v1.Health/Watch":                                   everyone,
		"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo":      anyRole,
		"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": anyRole,
		"/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit":   checkers,
		"/envoy.service.ext_proc.v3.ExternalProcessor/Process":           checkers,
		"/quotaledger.v1.Enforcer/Check":                                 checkers,
		"/quotaledger.v1.Enforcer/CheckBatch":                            checkers,
		"/quotaledger.v1.Enforcer/CheckStream":                           checkers,
		"/quotaledger.shared.v1.Checks/Share":                            checkers,
		"/quotaledger.v1.Enforcer/Settle":                                checkers,
		"/quotaledger.v1.Enforcer/Usage":                                 users,
		"/quotaledger.v1.Tenants/Set":                                    setters,
		"/quotaledger.v1.Tenants/Get":                                    listers,
		"/quotaledger.v1.Tenants/List":                                   listers,
	}
	for _, r := range []struct{ route, rpc, who string }{
		{"POST /v1/events", "Events/Send", "backend gateway operator"},
		{"POST /v1/adjustments", "Adjustments/Adjust", "cashier"},
		{"GET /v1/adjustments", "Adjustments/ListAdjustments", billed},
		{"POST /v1/discounts", "Adjustments/GiveDiscount", "cashier"},
		{"POST /v1/voids", "Adjustments/Void", "cashier"},
		{"POST /v1/restatements", "Adjustments/Restate", "cashier"},
		{"GET /v1/approvals", "Adjustments/ListApprovals", "backend cashier finance operator"},
		{"POST /v1/approvals", "Adjustments/Approve", "cashier"},
		{"POST /v1/overrides", "Controls/SetOverride", controllers},
		{"GET /v1/overrides", "Controls/ListOverrides", reporting},
		{"DELETE /v1/overrides/{id...}", "Controls/EndOverride", controllers},
		{"POST /v1/budgets", "Controls/SetBudget", controllers + " tenant"},
		{"GET /v1/budgets", "Controls/ListBudgets", reporting},
		{"DELETE /v1/budgets/{id...}", "Controls/EndBudget", controllers + " tenant"},
		{"POST /v1/blocks", "Controls/SetBlock", controllers},
		{"GET /v1/blocks", "Controls/ListBlocks", reporting},
		{"DELETE /v1/blocks/{id...}", "Controls/EndBlock", controllers},
		{"POST /v1/resets", "Controls/ResetLimit", controllers},
		{"GET /v1/resets", "Controls/ListResets", reporting},
		{"GET /v1/usage/history", "Reports/UsageHistory", reporting},
		{"GET /v1/accounts", "Reports/ListAccounts", reporting},
		{"GET /v1/grants", "Reports/ListGrants", reporting},
		{"GET /v1/statements", "Reports/ListStatements", reporting},
		{"GET /v1/periods", "Reports/ListPeriods", billed},
		{"GET /v1/preview", "Reports/Preview", billed},
		{"GET /v1/decisions/{id...}", "Reports/GetDecision", reporting},
		{"POST /v1/tokens", "Tokens/Mint", "backend operator"},
	} {
		want[r.route], want["/quotaledger.v1."+r.rpc] = r.who, r.who
	}

	config, tokens := everyRole(t)
	cashier := Caller{Name: "cashier", Role: Support, MovesMoney: true}
	token, err := cashier.NewToken()
	must(t, err)
	config.Callers, tokens["cashier"] = append(config.Callers, cashier), token
	tokens["anonymous"], tokens["forged"] = "", config.Callers[0].TokenSHA256
	s := newSite(t, newGuard(t, config))
	conn, err := grpc.NewClient(s.address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer conn.Close()

	got := map[string]string{}
	for _, who := range slices.Sorted(maps.Keys(tokens)) {
		refusedHTTP, refusedRPC := http.StatusForbidden, codes.PermissionDenied
		if who == "anonymous" || who == "forged" {
			refusedHTTP, refusedRPC = http.StatusUnauthorized, codes.Unauthenticated
		}
		note := func(name string, admitted, refused bool) {
			if admitted {
				got[name] = strings.TrimSpace(got[name] + " " + who)
			} else if !refused {
				t.Errorf("%s as %s: neither admitted nor refused with the right status", name, who)
			}
		}
		for _, pattern := range s.patterns {
			method, path, ok := strings.Cut(pattern, " ")
			if !ok {
				method, path = http.MethodGet, pattern
			}
			if strings.HasSuffix(path, "/") {
				path += "anything"
			}
			code := s.request(method, strings.TrimSuffix(path, "{$}")+"?tenant=acme", "Authorization", "Bearer "+tokens[who])
			note(pattern, code == http.StatusNoContent, code == refusedHTTP)
		}
		ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+tokens[who])
		for service, info := range s.server.GetServiceInfo() {
			for _, method := range info.Methods {
				name := "/" + service + "/" + method.Name
				var request proto.Message = new(emptypb.Empty)
				if described, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service + "." + method.Name)); err == nil {
					message := dynamicpb.NewMessage(described.(protoreflect.MethodDescriptor).Input())
					if field := message.Descriptor().Fields().ByName("tenant"); field != nil {
						message.Set(field, protoreflect.ValueOfString("acme"))
					}
					request = message
				}
				code := status.Code(conn.Invoke(ctx, name, request, new(emptypb.Empty)))
				note(name, code == codes.Aborted, code == refusedRPC)
			}
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("who is admitted (-want +got):\n%s", diff)
	}

	for _, query := range []string{"?tenant=globex", "", "?tenant=acme&tenant=globex"} {
		if code := s.request(http.MethodGet, "/v1/usage"+query, "Authorization", "Bearer "+tokens["tenant"]); code != http.StatusForbidden {
			t.Errorf("acme's token on /v1/usage%s: %d", query, code)
		}
	}
	ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+tokens["tenant"])
	if _, err := quotaledgerv1.NewEnforcerClient(conn).Usage(ctx, &quotaledgerv1.UsageRequest{Tenant: "globex"}); status.Code(err) != codes.PermissionDenied {
		t.Errorf("acme's token on globex's usage: %v", err)
	}
	if code := s.request(http.MethodGet, "/v1/auth", "Quotaledger-Token", tokens["gateway"], "Authorization", "Bearer the-client's"); code != http.StatusNoContent {
		t.Errorf("a gateway's token beside its client's: %d", code)
	}
}

func TestWhatHasNoRuleDoesNotStart(t *testing.T) {
	g := newGuard(t, Config{})
	mux := g.NewMux()
	mux.Handle("GET /new", http.NotFoundHandler())
	if _, err := mux.Handler(); err == nil || !strings.Contains(err.Error(), "GET /new") {
		t.Errorf("a new route: %v", err)
	}
	server := grpc.NewServer()
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "new.Service", Methods: []grpc.MethodDesc{{MethodName: "Call"}}}, nil)
	if err := g.Covers(server); err == nil || !strings.Contains(err.Error(), "/new.Service/Call") {
		t.Errorf("a new RPC: %v", err)
	}
}

func TestNothingListensOpenOffLoopbackByAccident(t *testing.T) {
	withCallers, _ := everyRole(t)
	for _, c := range []struct {
		config  Config
		address string
		refused bool
	}{
		{Config{}, "127.0.0.1:0", false},
		{Config{}, "[::1]:0", false},
		{Config{}, ":0", true},
		{Config{}, "0.0.0.0:0", true},
		{Config{}, "[::]:0", true},
		{Config{}, "192.0.2.1:0", true},
		{Config{Auth: "none"}, "0.0.0.0:0", false},
		{withCallers, "0.0.0.0:0", false},
	} {
		if _, err := newGuard(t, c.config).permit(c.address); (err != nil) != c.refused {
			t.Errorf("%s with auth %q and %d callers: %v", c.address, c.config.Auth, len(c.config.Callers), err)
		}
	}
}

func TestABrowserPageCannotUseAnOpenServer(t *testing.T) {
	s := newSite(t, newGuard(t, Config{Hosts: []string{"Quotaledger"}}))
	crossSite := []string{"Sec-Fetch-Site", "cross-site", "Origin", "https://page.example"}
	for _, c := range []struct {
		name, method, url string
		header            []string
		want              int
	}{
		{"curl", "POST", "http://127.0.0.1:8080/v1/check", nil, 204},
		{"by name", "POST", "http://LOCALHOST:8080/v1/check", nil, 204},
		{"IPv6", "POST", "http://[::1]:8080/v1/check", nil, 204},
		{"a listed host", "POST", "http://quotaledger/v1/check", nil, 204},
		{"our own page", "POST", "http://localhost:8080/v1/check", []string{"Sec-Fetch-Site", "same-origin"}, 204},
		{"a form on another site", "POST", "http://127.0.0.1:8080/v1/check", crossSite, 403},
		{"the same in an old browser", "POST", "http://127.0.0.1:8080/json", crossSite[2:], 403},
		{"an image that would spend", "GET", "http://127.0.0.1:8080/v1/auth", crossSite, 403},
		{"a gateway with a cross-site client", "GET", "http://localhost/v1/auth", append([]string{"X-Forwarded-Method", "POST"}, crossSite...), 204},
		{"a rebound name reads", "GET", "http://page.example:8080/v1/usage", nil, 403},
		{"a rebound name spends", "GET", "http://localhost.page.example/v1/auth", []string{"X-Forwarded-Method", "GET"}, 403},
	} {
		if got := s.request(c.method, c.url, c.header...); got != c.want {
			t.Errorf("%s: %d, want %d", c.name, got, c.want)
		}
	}
}

// A container's published port is loopback to the browser, and not to the server.
func TestListedHostsHoldOffLoopbackToo(t *testing.T) {
	r := httptest.NewRequestWithContext(context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)}), "GET", "http://page.example/", nil)
	must(t, newGuard(t, Config{Auth: "none"}).checkHost(r))
	if newGuard(t, Config{Auth: "none", Hosts: []string{"localhost"}}).checkHost(r) == nil {
		t.Error("a name that is not listed was admitted")
	}
}

func TestAWrongConfigSaysWhy(t *testing.T) {
	digest := strings.Repeat("ab", 32)
	edge := Caller{Name: "edge", Role: Gateway, TokenSHA256: digest}
	for want, config := range map[string]Config{
		`"off" is not a choice`:     {Auth: "off"},
		"remove one":                {Auth: "none", Callers: []Caller{edge}},
		`role "admin" is not one`:   {Callers: []Caller{{Name: "a", Role: "admin", TokenSHA256: digest}}},
		"moves_money is only for":   {Callers: []Caller{{Name: "a", Role: Viewer, MovesMoney: true, TokenSHA256: digest}}},
		"needs a tenant":            {Callers: []Caller{{Name: "a", Role: Tenant, TokenSHA256: digest}}},
		"either token_sha256 or":    {Callers: []Caller{{Name: "a", Role: Viewer}}},
		"not 64 hex digits":         {Callers: []Caller{{Name: "a", Role: Viewer, TokenSHA256: "qlt_SECRET"}}},
		`same credential as "edge"`: {Callers: []Caller{edge, edge}},
		"needs tls.client_ca":       {Callers: []Caller{{Name: "a", Role: Viewer, Certificate: "a"}}},
		"admits nobody by itself":   {TLS: TLS{ClientCA: "ca.pem"}},
		"both cert and key":         {TLS: TLS{Cert: "cert.pem"}},
		"missing.pem":               {TLS: TLS{Cert: "missing.pem", Key: "missing.pem"}},
	} {
		if _, err := New(config, quiet); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
