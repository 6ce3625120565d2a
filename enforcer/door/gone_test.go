package door

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/tap"

	"quotaledger/enforcer/internal/fixture"
	sharedv1 "quotaledger/schemas/quotaledger/shared/v1"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const onePlan = `
default_plan: p
plans: {p: {limits: {daily: {quota: 1000/day, precision: exact}}}}
`

func (s *served) awaitSeries(line string) {
	s.t.Helper()
	fixture.Await(s.t, line, func() bool { return strings.Contains(s.http("GET", "/metrics", "").Body.String(), line+"\n") })
}

func (s *served) usedBy(tenant string) int64 {
	s.t.Helper()
	usage, err := s.api.Usage(s.t.Context(), &quotaledgerv1.UsageRequest{Tenant: tenant})
	must(s.t, err)
	return usage.GetLimits()[0].GetUsed()
}

// fillAdmission keeps every call waiting to be admitted, until release.
func (s *served) fillAdmission() (release func()) {
	gate := s.doors.admission
	held, _ := gate.acquire(s.t.Context(), gate.capacity, time.Now().Add(time.Hour))
	return func() { gate.release(held) }
}

func (s *served) awaitWaitingForAdmission(calls int) {
	s.t.Helper()
	gate := s.doors.admission
	fixture.Await(s.t, "the call waits to be admitted", func() bool {
		gate.mu.Lock()
		defer gate.mu.Unlock()
		return gate.waiting == calls
	})
}

func TestEveryDoorDropsTheCheckOfACallerThatHasGone(t *testing.T) {
	s := serve(t, onePlan, Options{})
	check := &quotaledgerv1.CheckRequest{Tenant: "acme"}
	batch := &quotaledgerv1.CheckBatchRequest{Checks: []*quotaledgerv1.CheckRequest{check}}
	overHTTP := func(method, url, body string) func(context.Context) {
		return func(ctx context.Context) {
			r := httptest.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
			r.Header.Set("Quotaledger-Tenant", "acme")
			s.mux.ServeHTTP(httptest.NewRecorder(), r)
		}
	}
	dropped := map[string]int{}
	for _, way := range []struct {
		door string
		call func(context.Context)
	}{
		{"grpc", func(ctx context.Context) { _, _ = s.api.Check(ctx, check) }},
		{"grpc", func(ctx context.Context) { _, _ = s.api.CheckBatch(ctx, batch) }},
		{"grpc", func(ctx context.Context) {
			if stream, err := s.api.CheckStream(ctx); err == nil {
				_ = stream.Send(batch)
			}
		}},
		{"grpc", func(ctx context.Context) {
			if stream, err := sharedv1.NewChecksClient(s.conn).Share(ctx); err == nil {
				_ = stream.Send(&sharedv1.ShareRequest{Checks: []*sharedv1.NumberedCheck{{Check: check}}})
			}
		}},
		{"envoy", func(ctx context.Context) {
			_, _ = rlsv3.NewRateLimitServiceClient(s.conn).ShouldRateLimit(ctx,
				&rlsv3.RateLimitRequest{Domain: "edge", Descriptors: []*descriptor{entries("tenant", "acme")}})
		}},
		{"ext_proc", func(ctx context.Context) {
			ctx = metadata.AppendToOutgoingContext(ctx, "quotaledger-tenant", "acme")
			if stream, err := extprocv3.NewExternalProcessorClient(s.conn).Process(ctx); err == nil {
				_ = stream.Send(&extprocv3.ProcessingRequest{Request: &extprocv3.ProcessingRequest_RequestHeaders{
					RequestHeaders: &extprocv3.HttpHeaders{Headers: headerMap(":method", "GET", ":path", "/")},
				}})
			}
		}},
		{"json", overHTTP("POST", "/v1/check", `{"tenant": "acme"}`)},
		{"auth", overHTTP("GET", "/v1/auth", "")},
	} {
		ctx, leave := context.WithCancel(t.Context())
		release := s.fillAdmission()
		if way.door == "auth" { // It waits for no admission.
			leave()
			way.call(ctx)
		} else {
			go way.call(ctx)
			s.awaitWaitingForAdmission(1)
			leave()
		}
		dropped[way.door]++
		s.awaitSeries(fmt.Sprintf(`quotaledger_dropped_checks_total{door=%q} %d`, way.door, dropped[way.door]))
		release()
		fixture.Await(t, "no permit is held", func() bool {
			s.doors.admission.mu.Lock()
			defer s.doors.admission.mu.Unlock()
			return s.doors.admission.admitted == 0
		})
	}
	equal(t, "used", s.usedBy("acme"), 0)
	s.awaitSeries(`quotaledger_unrecorded_refusals_total{door="grpc"} 0`)
}

