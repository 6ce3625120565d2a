// Package api serves a set of services in three ways: as gRPC, as JSON, and as a connection within the process.
//
// A service implements its generated server interface. It returns a *policy.FieldError for a wrong field, and a
// gRPC status for any other refusal. Every other error is taken for a store's, which makes the call safe to repeat.
package api

import (
	"context"
	"log/slog"
	"path"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"quotaledger/internal/access"
)

// Set is some of the API's services. As a grpc.ClientConnInterface it calls them in this process.
type Set struct {
	log      *slog.Logger
	services []*service
	// building lets one service be built at a time.
	building sync.Mutex

	calls    *prometheus.CounterVec
	duration *prometheus.HistogramVec
}

type service struct {
	desc *grpc.ServiceDesc
	// build is called when server is first needed.
	build  func(context.Context) (any, error)
	server any
}

// NewSet returns a set with no services.
func NewSet(log *slog.Logger) *Set {
	return &Set{
		log: log,
		calls: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "quotaledger_api_calls_total", Help: "Calls that reached a service of the backend API, by their gRPC code.",
		}, []string{"method", "code"}),
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "quotaledger_api_call_duration_seconds", Help: "Time to answer a call of the backend API.",
			Buckets: []float64{.005, .025, .1, .25, 1, 2.5, 10, 30},
		}, []string{"method"}),
	}
}

// Metrics returns the set's counts of calls.
func (s *Set) Metrics() []prometheus.Collector { return []prometheus.Collector{s.calls, s.duration} }

// Add adds a service that is built when it is first needed.
func (s *Set) Add(desc *grpc.ServiceDesc, build func(context.Context) (any, error)) {
	s.services = append(s.services, &service{desc: desc, build: build})
}

// RegisterService adds a service that is built already. The generated Register functions call it.
func (s *Set) RegisterService(desc *grpc.ServiceDesc, server any) {
	s.services = append(s.services, &service{desc: desc, server: server})
}

func (s *Set) serverOf(ctx context.Context, v *service) (any, error) {
	s.building.Lock()
	defer s.building.Unlock()
	if v.server == nil {
		server, err := v.build(ctx)
		if err != nil {
			return nil, err
		}
		v.server = server
	}
	return v.server, nil
}

// Register builds every service, and serves it as gRPC.
func (s *Set) Register(ctx context.Context, to grpc.ServiceRegistrar) error {
	for _, v := range s.services {
		server, err := s.serverOf(ctx, v)
		if err != nil {
			return err
		}
		desc := *v.desc
		desc.Methods = slices.Clone(desc.Methods)
		for i, method := range desc.Methods {
			desc.Methods[i].Handler = func(server any, ctx context.Context, decode func(any) error, outer grpc.UnaryServerInterceptor) (any, error) {
				return method.Handler(server, ctx, decode, s.inside(outer))
			}
		}
		to.RegisterService(&desc, server)
	}
	return nil
}

// inside returns an interceptor that runs outer, if there is one, and within it the set's own.
func (s *Set) inside(outer grpc.UnaryServerInterceptor) grpc.UnaryServerInterceptor {
	if outer == nil {
		return s.intercept
	}
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		return outer(ctx, request, info, func(ctx context.Context, request any) (any, error) {
			return s.intercept(ctx, request, info, handler)
		})
	}
}

// intercept is around every call, whichever way it came.
func (s *Set) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (response any, err error) {
	defer func(start time.Time) {
		if cause := recover(); cause != nil {
			s.log.Error("a call panicked", "method", info.FullMethod, "cause", cause, "stack", string(debug.Stack()))
			response, err = nil, status.Error(codes.Internal, "the call met a bug, which is in the log")
		}
		if err != nil {
			err = refusal{statusOf(ctx, err)}
		}
		method := strings.TrimPrefix(info.FullMethod, "/quotaledger.v1.")
		s.calls.WithLabelValues(method, status.Code(err).String()).Inc()
		s.duration.WithLabelValues(method).Observe(time.Since(start).Seconds())
	}(time.Now())

	// Over HTTP the guard saw only the query, and this is what the service will see.
	if err := access.NeedTenantOf(ctx, request); err != nil {
		return nil, err
	}
	if response, err = handler(ctx, request); err != nil {
		return nil, err
	}
	withhold(ctx, response.(proto.Message))
	return response, nil
}

// Invoke implements grpc.ClientConnInterface. An error in building the service is returned as it is.
func (s *Set) Invoke(ctx context.Context, fullMethod string, request, reply any, _ ...grpc.CallOption) error {
	for _, v := range s.services {
		for _, method := range v.desc.Methods {
			if fullMethod != path.Join("/", v.desc.ServiceName, method.MethodName) {
				continue
			}
			server, err := s.serverOf(ctx, v)
			if err != nil {
				return err
			}
			response, err := method.Handler(server, ctx, func(into any) error { return copyMessage(into, request) }, s.intercept)
			if err != nil {
				return err
			}
			return copyMessage(reply, response)
		}
	}
	return status.Errorf(codes.Unimplemented, "%s is not served here", fullMethod)
}

func copyMessage(to, from any) error {
	proto.Merge(to.(proto.Message), from.(proto.Message))
	return nil
}

// NewStream implements grpc.ClientConnInterface. No service has a stream.
func (*Set) NewStream(_ context.Context, _ *grpc.StreamDesc, method string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, status.Errorf(codes.Unimplemented, "%s is not served here", method)
}
