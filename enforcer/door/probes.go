package door

import (
	"context"
	"io"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"
)

// Probes tell a load balancer and Prometheus how a process of any role is doing.
type Probes struct {
	ready   func() error
	metrics prometheus.Gatherer
}

// NewProbes returns probes that report ready's result, which should be quick to get.
func NewProbes(ready func() error, metrics prometheus.Gatherer) *Probes {
	return &Probes{ready: ready, metrics: metrics}
}

// Register adds the health service and reflection to server.
func (p *Probes) Register(server *grpc.Server) {
	healthv1.RegisterHealthServer(server, &health{ready: p.ready, server: server})
	reflection.Register(server)
}

// Mount adds /healthz, /readyz, /healthcheck, /metrics and /debug/pprof to mux.
func (p *Probes) Mount(mux Mux) {
	mux.Handle("GET /healthz", probe(func() error { return nil }, "ok\n", http.StatusServiceUnavailable))
	mux.Handle("GET /readyz", probe(p.ready, "ok\n", http.StatusServiceUnavailable))
	// The body and the status are those of envoyproxy/ratelimit.
	mux.Handle("GET /healthcheck", probe(p.ready, "OK", http.StatusInternalServerError))
	mux.Handle("GET /metrics", promhttp.HandlerFor(p.metrics, promhttp.HandlerOpts{}))
	mux.Handle("GET /debug/pprof/{name}", http.HandlerFunc(serveProfile))
}

// serveProfile answers `go tool pprof`. It leaves out the command line, which may hold a password.
func serveProfile(w http.ResponseWriter, r *http.Request) {
	if name := r.PathValue("name"); name == "profile" {
		pprof.Profile(w, r)
	} else {
		pprof.Handler(name).ServeHTTP(w, r)
	}
}

func probe(check func() error, fine string, failing int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), failing)
			return
		}
		_, _ = io.WriteString(w, fine) // A client that has gone needs no answer.
	})
}

// health is the gRPC health service. Every service is serving while the process is ready.
type health struct {
	healthv1.UnimplementedHealthServer
	ready  func() error
	server *grpc.Server
}

func (h *health) status(service string) healthv1.HealthCheckResponse_ServingStatus {
	// Probes that were written for envoyproxy/ratelimit ask for "ratelimit".
	if _, known := h.server.GetServiceInfo()[service]; !known && service != "" && service != "ratelimit" {
		return healthv1.HealthCheckResponse_SERVICE_UNKNOWN
	}
	if h.ready() != nil {
		return healthv1.HealthCheckResponse_NOT_SERVING
	}
	return healthv1.HealthCheckResponse_SERVING
}

func (h *health) Check(_ context.Context, request *healthv1.HealthCheckRequest) (*healthv1.HealthCheckResponse, error) {
	current := h.status(request.GetService())
	if current == healthv1.HealthCheckResponse_SERVICE_UNKNOWN {
		return nil, status.Errorf(codes.NotFound, "service: %q is not served here", request.GetService())
	}
	return &healthv1.HealthCheckResponse{Status: current}, nil
}

func (h *health) Watch(request *healthv1.HealthCheckRequest, stream healthv1.Health_WatchServer) error {
	ticker := time.NewTicker(250 * time.Millisecond)
	defer ticker.Stop()
	for sent := healthv1.HealthCheckResponse_UNKNOWN; ; {
		if current := h.status(request.GetService()); current != sent {
			if err := stream.Send(&healthv1.HealthCheckResponse{Status: current}); err != nil {
				return err
			}
			sent = current
		}
		select {
		case <-ticker.C:
		case <-stream.Context().Done():
			return status.FromContextError(stream.Context().Err()).Err()
		}
	}
}
