package door

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"quotaledger/enforcer/internal/fixture"
	"quotaledger/policy"
)

const edge = plans + `
unmatched: allow
shared:
  ip: {rate: 5/minute, algorithm: fixed, precision: exact, per: [ip], match: {envoy.domain: edge, envoy.keys: ip}}
  pair: {rate: 1/10m, algorithm: fixed, precision: exact, per: ["k", "k#2"], match: {envoy.keys: "k,k"}}
  huge: {rate: 9000000000/day, algorithm: fixed, precision: exact, match: {size: huge}}
  internal: {unlimited: true, match: {caller: internal}}
  first: {rate: 1/day, precision: exact, quota_mode: true, match: {model: first}, metadata: {route: {to: first}}}
  second: {rate: 3/day, precision: exact, quota_mode: true, match: {model: second}, metadata: {route: {to: second, spare: true}}}
`

const (
	codeOK   = rlsv3.RateLimitResponse_OK
	codeOver = rlsv3.RateLimitResponse_OVER_LIMIT
)

type (
	descriptor       = commonv3.RateLimitDescriptor
	descriptorStatus = rlsv3.RateLimitResponse_DescriptorStatus
)

func entries(pairs ...string) *descriptor {
	d := new(descriptor)
	for pair := range slices.Chunk(pairs, 2) {
		d.Entries = append(d.Entries, &commonv3.RateLimitDescriptor_Entry{Key: pair[0], Value: pair[1]})
	}
	return d
}

func adding(hits uint64, d *descriptor) *descriptor {
	d.HitsAddend = wrapperspb.UInt64(hits)
	return d
}

func (s *served) envoy(hits uint32, descriptors ...*descriptor) *rlsv3.RateLimitResponse {
	s.t.Helper()
	response, err := rlsv3.NewRateLimitServiceClient(s.conn).ShouldRateLimit(s.t.Context(),
		&rlsv3.RateLimitRequest{Domain: "edge", HitsAddend: hits, Descriptors: descriptors})
	must(s.t, err)
	return response
}

func (s *served) leaves(response *rlsv3.RateLimitResponse, code rlsv3.RateLimitResponse_Code, remaining uint32) {
	s.t.Helper()
	if response.GetOverallCode() != code || response.GetStatuses()[0].GetLimitRemaining() != remaining {
		s.t.Errorf("want %v with %d remaining, got %v", code, remaining, response)
	}
}

func TestEnvoyGetsAStatusForEachDescriptor(t *testing.T) {
	s := serve(t, edge, Options{})
	got := s.envoy(0, entries("ip", "a"), entries("other", "x"), entries("caller", "internal"), entries("k", "1", "k", "2"), entries("size", "huge"))
	metadata, err := structpb.NewStruct(map[string]any{"reason": "ok", "decision_id": s.journal.Stream() + "-2"})
	must(t, err)
	equal(t, "response", got, &rlsv3.RateLimitResponse{
		OverallCode: codeOK,
		Statuses: []*descriptorStatus{
			{
				Code: codeOK, LimitRemaining: 4, DurationUntilReset: durationpb.New(time.Minute),
				CurrentLimit: &rlsv3.RateLimitResponse_RateLimit{Name: "ip", RequestsPerUnit: 5, Unit: rlsv3.RateLimitResponse_RateLimit_MINUTE},
			},
			{Code: codeOK},
			{Code: codeOK, LimitRemaining: math.MaxUint32},
			{
				Code: codeOK, DurationUntilReset: durationpb.New(10 * time.Minute),
				CurrentLimit: &rlsv3.RateLimitResponse_RateLimit{
					Name: "pair", RequestsPerUnit: 1, Unit: rlsv3.RateLimitResponse_RateLimit_MINUTE, UnitMultiplier: wrapperspb.UInt32(10),
				},
			},
			{
				Code: codeOK, LimitRemaining: math.MaxUint32, DurationUntilReset: durationpb.New(time.Hour),
				CurrentLimit: &rlsv3.RateLimitResponse_RateLimit{Name: "huge", RequestsPerUnit: math.MaxUint32, Unit: rlsv3.RateLimitResponse_RateLimit_DAY},
			},
		},
		ResponseHeadersToAdd: []*corev3.HeaderValue{
			{Key: "RateLimit-Policy", Value: `"ip";q=5;w=60, "pair";q=1;w=600, "huge";q=9000000000;w=86400`},
			{Key: "RateLimit", Value: `"pair";r=0;t=600`},
		},
		DynamicMetadata: metadata,
	})

	denied := s.envoy(0, entries("ip", "a"), entries("k", "1", "k", "2"))
	s.leaves(denied, codeOver, 4)
	equal(t, "codes", []rlsv3.RateLimitResponse_Code{denied.GetStatuses()[0].GetCode(), denied.GetStatuses()[1].GetCode()}, []rlsv3.RateLimitResponse_Code{codeOK, codeOver})
	if !strings.Contains(string(denied.GetRawBody()), `"violated-policies":["pair"]`) {
		t.Errorf("the body is %s", denied.GetRawBody())
	}
	s.leaves(s.envoy(0, entries("ip", "a"), entries("ip", "a")), codeOK, 3)
}