// untilGone keeps each call that has the metadata "late" from its handler until its caller has gone, as an overload can.
type untilGone struct{}

func (untilGone) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context {
	if len(metadata.ValueFromIncomingContext(ctx, "late")) > 0 {
		<-arrivalOf(ctx).Done()
	}
	return ctx
}
func (untilGone) HandleRPC(context.Context, stats.RPCStats)                         {}
func (untilGone) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (untilGone) HandleConn(context.Context, stats.ConnStats)                       {}

func TestFactsAreReadEvenIfTheirCallerWentBeforeTheirHandlerBegan(t *testing.T) {
	s := serve(t, onePlan, Options{}, grpc.StatsHandler(untilGone{}))
	sendAndGo := func(method string, request any) {
		ctx, leave := context.WithCancel(metadata.AppendToOutgoingContext(t.Context(), "late", "yes"))
		defer leave()
		stream, err := s.conn.NewStream(ctx, &grpc.StreamDesc{}, method)
		must(t, err)
		if request != nil {
			must(t, stream.SendMsg(request))
		}
		s.usedBy("acme") // This call follows the request on the connection.
	}
	// Each round is a chance for gRPC to discard a request.
	const rounds = 10
	for range rounds {
		reserved, err := s.api.Check(t.Context(), &quotaledgerv1.CheckRequest{Tenant: "acme", Reserve: true})
		must(t, err)
		sendAndGo(quotaledgerv1.Enforcer_Settle_FullMethodName, &quotaledgerv1.SettleRequest{Ticket: reserved.GetTicket(), Usage: map[string]int64{"requests": 5}})
		for _, d := range []*descriptor{entries("tenant", "acme", "quotaledger.happened", "true"), entries("tenant", "acme")} {
			sendAndGo(rlsv3.RateLimitService_ShouldRateLimit_FullMethodName, &rlsv3.RateLimitRequest{Domain: "edge", HitsAddend: 2, Descriptors: []*descriptor{d}})
		}
	}
	s.awaitSeries(fmt.Sprint(`quotaledger_settlements_total{reason="ok"} `, rounds))
	s.awaitSeries(fmt.Sprint(`quotaledger_decisions_total{door="envoy",reason="ok"} `, rounds))
	s.awaitSeries(fmt.Sprint(`quotaledger_dropped_checks_total{door="envoy"} `, rounds))
	equal(t, "used", s.usedBy("acme"), rounds*(5+2))
}

func TestAHandlerDoesNotWaitForEverForTheRequestOfACallerThatHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		caller, leave := context.WithCancel(t.Context())
		ctx, err := stampArrival(caller, &tap.Info{FullMethodName: quotaledgerv1.Enforcer_Settle_FullMethodName})
		must(t, err)
		began := time.Now()
		time.AfterFunc(time.Minute-requestWait/2, leave)
		_, err = new(requestReader).read(ctx, func(any) error { <-ctx.Done(); return ctx.Err() }, nil)
		equal(t, "the error", errors.Is(err, context.Canceled), true)
		equal(t, "the wait", time.Since(began), time.Minute+requestWait)
	})
}

func TestACallWithADeadlineIsShedSooner(t *testing.T) {
	s, start := &shedder{maxWait: 100 * time.Millisecond}, time.Unix(1000, 0)
	late := func(at, wait, timeout time.Duration) lateness {
		return s.latenessBetween(start.Add(at-wait), start.Add(at), start.Add(at-wait+timeout))
	}
	late(-overloadAfter, 4*time.Millisecond, 20*time.Millisecond)
	equal(t, "after waits of a fifth of the timeout", late(0, 10*time.Millisecond, 20*time.Millisecond), 0)
	equal(t, "with 20 ms", late(overloadAfter, 10*time.Millisecond, 20*time.Millisecond), 2)
	equal(t, "with a minute", late(overloadAfter, 50*time.Millisecond, time.Minute), 0.5)
	equal(t, "with a microsecond", late(overloadAfter, leastWait/8, time.Microsecond), 0)
}
