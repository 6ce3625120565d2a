package api

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/grpc-ecosystem/grpc-gateway/v2/utilities"
	"google.golang.org/genproto/googleapis/api/annotations"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	gateway "quotaledger/internal/api/gateway"
	"quotaledger/internal/httpjson"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// BodyReader is a service that reads the body of its route itself, because that may be in other forms than its message's.
type BodyReader interface {
	CallJSON(ctx context.Context, header http.Header, body []byte) (proto.Message, error)
	// EncodeJSON writes its answer in httpjson's style.
	EncodeJSON(answer proto.Message) []byte
}

// Mux is the part of an http.ServeMux that a set needs.
type Mux interface {
	Handle(pattern string, handler http.Handler)
}

// Mount builds every service, and serves it as JSON, on the routes that its protobuf file names.
func (s *Set) Mount(ctx context.Context, mux Mux) error {
	generated, err := s.gateway(ctx)
	if err != nil {
		return err
	}
	for _, v := range s.services {
		server, err := s.serverOf(ctx, v)
		if err != nil {
			return err
		}
		described, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(v.desc.ServiceName))
		if err != nil {
			return err
		}
		methods := described.(protoreflect.ServiceDescriptor).Methods()
		for i := range methods.Len() {
			r, err := newRoute(methods.Get(i))
			if err != nil {
				return err
			}
			r.set, r.generated = s, generated
			r.reader, _ = server.(BodyReader)
			mux.Handle(r.pattern, r)
		}
	}
	return nil
}

// gateway returns the generated routes, which call the set.
func (s *Set) gateway(ctx context.Context) (http.Handler, error) {
	mux := runtime.NewServeMux(
		runtime.WithMarshalerOption(runtime.MIMEWildcard, new(marshaler)),
		runtime.WithUnescapingMode(runtime.UnescapingModeAllExceptReserved),
		runtime.WithErrorHandler(func(_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, _ *http.Request, err error) {
			httpjson.Problem(err).Write(w)
		}),
	)
	return mux, errors.Join(
		gateway.RegisterEventsHandlerClient(ctx, mux, quotaledgerv1.NewEventsClient(s)),
		gateway.RegisterAdjustmentsHandlerClient(ctx, mux, quotaledgerv1.NewAdjustmentsClient(s)),
		gateway.RegisterControlsHandlerClient(ctx, mux, quotaledgerv1.NewControlsClient(s)),
		gateway.RegisterReportsHandlerClient(ctx, mux, quotaledgerv1.NewReportsClient(s)),
		gateway.RegisterTokensHandlerClient(ctx, mux, quotaledgerv1.NewTokensClient(s)),
	)
}

// marshaler writes answers as the check API does.
type marshaler struct{ runtime.JSONPb }

func (*marshaler) Marshal(v any) ([]byte, error) {
	return httpjson.Encode(httpjson.Style, v.(proto.Message))
}

// route stands before one generated route, which would pass over a parameter that it does not know, and name no field in its errors.
type route struct {
	pattern, rpc string
	request      protoreflect.MessageType
	// prefix is the path up to inPath, which is the field that ends it, if one does.
	prefix, inPath string
	hasBody        bool
	parameters     []string

	set       *Set
	generated http.Handler
	reader    BodyReader
}

func newRoute(method protoreflect.MethodDescriptor) (_ *route, err error) {
	rule := proto.GetExtension(method.Options(), annotations.E_Http).(*annotations.HttpRule)
	r := &route{rpc: "/" + string(method.Parent().FullName()) + "/" + string(method.Name()), hasBody: rule.GetBody() != ""}
	for verb, path := range map[string]string{http.MethodGet: rule.GetGet(), http.MethodPost: rule.GetPost(), http.MethodDelete: rule.GetDelete()} {
		if path != "" {
			// An id may hold a slash.
			r.pattern = verb + " " + strings.Replace(path, "}", "...}", 1)
			r.prefix, r.inPath, _ = strings.Cut(strings.TrimSuffix(path, "}"), "{")
		}
	}
	for i := range method.Input().Fields().Len() {
		if name := string(method.Input().Fields().Get(i).Name()); !r.hasBody && name != r.inPath {
			r.parameters = append(r.parameters, name)
		}
	}
	r.request, err = protoregistry.GlobalTypes.FindMessageByName(method.Input().FullName())
	return r, err
}

func (r *route) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	if err := r.serve(w, request); err != nil {
		httpjson.Problem(err).Write(w)
	}
}

func (r *route) serve(w http.ResponseWriter, request *http.Request) (err error) {
	if err := r.checkQuery(request.URL.RawQuery); err != nil {
		return err
	}
	var body []byte
	if r.hasBody {
		if body, err = httpjson.Body(w, request); err != nil {
			return err
		}
		if r.reader != nil {
			return r.serveOwnBody(w, request, body)
		}
		if err := httpjson.Decode(body, r.request.New().Interface()); err != nil {
			return err
		}
	}
	target := &url.URL{Path: r.prefix, RawQuery: request.URL.RawQuery}
	if r.inPath != "" {
		value := request.PathValue(r.inPath)
		if value == "" || !utf8.ValidString(value) {
			return &policy.FieldError{Field: r.inPath, Problem: "must be text at the end of the path"}
		}
		target.Path, target.RawPath = r.prefix+value, r.prefix+strings.ReplaceAll(url.PathEscape(value), ":", "%3A")
	}
	// The headers are left behind. With some, the generated code would call another route than the one that was admitted.
	verb, _, _ := strings.Cut(r.pattern, " ")
	plain := &http.Request{Method: verb, URL: target, Header: http.Header{}, Body: io.NopCloser(bytes.NewReader(body))}
	r.generated.ServeHTTP(w, plain.WithContext(request.Context()))
	return nil
}

func (r *route) serveOwnBody(w http.ResponseWriter, request *http.Request, body []byte) error {
	response, err := r.set.intercept(request.Context(), nil, &grpc.UnaryServerInfo{FullMethod: r.rpc}, func(ctx context.Context, _ any) (any, error) {
		return r.reader.CallJSON(ctx, request.Header, body)
	})
	if err == nil {
		httpjson.WriteEncoded(w, http.StatusOK, r.reader.EncodeJSON(response.(proto.Message)))
	}
	return err
}

func (r *route) checkQuery(raw string) error {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return &policy.FieldError{Field: "query", Problem: err.Error()}
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if problem := r.parameterProblem(name, query[name]); problem != "" {
			return &policy.FieldError{Field: name, Problem: problem}
		}
	}
	return nil
}

func (r *route) parameterProblem(name string, values []string) string {
	switch {
	case r.hasBody:
		return "is not a parameter; this route takes its fields in the body"
	case !slices.Contains(r.parameters, name):
		return "is not a parameter; there are " + strings.Join(r.parameters, ", ")
	}
	field := r.request.Descriptor().Fields().ByName(protoreflect.Name(name))
	switch {
	case len(values) > 1 && !field.IsList():
		return "is given more than once"
	case !utf8.ValidString(strings.Join(values, " ")):
		return "is not valid UTF-8"
	case runtime.PopulateQueryParameters(r.request.New().Interface(), url.Values{name: values}, &utilities.DoubleArray{}) != nil:
		return "is not of the type " + field.Kind().String()
	}
	return ""
}