func TestEnvoyHitsLooksRefundsAndOverrides(t *testing.T) {
	s := serve(t, edge, Options{})
	s.leaves(s.envoy(2, entries("ip", "a")), codeOK, 3)
	s.leaves(s.envoy(2, adding(0, entries("ip", "a"))), codeOK, 3)
	s.leaves(s.envoy(1, adding(3, entries("ip", "a"))), codeOK, 0)
	s.leaves(s.envoy(0, entries("ip", "a")), codeOver, 0)
	refund := adding(2, entries("ip", "a"))
	refund.IsNegativeHits = true
	s.leaves(s.envoy(0, refund), codeOK, 2)

	raised := entries("ip", "b")
	raised.Limit = &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 42, Unit: typev3.RateLimitUnit_HOUR}
	response := s.envoy(0, raised)
	s.leaves(response, codeOK, 41)
	equal(t, "unit", response.GetStatuses()[0].GetCurrentLimit().GetUnit(), rlsv3.RateLimitResponse_RateLimit_HOUR)
}

func TestEnvoyKeysFillTheChecksFields(t *testing.T) {
	s := serve(t, edge, Options{})
	s.leaves(s.envoy(0, entries("tenant", "acme", "method", "GET", "path", "/search/books?q=1", keyTraceID, "t1")), codeOK, 1)
	s.leaves(s.envoy(0, entries("ip", "a", keyTraceID, "t2")), codeOK, 4)
	equal(t, "a hidden status", s.envoy(0, entries("tenant", "coy")).GetStatuses()[0], &descriptorStatus{Code: codeOK})

	s.leaves(s.envoy(0, adding(1200, entries("tenant", "writer", keyMeter, "tokens"))), codeOver, 1000)
	s.envoy(0, adding(1200, entries("tenant", "writer", keyMeter, "tokens", keyHappened, "true")))
	s.expect(s.http("GET", "/v1/usage?tenant=writer", ""), 200, `"used":"1200"`, `"excess":"200"`)
}

func TestEnvoyReportsAfterTheCallCountPastTheLimit(t *testing.T) {
	s := serve(t, edge, Options{EnvoyHitsHappened: true})
	s.leaves(s.envoy(9, entries("ip", "a")), codeOver, 5)
	s.leaves(s.envoy(0, adding(0, entries("ip", "a"))), codeOK, 5)
	s.envoy(0, adding(9, entries("ip", "a")))
	s.leaves(s.envoy(0, adding(0, entries("ip", "a"))), codeOver, 0)
}

func TestEnvoyQuotaModeRoutesByMetadata(t *testing.T) {
	s := serve(t, edge, Options{EnvoyMetadata: true})
	for i, want := range []any{
		map[string]any{"route": map[string]any{"to": "first", "spare": true}},
		map[string]any{"route": map[string]any{"to": "second", "spare": true}},
		map[string]any{"route": map[string]any{"to": "second", "spare": true}},
		nil,
	} {
		response := s.envoy(1, entries("model", "first"), adding(1, entries("model", "second")))
		metadata := response.GetDynamicMetadata().AsMap()
		equal(t, "allowed", response.GetOverallCode() == codeOK, want != nil)
		equal(t, "the first has room", response.GetStatuses()[0].GetCode() == codeOK, i == 0)
		equal(t, "metadata", metadata["metadata"], want)
		equal(t, "request", []any{metadata["domain"], metadata["hitsAddend"], metadata["descriptors"]}, []any{"edge", 1.0, []any{
			map[string]any{"entries": []any{"model=first"}},
			map[string]any{"entries": []any{"model=second"}, "hitsAddend": 1.0},
		}})
	}
}

// Envoy lets a call through on an error, so neither a client's header nor an outage may cause one.
func TestEnvoyFailsClosed(t *testing.T) {
	s := serve(t, edge, Options{})
	long := strings.Repeat("é", 5000)
	s.leaves(s.envoy(0, entries("ip", long+"1")), codeOK, 4)
	s.leaves(s.envoy(0, entries("ip", long+"1")), codeOK, 3)
	s.leaves(s.envoy(0, entries("ip", long+"2")), codeOK, 4)
	s.leaves(s.envoy(0, entries("ip", "\x00")), codeOK, 4)
	s.leaves(s.envoy(0, entries("ip", "")), codeOK, 4)
	s.leaves(s.envoy(0, entries("tenant", "acme", "app", long, "path", "/"+long, keyTraceID, long)), codeOK, 2)

	s.breakJournal()
	response := s.envoy(0, entries("ip", "a"))
	equal(t, "statuses", response.GetStatuses(), []*descriptorStatus{{Code: codeOver}})
	equal(t, "code", response.GetOverallCode(), codeOver)
	equal(t, "reason", response.GetDynamicMetadata().AsMap()["reason"], any("unavailable"))
}

