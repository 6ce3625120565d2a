package door

import (
	"strings"
	"testing"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"google.golang.org/grpc/metadata"

	"quotaledger/enforcer"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func TestEveryDoorJoinsItsCallersTrace(t *testing.T) {
	const id, parent, uuid = "0123456789abcdef0123456789abcdef", "00000000000000aa", "01234567-89ab-cdef-0123-456789abcdef"
	const traceparent, noParent = "00-" + id + "-" + parent + "-01", "0000000000000000"
	recorder := tracetest.NewSpanRecorder()
	s := serve(t, plans, Options{Tracer: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)).Tracer("test")})
	ctx := metadata.AppendToOutgoingContext(t.Context(), "traceparent", traceparent)
	expect := func(door string, want ...string) {
		t.Helper()
		var got []string
		for _, span := range recorder.Ended() {
			words := []string{span.SpanContext().TraceID().String(), span.Parent().SpanID().String()}
			for _, a := range span.Attributes() {
				if a.Key == "quotaledger.tenant" || a.Key == "quotaledger.trace_id" {
					words = append(words, a.Value.AsString())
				}
			}
			got = append(got, strings.TrimSpace(strings.Join(append(words, span.Status().Description), " ")))
		}
		equal(t, door, got, want)
		recorder.Reset()
	}
	joined := id + " " + parent + " writer " + id

	_, err := s.api.Check(ctx, &quotaledgerv1.CheckRequest{Tenant: "writer"})
	must(t, err)
	expect("grpc", joined)
	_, err = s.api.CheckBatch(ctx, &quotaledgerv1.CheckBatchRequest{Checks: []*quotaledgerv1.CheckRequest{{Tenant: "writer"}, {Tenant: "acme", TraceId: "mine"}}})
	must(t, err)
	expect("batch", joined, id+" "+parent+" acme mine")
	_, err = rlsv3.NewRateLimitServiceClient(s.conn).ShouldRateLimit(ctx, &rlsv3.RateLimitRequest{Domain: "edge", Descriptors: []*descriptor{entries("tenant", "writer")}})
	must(t, err)
	expect("envoy", joined)
	s.http("POST", "/v1/check", `{"tenant": "writer"}`, "Traceparent", traceparent)
	expect("json", joined)
	s.http("GET", "/v1/auth", "", "Quotaledger-Tenant", "writer", "Traceparent", traceparent)
	expect("forward-auth", joined)
	s.http("GET", "/v1/auth", "", "Quotaledger-Tenant", "writer", "Quotaledger-Trace-Id", uuid)
	expect("a request id alone", id+" "+noParent+" writer "+uuid)
	s.http("POST", "/v1/check", `{"usage": {"tokens": -1}}`, "Traceparent", traceparent)
	expect("an error", id+" "+parent+" InvalidArgument")
}

func TestTracingCostsNothingWhenOff(t *testing.T) {
	doors, checks := New(nil, Options{}), make([]enforcer.Check, 2)
	ctx := metadata.NewIncomingContext(t.Context(), metadata.Pairs("traceparent", "00-0123456789abcdef0123456789abcdef-00000000000000aa-01"))
	equal(t, "allocations", testing.AllocsPerRun(10, func() {
		endSpan(doors.startSpan(ctx, &checks[0].Options), "acme", "", nil, nil)
		doors.startSpans(ctx, checks)
	}), 0)
	equal(t, "trace id", checks[0].TraceID, "")
}
