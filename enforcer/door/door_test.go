package door

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/testing/protocmp"

	"quotaledger/enforcer/internal/fixture"
	"quotaledger/ledger/journal"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const plans = `
endpoints:
  search: {route: "GET /search/{index}", cost: 2}
plans:
  pro:
    limits:
      rps: {rate: 200/second, precision: exact}
      daily: {quota: 3/day, precision: exact}
      trial: {rate: 1/hour, mode: shadow}
  llm:
    limits:
      tokens: {quota: 1000/month, meter: tokens, precision: exact}
      users: {quota: 1/day, per: [user_id], precision: exact}
  coy: {extends: pro, headers: tiered}
  mute: {extends: pro, headers: none}
tenants:
  acme: {plan: pro}
  writer: {plan: llm}
  coy: {plan: coy}
  mute: {plan: mute}
`

// served is an enforcer behind every door.
type served struct {
	t        testing.TB
	conn     *grpc.ClientConn
	api      quotaledgerv1.EnforcerClient
	mux      *http.ServeMux
	journal  *journal.Journal
	doors    *Doors
	redis    fixture.Stall
	draining atomic.Bool
}

func serve(t testing.TB, document string, options Options, more ...grpc.ServerOption) *served {
	t.Helper()
	s := &served{t: t, mux: http.NewServeMux()}
	e, entries := fixture.Stalling(t, document, &s.redis)
	s.journal = entries
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(NewCollector(e, entries))
	options.Metrics = registry
	doors := New(e, options)
	s.doors = doors
	probes := NewProbes(func() error {
		if s.draining.Load() {
			return errors.New("draining")
		}
		return e.Ready()
	}, registry)

	// The enforcer may close only once the handlers have settled.
	server := grpc.NewServer(append(ServerOptions(), append(more, grpc.WaitForHandlers(true))...)...)
	doors.Register(server)
	probes.Register(server)
	doors.Mount(s.mux)
	probes.Mount(s.mux)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	s.conn, err = grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { s.conn.Close() })
	s.api = quotaledgerv1.NewEnforcerClient(s.conn)
	return s
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T, options ...cmp.Option) {
	t.Helper()
	if diff := cmp.Diff(want, got, append(options, protocmp.Transform())...); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func refusedNaming(t *testing.T, err error, field string) {
	t.Helper()
	if status.Code(err) != codes.InvalidArgument || !strings.Contains(status.Convert(err).Message(), field) {
		t.Errorf("got %v, want InvalidArgument naming %s", err, field)
	}
}

func (s *served) http(method, url, body string, header ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, url, strings.NewReader(body)), httptest.NewRecorder()
	for pair := range slices.Chunk(header, 2) {
		r.Header.Add(pair[0], pair[1])
	}
	s.mux.ServeHTTP(w, r)
	return w
}

func (s *served) expect(w *httptest.ResponseRecorder, code int, pieces ...string) {
	s.t.Helper()
	for _, piece := range append(pieces, "") {
		if w.Code != code || !strings.Contains(w.Body.String(), piece) {
			s.t.Errorf("got %d %s\nwant %d with %s", w.Code, w.Body, code, piece)
			return
		}
	}
}

// breakJournal leaves the enforcer unable to record.
func (s *served) breakJournal() { must(s.t, s.journal.Close(s.t.Context(), 0)) }

func TestProbesFollowReadiness(t *testing.T) {
	s := serve(t, plans, Options{})
	health := healthv1.NewHealthClient(s.conn)
	for _, service := range []string{"", "ratelimit", "quotaledger.v1.Enforcer"} {
		response, err := health.Check(t.Context(), &healthv1.HealthCheckRequest{Service: service})
		must(t, err)
		equal(t, service, response.GetStatus(), healthv1.HealthCheckResponse_SERVING)
	}
	_, err := health.Check(t.Context(), &healthv1.HealthCheckRequest{Service: "other"})
	equal(t, "an unknown service", status.Code(err), codes.NotFound)
	s.expect(s.http("GET", "/readyz", ""), 200)
	s.expect(s.http("GET", "/healthcheck", ""), 200, "OK")

	watch, err := health.Watch(t.Context(), &healthv1.HealthCheckRequest{})
	must(t, err)
	for _, want := range []healthv1.HealthCheckResponse_ServingStatus{healthv1.HealthCheckResponse_SERVING, healthv1.HealthCheckResponse_NOT_SERVING} {
		response, err := watch.Recv()
		must(t, err)
		equal(t, "watched", response.GetStatus(), want)
		s.draining.Store(true)
	}
	s.expect(s.http("GET", "/readyz", ""), 503, "draining")
	s.expect(s.http("GET", "/healthcheck", ""), 500)
	s.expect(s.http("GET", "/healthz", ""), 200)
}

func TestReflectionDescribesBothServices(t *testing.T) {
	stream, err := reflectionv1.NewServerReflectionClient(serve(t, plans, Options{}).conn).ServerReflectionInfo(t.Context())
	must(t, err)
	for _, service := range []string{"quotaledger.v1.Enforcer", "envoy.service.ratelimit.v3.RateLimitService"} {
		must(t, stream.Send(&reflectionv1.ServerReflectionRequest{
			MessageRequest: &reflectionv1.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: service},
		}))
		response, err := stream.Recv()
		must(t, err)
		if len(response.GetFileDescriptorResponse().GetFileDescriptorProto()) == 0 {
			t.Errorf("%s: %v", service, response)
		}
	}
	must(t, stream.CloseSend())
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		t.Error(err)
	}
}

func TestEveryRPCOfTheSchemaIsServed(t *testing.T) {
	server := grpc.NewServer()
	New(nil, Options{}).Register(server)
	generated := quotaledgerv1.Enforcer_ServiceDesc
	equal(t, "methods", len(server.GetServiceInfo()[generated.ServiceName].Methods), len(generated.Methods)+len(generated.Streams))
}

func TestMadeUpTenantsAddNoSeries(t *testing.T) {
	s := serve(t, plans, Options{})
	s.http("POST", "/v1/check", `{"tenant": "acme"}`)
	series := strings.Count(s.http("GET", "/metrics", "").Body.String(), "\n")
	for i := range 50 {
		s.http("POST", "/v1/check", `{"tenant": "`+strings.Repeat("x", i+1)+`"}`)
	}
	metrics := s.http("GET", "/metrics", "")
	equal(t, "lines", strings.Count(metrics.Body.String(), "\n"), series)
	s.expect(metrics, 200,
		`quotaledger_decisions_total{door="json",reason="ok"} 1`,
		`quotaledger_decisions_total{door="json",reason="unknown_tenant"} 50`,
		`quotaledger_check_duration_seconds_count{door="json"} 51`,
		"quotaledger_policy_version 1")
}