func TestEnvoyNamesWhatIsMalformed(t *testing.T) {
	client := rlsv3.NewRateLimitServiceClient(serve(t, edge, Options{}).conn)
	with := func(descriptors ...*descriptor) *rlsv3.RateLimitRequest {
		return &rlsv3.RateLimitRequest{Domain: "edge", Descriptors: descriptors}
	}
	for field, request := range map[string]*rlsv3.RateLimitRequest{
		"domain":                     {Descriptors: []*descriptor{entries("ip", "a")}},
		"descriptors: there are 0":   with(),
		"descriptors: there are 65":  with(slices.Repeat([]*descriptor{entries("ip", "a")}, 65)...),
		"descriptors[1].hits_addend": with(entries("ip", "a"), adding(math.MaxUint64, entries("ip", "a"))),
		"descriptors[0].limit":       with(&descriptor{Limit: &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 1}}),
		"descriptors[0].entries":     with(entries(slices.Repeat([]string{"k", "v"}, 31)...)),
		"tenant":                     with(entries("tenant", strings.Repeat("x", 300))),
	} {
		_, err := client.ShouldRateLimit(t.Context(), request)
		refusedNaming(t, err, field)
	}
}

func TestEnvoyOverJSON(t *testing.T) {
	s := serve(t, edge, Options{})
	const body = `{"domain": "edge", "hitsAddend": 3, "descriptors": [{"entries": [{"key": "ip", "value": "a"}]}]}`
	s.expect(s.http("POST", "/json", body), 200, `"overallCode":"OK"`, `"requestsPerUnit":5,"unit":"MINUTE"`, `"limitRemaining":2`)
	s.expect(s.http("POST", "/json", body), 429, `"overallCode":"OVER_LIMIT"`)
	s.expect(s.http("POST", "/json", `{"domain": ""}`), 400, "domain")
}

// FuzzEnvoyRequest holds our decoder to the generated one.
func FuzzEnvoyRequest(f *testing.F) {
	full := adding(300, entries("tenant", "acme", "k", strings.Repeat("v", 200), "k", "2"))
	full.IsNegativeHits = true
	full.Limit = &commonv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 7, Unit: typev3.RateLimitUnit_SECOND, UnitMultiplier: wrapperspb.UInt32(30)}
	seed, err := proto.Marshal(&rlsv3.RateLimitRequest{Domain: "edge", HitsAddend: 2, Descriptors: []*descriptor{full, entries("ip", "a")}})
	must(f, err)
	for _, end := range []int{0, 1, 9, len(seed) - 1, len(seed)} {
		f.Add(seed[:end])
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		call, want := envoyCall{wire: string(wire)}, new(rlsv3.RateLimitRequest)
		_ = call.readRequest() // Whatever the bytes, it must not panic.
		if proto.Unmarshal(wire, want) != nil {
			return
		}
		// Encoded afresh, a message is as Envoy sends it: no field twice, and no groups.
		must(t, proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(wire, want))
		wire, err := proto.Marshal(want)
		must(t, err)
		call.wire = string(wire)
		if err := call.readRequest(); err != nil {
			if strings.HasPrefix(err.Error(), "request:") {
				t.Fatalf("%v: %v", want, err)
			}
			return
		}
		equal(t, "domain", call.domain, want.GetDomain())
		equal(t, "descriptors", len(call.parts), len(want.GetDescriptors()))
		for i, d := range want.GetDescriptors() {
			part := call.parts[i]
			equal(t, "look", part.Look, d.GetHitsAddend() != nil && d.GetHitsAddend().GetValue() == 0)
			equal(t, "refund", part.Refund, d.GetIsNegativeHits())
			equal(t, "override", part.Override.Count, int64(d.GetLimit().GetRequestsPerUnit()))
			var keys []string
			for _, entry := range d.GetEntries() {
				keys = append(keys, entry.GetKey())
			}
			if hits := d.GetHitsAddend().GetValue(); hits > 0 && !slices.Contains(keys, keyMeter) {
				equal(t, "hits", part.Usage[policy.Requests], int64(hits))
			}
			if first := slices.Index(keys, "tenant"); first >= 0 && !strings.Contains(strings.Join(keys, ""), ",") {
				equal(t, "tenant", part.Tenant, d.GetEntries()[first].GetValue())
			}
		}
	})
}

func BenchmarkEnvoyCheck(b *testing.B) {
	e, _ := fixture.Enforcer(b, roomy)
	doors := New(e, Options{})
	service := &envoyService{Doors: doors, counts: doors.metrics.door("envoy")}
	wire, err := proto.Marshal(&rlsv3.RateLimitRequest{Domain: "edge", Descriptors: []*descriptor{entries("tenant", "acme", "method", "GET", "path", "/invoices")}})
	must(b, err)
	b.ReportAllocs()
	for b.Loop() {
		answer, err := service.ShouldRateLimit(b.Context(), new(undecoded(wire)))
		if err != nil || answer[1] != byte(codeOK) {
			b.Fatalf("%q, %v", answer, err)
		}
	}
}
