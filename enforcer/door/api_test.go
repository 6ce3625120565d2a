package door

import (
	"errors"
	"io"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/durationpb"

	"quotaledger/enforcer"
	"quotaledger/enforcer/internal/fixture"
	"quotaledger/ledger"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

type checkRequest = quotaledgerv1.CheckRequest

func batchOf(n int, tenant string) *quotaledgerv1.CheckBatchRequest {
	return &quotaledgerv1.CheckBatchRequest{Checks: slices.Repeat([]*checkRequest{{Tenant: tenant}}, n)}
}

func reasons(batch *quotaledgerv1.CheckBatchResponse) (all []string) {
	for _, result := range batch.GetResults() {
		all = append(all, result.GetReason())
	}
	return all
}

func TestACheckIsAllowedAndThenDenied(t *testing.T) {
	s := serve(t, plans, Options{})
	search := &checkRequest{Tenant: "acme", Method: "GET", Path: "/search/books?q=1"}
	first, err := s.api.Check(t.Context(), search)
	must(t, err)
	equal(t, "allowed", first, &quotaledgerv1.CheckResponse{
		Allowed: true, Reason: "ok", DecisionId: s.journal.Stream() + "-2", PolicyVersion: 1, RetryAfter: durationpb.New(0),
		Limits: []*quotaledgerv1.LimitStatus{
			{Name: "rps", Limit: 200, Remaining: 198, Reset_: durationpb.New(10 * time.Millisecond)},
			{Name: "daily", Limit: 3, Remaining: 1, Reset_: durationpb.New(time.Hour)},
		},
		Headers: map[string]string{"RateLimit-Policy": `"rps";q=200;w=1, "daily";q=3;w=86400`, "RateLimit": `"daily";r=1;t=3600`},
	})
	second, err := s.api.Check(t.Context(), search)
	must(t, err)
	equal(t, "denied", second, &quotaledgerv1.CheckResponse{
		Reason: "quota", DeniedBy: "daily", DecisionId: s.journal.Stream() + "-3", PolicyVersion: 1, RetryAfter: durationpb.New(time.Hour),
		Headers: map[string]string{"RateLimit-Policy": `"rps";q=200;w=1, "daily";q=3;w=86400`, "RateLimit": `"daily";r=1;t=3600`, "Retry-After": "3600"},
	}, protocmp.IgnoreFields(second, "limits"))
}

func TestAnAnswerIsEncodedAsTheSchemaSays(t *testing.T) {
	s, long := newScratch(0), strings.Repeat("x", 20_000)
	defer s.release()
	(&checkAPI{Doors: &Doors{}}).writeAnswer(s, &enforcer.Answer{
		Allowed: true, Reason: "reason", DeniedBy: "by", Detail: "detail", ID: ledger.EntryID{Stream: "s", Seq: 7}, PolicyVersion: 300,
		Degraded: true, RetryAfter: 1500 * time.Millisecond, Ticket: "ticket",
		Limits: []enforcer.LimitStatus{{Limit: &policy.Limit{Name: long}, Max: policy.Unbounded, Remaining: 1 << 40, Reset: time.Hour}},
	}, false)
	got := new(quotaledgerv1.CheckResponse)
	must(t, proto.Unmarshal(s.out, got))
	equal(t, "response", got, &quotaledgerv1.CheckResponse{
		Allowed: true, Reason: "reason", DeniedBy: "by", Detail: "detail", DecisionId: "s-7", PolicyVersion: 300,
		Degraded: true, RetryAfter: durationpb.New(1500 * time.Millisecond), Ticket: "ticket",
		Limits: []*quotaledgerv1.LimitStatus{{Name: long, Limit: policy.Unbounded, Remaining: 1 << 40, Reset_: durationpb.New(time.Hour)}},
	})
}

func TestAPlanCanHideItsNumbers(t *testing.T) {
	s := serve(t, plans, Options{LegacyHeaders: true})
	for tenant, want := range map[string][]map[string]string{
		"coy": {
			{"X-RateLimit-Tier": "high"}, {"X-RateLimit-Tier": "medium"}, {"X-RateLimit-Tier": "exhausted"},
			{"X-RateLimit-Tier": "exhausted", "Retry-After": "3600"},
		},
		"mute": {nil, nil, nil, nil},
	} {
		for i := range want {
			result, err := s.api.Check(t.Context(), &checkRequest{Tenant: tenant})
			must(t, err)
			equal(t, tenant+"'s headers", result.GetHeaders(), want[i])
			equal(t, tenant+"'s limits", len(result.GetLimits()), 0)
		}
	}
}

func TestABatchIsDecidedInOrderOrNotAtAll(t *testing.T) {
	s := serve(t, plans, Options{})
	faulty := batchOf(2, "acme")
	faulty.Checks = append(faulty.Checks, &checkRequest{Usage: map[string]int64{"tokens": -1}})
	_, err := s.api.CheckBatch(t.Context(), faulty)
	refusedNaming(t, err, "checks[2].usage.tokens")
	_, err = s.api.CheckBatch(t.Context(), batchOf(100_000, "acme"))
	refusedNaming(t, err, "checks: there are more than 1000")

	full := batchOf(enforcer.MaxBatch, "acme")
	full.OmitHeaders = true
	results, err := s.api.CheckBatch(t.Context(), full)
	must(t, err)
	equal(t, "reasons", reasons(results), append([]string{"ok", "ok", "ok"}, slices.Repeat([]string{"quota"}, enforcer.MaxBatch-3)...))
	equal(t, "headers", len(results.GetResults()[0].GetHeaders()), 0)
}

func TestAStreamAnswersEachBatchInOrder(t *testing.T) {
	stream, err := serve(t, plans, Options{}).api.CheckStream(t.Context())
	must(t, err)
	for _, batch := range []*quotaledgerv1.CheckBatchRequest{batchOf(2, "acme"), batchOf(0, ""), batchOf(1, "nobody"), batchOf(2, "acme")} {
		must(t, stream.Send(batch))
	}
	must(t, stream.CloseSend())
	for _, want := range [][]string{{"ok", "ok"}, nil, {"unknown_tenant"}, {"ok", "quota"}} {
		results, err := stream.Recv()
		must(t, err)
		equal(t, "reasons", reasons(results), want)
	}
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		t.Error(err)
	}
}

