package access

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// ServerOptions give a gRPC server its TLS and its checks of callers.
func (g *Guard) ServerOptions() []grpc.ServerOption {
	var options []grpc.ServerOption
	if config := g.TLS(); config != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(config)))
	}
	return append(options, grpc.ChainUnaryInterceptor(g.unary), grpc.ChainStreamInterceptor(g.stream))
}

// Covers returns an error if the server has a method with no rule.
func (g *Guard) Covers(server *grpc.Server) error {
	var missing []error
	for service, info := range server.GetServiceInfo() {
		for _, method := range info.Methods {
			if _, ok := rpcs["/"+service+"/"+method.Name]; !ok {
				missing = append(missing, fmt.Errorf("the RPC /%s/%s has no access rule", service, method.Name))
			}
		}
	}
	return errors.Join(missing...)
}

func (g *Guard) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if g.open() && (!rpcs[info.FullMethod].heedsMinted() || !isMinted(tokenIn(ctx))) {
		return handler(ctx, request)
	}
	ctx, err := g.admitRPC(ctx, info.FullMethod, tenantOf(request))
	if err != nil {
		return nil, err
	}
	return handler(ctx, request)
}

func tokenIn(ctx context.Context) string {
	if values := metadata.ValueFromIncomingContext(ctx, "authorization"); len(values) > 0 {
		return bearer(values[0])
	}
	return ""
}

func (g *Guard) stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	guarded := &guardedStream{ServerStream: stream, guard: g, method: info.FullMethod}
	if err := guarded.admit(); err != nil {
		return err
	}
	return handler(server, guarded)
}

// guardedStream judges its caller again at the first message after each reload, since a stream can last for months.
type guardedStream struct {
	grpc.ServerStream
	guard  *Guard
	method string
	// admittedBy are the lists that last admitted the caller.
	admittedBy *lists
}

func (s *guardedStream) admit() error {
	now := s.guard.lists.Load()
	if now == s.admittedBy || now.open {
		return nil
	}
	_, err := s.guard.admitRPC(s.Context(), s.method, "")
	if err == nil {
		s.admittedBy = now
	}
	return err
}

func (s *guardedStream) RecvMsg(message any) error {
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	return s.admit()
}

func (g *Guard) admitRPC(ctx context.Context, method, tenant string) (context.Context, error) {
	token := tokenIn(ctx)
	var connection *tls.ConnectionState
	if p, ok := peer.FromContext(ctx); ok && token == "" {
		if info, ok := p.AuthInfo.(credentials.TLSInfo); ok {
			connection = &info.State
		}
	}
	rule, caller := rpcs[method], g.identify(token, connection)
	err := rule.admit(caller, tenant)
	if err != nil {
		var from string
		if p, ok := peer.FromContext(ctx); ok {
			from = fmt.Sprint(p.Addr)
		}
		g.refused(doorGRPC, reasonOf(err), method, from, err)
	}
	switch {
	case errors.Is(err, errAnonymous):
		return nil, status.Error(codes.Unauthenticated, err.Error())
	case err != nil:
		return nil, status.Error(codes.PermissionDenied, err.Error())
	case rule.named:
		return WithCaller(ctx, caller), nil
	}
	return ctx, nil
}
