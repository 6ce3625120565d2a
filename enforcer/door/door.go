// Package door is how calls reach an enforcer: the check API over gRPC and JSON, Envoy's rate limit
// service and its external processing, and forward-auth. A door translates and counts; it decides nothing.
package door

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"runtime"
	"time"

	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quotaledger/enforcer"
	"quotaledger/internal/httpjson"
	"quotaledger/internal/problem"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// maxMessage is the most bytes in one gRPC message or HTTP body.
const maxMessage = httpjson.MaxBody

// Options are the doors' settings. The zero value works.
type Options struct {
	// LegacyHeaders adds X-RateLimit-Limit, -Remaining and -Reset.
	LegacyHeaders bool
	// EnvoyMetadata repeats the request's domain and descriptors in Envoy's dynamic metadata, as
	// envoyproxy/ratelimit does under RESPONSE_DYNAMIC_METADATA. It costs CPU on every check.
	EnvoyMetadata bool
	// EnvoyHitsHappened takes a descriptor's own hits_addend as usage that has happened, which is
	// recorded even past a limit. It is for an Envoy that sends one only under apply_on_stream_done,
	// and whose config cannot be given the key that says so.
	EnvoyHitsHappened bool
	// ShedAfter is how long a call of priority 0 may wait for a processor in a lasting overload. 0 sheds nothing.
	ShedAfter time.Duration
	// Metrics receives the doors' metrics, unless it is nil.
	Metrics prometheus.Registerer
	// Tracer is given a span for each check, unless it is nil.
	Tracer trace.Tracer
	// ExtProc sets up the door for Envoy's external processing.
	ExtProc ExtProcOptions
	// Logger is told of calls that could not be settled, unless it is nil.
	Logger *slog.Logger
}

// Doors serve one enforcer.
type Doors struct {
	enforcer  *enforcer.Enforcer
	options   Options
	metrics   *metrics
	shedder   shedder
	admission *admission
	requests  *requestReader
	extProc   *extProc
}

// New returns the doors to e.
func New(e *enforcer.Enforcer, options Options) *Doors {
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	d := &Doors{
		enforcer: e, options: options, metrics: newMetrics(options.Metrics), requests: &requestReader{},
		shedder: shedder{maxWait: options.ShedAfter}, admission: newAdmission(checksPerProcessor * runtime.GOMAXPROCS(0)),
	}
	d.extProc = newExtProc(d)
	return d
}

// Register adds the check API and Envoy's services to a server that was made with ServerOptions.
func (d *Doors) Register(server grpc.ServiceRegistrar) {
	api := &checkAPI{Doors: d, counts: d.metrics.door("grpc")}
	server.RegisterService(api.service(), nil)
	server.RegisterService(api.sharedService(), nil)
	server.RegisterService((&envoyService{Doors: d, counts: d.metrics.door("envoy")}).service(), nil)
	extprocv3.RegisterExternalProcessorServer(server, d.extProc)
}

// Mux is the part of an http.ServeMux that doors need.
type Mux interface {
	Handle(pattern string, handler http.Handler)
}

// Mount adds the JSON routes and forward-auth to mux.
func (d *Doors) Mount(mux Mux) {
	api := &checkAPI{Doors: d, counts: d.metrics.door("json")}
	mux.Handle("POST /v1/check", d.withParent(post(inMessages[*quotaledgerv1.CheckRequest, *quotaledgerv1.CheckResponse](api.Check))))
	mux.Handle("POST /v1/check-batch", d.withParent(post(inMessages[*quotaledgerv1.CheckBatchRequest, *quotaledgerv1.CheckBatchResponse](api.CheckBatch))))
	mux.Handle("POST /v1/settle", post(api.Settle))
	mux.Handle("GET /v1/usage", http.HandlerFunc(api.serveUsage))
	mux.Handle("POST /json", d.withParent(&envoyService{Doors: d, counts: d.metrics.door("envoy")}))
	mux.Handle("/v1/auth", d.withParent(&forwardAuth{Doors: d, counts: d.metrics.door("auth")}))
}

func (d *Doors) decide(ctx context.Context, check *enforcer.Check, answer *enforcer.Answer) error {
	span := d.startSpan(ctx, &check.Options)
	err := d.enforcer.Check(ctx, check, answer)
	endSpan(span, check.Tenant, check.TraceID, answer, err)
	return err
}

// failure is a request that got no decision. It reads as a gRPC status or as an HTTP problem.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

func invalid(field, problem string) error {
	return &policy.FieldError{Field: field, Problem: problem}
}

// GRPCStatus is how the gRPC server learns an error's code.
func (f failure) GRPCStatus() *status.Status {
	if field, ok := errors.AsType[*policy.FieldError](f.error); ok {
		plain := status.New(codes.InvalidArgument, f.Error())
		detailed, err := plain.WithDetails(&errdetails.BadRequest{
			FieldViolations: []*errdetails.BadRequest_FieldViolation{{Field: field.Field, Description: field.Problem}},
		})
		if err != nil {
			return plain
		}
		return detailed
	}
	if errors.Is(f.error, enforcer.ErrUnavailable) {
		return status.New(codes.Unavailable, f.Error())
	}
	return status.FromContextError(f.error)
}

// decisionID is empty for a decision that has no entry of its own.
func decisionID(a *enforcer.Answer) string {
	if a.ID.Seq == 0 {
		return ""
	}
	return a.ID.String()
}

func denial(a *enforcer.Answer) problem.Problem {
	return problem.Denial(string(a.Reason), a.DeniedBy, decisionID(a))
}