func TestAMalformedCheckNamesItsField(t *testing.T) {
	s := serve(t, plans, Options{})
	long := strings.Repeat("x", 10_000)
	for field, request := range map[string]*checkRequest{
		"tenant":          {Tenant: long},
		"path":            {Path: long},
		"trace_id":        {TraceId: long},
		"idempotency_key": {IdempotencyKey: long},
		"attributes.user": {Attributes: map[string]string{"user": "a\r\nb"}},
		"usage.tokens":    {Usage: map[string]int64{"tokens": math.MaxInt64}},
	} {
		_, err := s.api.Check(t.Context(), request)
		refusedNaming(t, err, field)
	}
	_, err := s.api.Settle(t.Context(), &quotaledgerv1.SettleRequest{Ticket: "forged"})
	refusedNaming(t, err, "ticket")
	_, err = s.api.Check(t.Context(), &checkRequest{Path: strings.Repeat("x", maxMessage)})
	equal(t, "an oversized message", status.Code(err), codes.ResourceExhausted)
}

func TestAReservationSettlesOnceAndShowsInUsage(t *testing.T) {
	s := serve(t, plans, Options{})
	reserved, err := s.api.Check(t.Context(), &checkRequest{Tenant: "writer", Reserve: true, Usage: map[string]int64{"tokens": 400}})
	must(t, err)
	settle := `{"ticket": "` + reserved.GetTicket() + `", "usage": {"tokens": 100}}`
	s.expect(s.http("POST", "/v1/settle", settle), 200, `{"settled":true,"reason":"ok","decision_id":"`+reserved.GetDecisionId()+`"}`)
	s.expect(s.http("POST", "/v1/settle", settle), 200, `{"settled":false,"reason":"repeated"`)
	s.expect(s.http("GET", "/v1/usage?tenant=writer&attributes.user_id=u1", ""), 200,
		`"tenant":"writer","plan":"llm"`, `"name":"users","subject":"`,
		`"window_start":"2026-03-01T00:00:00Z","window_end":"2026-04-01T00:00:00Z","quota":"1000","limit":"1000","used":"100","remaining":"900"`)
	s.expect(s.http("GET", "/v1/usage?tenant=nobody", ""), 404, "has no plan")
	s.expect(s.http("GET", "/v1/usage?tenat=acme", ""), 400, `"field":"tenat"`)
}

func TestJSONWritesZeroValuesAndNamesWhatItCannotRead(t *testing.T) {
	s := serve(t, plans, Options{})
	s.expect(s.http("POST", "/v1/check", "\ufeff{\"tenant\": \"nobody\"}\r\n"), 200,
		`{"allowed":false,"reason":"unknown_tenant","decision_id":"`,
		`"policy_version":1,"degraded":false,"retry_after":"0s","ticket":"","limits":[],"headers":{}`)
	s.expect(s.http("POST", "/v1/check-batch", `{"checks": [{"tenant": "acme", "trace_id": "t"}]}`), 200, `{"results":[{"allowed":true`)
	for body, field := range map[string]string{
		``:                            "body",
		`[]`:                          "body",
		`{"tenant": "acme"`:           "body",
		`{"tenat": "acme"}`:           "tenat",
		`{"tenant": 7}`:               "tenant",
		`{"usage": {"tokens": 1e30}}`: "usage",
		`{"usage": {"tokens": 1.5}}`:  "usage",
		`{"usage": {"tokens": -1}}`:   "usage.tokens",
	} {
		s.expect(s.http("POST", "/v1/check", body), 400, `"field":"`+field+`"`)
	}
	s.expect(s.http("POST", "/v1/check", strings.Repeat(" ", maxMessage+1)), 413, "1 MiB")
	s.expect(s.http("GET", "/v1/check", ""), 405)
}

func BenchmarkCheckBatchOf100(b *testing.B) {
	e, _ := fixture.Enforcer(b, roomy)
	doors := New(e, Options{})
	api := &checkAPI{Doors: doors, counts: doors.metrics.door("grpc")}
	batch := batchOf(100, "acme")
	batch.OmitHeaders = true
	wire, err := batch.MarshalVT()
	must(b, err)
	b.ReportAllocs()
	for b.Loop() {
		results, err := api.CheckBatch(b.Context(), new(undecoded(wire)))
		must(b, err)
		_, err = codec{}.Marshal(results)
		must(b, err)
	}
}

const roomy = `
plans:
  pro:
    limits:
      rps: {rate: 1000000000/day}
      daily: {quota: 1000000000/day}
default_plan: pro
`
