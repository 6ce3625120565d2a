package client_test

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"quotaledger/enforcer/client"
	"quotaledger/enforcer/door"
	"quotaledger/enforcer/internal/fixture"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const document = `
endpoints:
  complete: {route: POST /complete}
  health: {route: "POST /grpc.health.v1.Health/{method}"}
plans:
  pro:
    limits:
      tokens: {quota: 1000/day, meter: tokens, precision: exact, match: {endpoint: complete}}
      inflight: {concurrency: 1, precision: exact, match: {endpoint: complete}}
      rpcs: {quota: 2/day, precision: exact, match: {endpoint: health}}
tenants:
  acme: {plan: pro}
`

var options = client.Options{Timeout: time.Minute, Logger: slog.New(slog.DiscardHandler)}

func connect(t *testing.T, server *grpc.Server) *grpc.ClientConn {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func startEnforcer(t *testing.T) (*grpc.ClientConn, *grpc.Server) {
	t.Helper()
	e, _ := fixture.Enforcer(t, document)
	server := grpc.NewServer(door.ServerOptions()...)
	door.New(e, door.Options{}).Register(server)
	return connect(t, server), server
}

// complete makes a call that reserves 400 tokens.
func complete(c *client.Client, tenant string, handler http.HandlerFunc) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	c.Middleware(func(*http.Request) *quotaledgerv1.CheckRequest {
		return &quotaledgerv1.CheckRequest{Tenant: tenant, Reserve: true, Usage: map[string]int64{"tokens": 400}}
	})(handler).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/complete", nil))
	return w
}

func expect(t *testing.T, w *httptest.ResponseRecorder, code int, body string) {
	t.Helper()
	if w.Code != code || !strings.Contains(w.Body.String(), body) {
		t.Errorf("got %d %s, want %d with %s", w.Code, w.Body, code, body)
	}
}

func TestMiddlewareChecksAndSettles(t *testing.T) {
	conn, _ := startEnforcer(t)
	c := client.New(conn, options)
	refused := func(http.ResponseWriter, *http.Request) { t.Error("a refused call reached its handler") }

	first := complete(c, "acme", func(_ http.ResponseWriter, r *http.Request) {
		client.AddUsage(r.Context(), "tokens", 60)
		client.AddUsage(r.Context(), "tokens", 40)
		if client.Decision(r.Context()).GetDecisionId() == "" {
			t.Error("the handler has no decision")
		}
		expect(t, complete(c, "acme", refused), 429, `"violated-policies":["inflight"]`)
	})
	if first.Code != 200 || !strings.Contains(first.Header().Get("RateLimit-Policy"), `"tokens";q=1000`) {
		t.Errorf("got %d %v", first.Code, first.Header())
	}

	// A handler that panics frees its slot, and keeps its estimate.
	func() {
		defer func() { _ = recover() }()
		complete(c, "acme", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	}()
	expect(t, complete(c, "acme", func(http.ResponseWriter, *http.Request) {}), 200, "")
	usage, err := quotaledgerv1.NewEnforcerClient(conn).Usage(t.Context(), &quotaledgerv1.UsageRequest{Tenant: "acme"})
	if err != nil || usage.GetLimits()[0].GetUsed() != 100+400+400 {
		t.Errorf("usage is %v, %v", usage, err)
	}
	expect(t, complete(c, "acme", refused), 429, `"reason":"quota"`)
	expect(t, complete(c, "nobody", refused), 403, `"reason":"unknown_tenant"`)
}

func TestWorkThatIsDoneAgainUnderOneKeyIsNotSilent(t *testing.T) {
	conn, _ := startEnforcer(t)
	var logged strings.Builder
	limit := client.New(conn, client.Options{Timeout: time.Minute, Logger: slog.New(slog.NewTextHandler(&logged, nil))}).
		Middleware(func(*http.Request) *quotaledgerv1.CheckRequest {
			return &quotaledgerv1.CheckRequest{Tenant: "acme", Reserve: true, Usage: map[string]int64{"tokens": 400}, IdempotencyKey: "k"}
		})
	for _, tokens := range []int64{0, 300} {
		var repeat *bool
		limit(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			repeat = client.Decision(r.Context()).Repeat
			client.AddUsage(r.Context(), "tokens", tokens)
		})).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/complete", nil))
		if again := tokens > 0; (repeat != nil) != again || again && !*repeat || strings.Contains(logged.String(), "not charged") != again {
			t.Errorf("with %d tokens, repeat is %v, and the log has %q", tokens, repeat, &logged)
		}
	}
}

func TestOnlyAnOutageFailsOpen(t *testing.T) {
	conn, server := startEnforcer(t)
	lenient := options
	lenient.FailOpen = true
	served := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) }

	expect(t, complete(client.New(conn, lenient), strings.Repeat("x", 300), served), 400, "tenant")
	expect(t, complete(client.New(conn, lenient), strings.Repeat("x", 2<<20), served), 400, "")
	expect(t, complete(client.New(conn, lenient), "\xff", served), 503, "")
	server.Stop()
	expect(t, complete(client.New(conn, lenient), "acme", served), 201, "")
	expect(t, complete(client.New(conn, options), "acme", served), 503, "#temporary-reduced-capacity")
}

func TestInterceptorsCheckCallsAndStreams(t *testing.T) {
	conn, _ := startEnforcer(t)
	c := client.New(conn, options)
	describe := func(context.Context, string) *quotaledgerv1.CheckRequest {
		return &quotaledgerv1.CheckRequest{Tenant: "acme"}
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(c.UnaryInterceptor(describe)), grpc.StreamInterceptor(c.StreamInterceptor(describe)))
	healthv1.RegisterHealthServer(server, health.NewServer())
	service := healthv1.NewHealthClient(connect(t, server))
	watch := func() error {
		stream, err := service.Watch(t.Context(), &healthv1.HealthCheckRequest{})
		if err == nil {
			_, err = stream.Recv()
		}
		return err
	}

	var header metadata.MD
	_, err := service.Check(t.Context(), &healthv1.HealthCheckRequest{}, grpc.Header(&header))
	if got := strings.Join(header.Get("ratelimit"), ""); err != nil || got != `"rpcs";r=1;t=3600` {
		t.Errorf("the first call: %q, %v", got, err)
	}
	if err := watch(); err != nil {
		t.Errorf("the first stream: %v", err)
	}
	if err := watch(); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("a stream over the quota: %v", err)
	}
	_, err = service.Check(t.Context(), &healthv1.HealthCheckRequest{})
	details := status.Convert(err).Details()
	if status.Code(err) != codes.ResourceExhausted || len(details) != 2 || details[1].(*errdetails.RetryInfo).GetRetryDelay().AsDuration() != time.Hour {
		t.Errorf("a call over the quota: %v, %v", err, details)
	}
}

func TestTheClientLinksNoStore(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	for dependency := range strings.FieldsSeq(string(out)) {
		if dependency == "quotaledger/enforcer" || strings.HasPrefix(dependency, "quotaledger/ledger") || strings.Contains(dependency, "github.com/") && !strings.Contains(dependency, "vtprotobuf") {
			t.Errorf("the client depends on %s", dependency)
		}
	}
}
