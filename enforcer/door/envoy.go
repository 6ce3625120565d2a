package door

import (
	"bytes"
	"context"
	"net/http"
	"sync"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"

	"quotaledger/enforcer"
	"quotaledger/internal/httpjson"
)

// envoyService is envoy.service.ratelimit.v3.RateLimitService.
type envoyService struct {
	*Doors
	counts *doorCounts
}

// service stands in for the generated description, whose handler decodes by reflection.
func (s *envoyService) service() *grpc.ServiceDesc {
	return &grpc.ServiceDesc{
		ServiceName: rlsv3.RateLimitService_ServiceDesc.ServiceName,
		Metadata:    rlsv3.RateLimitService_ServiceDesc.Metadata,
		Methods:     []grpc.MethodDesc{unary(s.requests, rlsv3.RateLimitService_ShouldRateLimit_FullMethodName, s.ShouldRateLimit)},
	}
}

// envoyCall is one request and the memory to answer it with.
type envoyCall struct {
	// wire is the encoded request. The strings below are parts of it.
	wire    string
	domain  string
	parts   []enforcer.Part
	options enforcer.Options
	// ownHits says that a descriptor spends a hits_addend of its own.
	ownHits bool

	descriptors []descriptorMemory
	keys        []byte
	answer      enforcer.Answer
	headers     headers
	out         writer
}

var envoyCalls = sync.Pool{New: func() any { return new(envoyCall) }}

func (s *envoyService) ShouldRateLimit(ctx context.Context, request *undecoded) (encoded, error) {
	start := time.Now()
	permit, admitted := s.admission.acquire(ctx, 1, start)
	defer s.admission.release(permit)
	call := envoyCalls.Get().(*envoyCall)
	defer envoyCalls.Put(call)
	call.wire = string(*request)
	err := call.readRequest()
	call.options.Happened = call.options.Happened || s.options.EnvoyHitsHappened && call.ownHits
	switch {
	case err != nil:
	case s.shedder.lateness(ctx, start, admitted).sheds(&call.options):
		shed(&call.answer, len(call.parts))
	default:
		span := s.startSpan(ctx, &call.options)
		err = s.enforcer.CheckParts(ctx, call.parts, call.options, &call.answer)
		endSpan(span, call.parts[0].Tenant, call.options.TraceID, &call.answer, err)
	}
	if err == nil {
		err = call.writeResponse(s.options)
	}
	if err != nil {
		return nil, s.counts.failed(err)
	}
	s.counts.decided(&call.parts[0].Request, &call.answer)
	s.counts.took(start)
	return bytes.Clone(call.out), nil
}

// ServeHTTP is the /json route of envoyproxy/ratelimit, with its field names and statuses.
func (s *envoyService) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	response, err := s.decideJSON(w, r)
	if err != nil {
		httpjson.Problem(err).Write(w)
		return
	}
	status := http.StatusOK
	if response.GetOverallCode() == rlsv3.RateLimitResponse_OVER_LIMIT {
		status = http.StatusTooManyRequests
	}
	httpjson.Write(w, status, protojson.MarshalOptions{}, response)
}

func (s *envoyService) decideJSON(w http.ResponseWriter, r *http.Request) (*rlsv3.RateLimitResponse, error) {
	request := new(rlsv3.RateLimitRequest)
	if err := httpjson.Read(w, r, request); err != nil {
		return nil, err
	}
	return inMessages[*rlsv3.RateLimitRequest, *rlsv3.RateLimitResponse](s.ShouldRateLimit)(r.Context(), request)
}
