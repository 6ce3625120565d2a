package client_test

import (
	"context"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"

	"quotaledger/enforcer"
	"quotaledger/enforcer/client"
	"quotaledger/enforcer/door"
	"quotaledger/enforcer/internal/fixture"
	sharedv1 "quotaledger/schemas/quotaledger/shared/v1"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const sharedPlans = `
default_plan: roomy
plans:
  roomy: {limits: {daily: {quota: 1000000/day, precision: exact}}}
  line: {limits: {inflight: {concurrency: 1, queue: {length: 9, wait: 1m}}}}
tenants: {line: {plan: line}}
`

// listening is one server of an enforcer, with counts of what has reached it.
type listening struct {
	*grpc.Server
	address string
	// calls counts the unary calls, and messages those that came on streams.
	calls, messages atomic.Int64
	// underWay counts the unary calls that have not returned.
	underWay atomic.Int64
	// withoutSharing makes it a server of the first release.
	withoutSharing bool
}

func (l *listening) RegisterService(service *grpc.ServiceDesc, implementation any) {
	if !l.withoutSharing || service.ServiceName != sharedv1.Checks_ServiceDesc.ServiceName {
		l.Server.RegisterService(service, implementation)
	}
}

type countedStream struct {
	grpc.ServerStream
	messages *atomic.Int64
}

func (s countedStream) RecvMsg(message any) error {
	err := s.ServerStream.RecvMsg(message)
	if err == nil {
		s.messages.Add(1)
	}
	return err
}

func (l *listening) start(t *testing.T, e *enforcer.Enforcer) *listening {
	t.Helper()
	l.Server = grpc.NewServer(append(door.ServerOptions(),
		grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			l.calls.Add(1)
			l.underWay.Add(1)
			defer l.underWay.Add(-1)
			return handler(ctx, request)
		}),
		grpc.StreamInterceptor(func(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			return handler(server, countedStream{stream, &l.messages})
		}))...)
	door.New(e, door.Options{}).Register(l)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	l.address = listener.Addr().String()
	go func() { _ = l.Serve(listener) }()
	t.Cleanup(l.Stop)
	return l
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// caller is a client that is never alone: one of its checks waits in a queue.
type caller struct {
	*client.Client
	t        *testing.T
	enforcer *enforcer.Enforcer
}

func dial(t *testing.T, e *enforcer.Enforcer, servers []*listening, more ...grpc.DialOption) caller {
	t.Helper()
	var state resolver.State
	for _, server := range servers {
		state.Addresses = append(state.Addresses, resolver.Address{Addr: server.address})
	}
	names := manual.NewBuilderWithScheme("test")
	names.InitialState(state)
	conn, err := grpc.NewClient("test:///enforcers", append(more, grpc.WithResolvers(names), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	c := caller{Client: client.New(conn, options), t: t, enforcer: e}
	c.allowed(t.Context(), "line")
	c.enqueue(t.Context())
	return c
}

func (c caller) allowed(ctx context.Context, tenant string) {
	c.t.Helper()
	if decision, err := c.Check(ctx, &quotaledgerv1.CheckRequest{Tenant: tenant}); !decision.GetAllowed() {
		c.t.Errorf("got %v, %v", decision, err)
	}
}

// enqueue starts a check, and returns once it stands in a queue.
func (c caller) enqueue(ctx context.Context) <-chan error {
	c.t.Helper()
	failed, before := make(chan error, 1), c.enforcer.Stats().Queued
	go func() {
		_, err := c.Check(ctx, &quotaledgerv1.CheckRequest{Tenant: "line"})
		failed <- err
	}()
	fixture.Await(c.t, "the check is queued", func() bool { return c.enforcer.Stats().Queued > before })
	return failed
}

func (c caller) checkUntilSharedWith(server *listening) {
	c.t.Helper()
	fixture.Await(c.t, "a check is shared", func() bool {
		c.allowed(c.t.Context(), "acme")
		return server.messages.Load() > 0
	})
}

type tokenKey struct{}

// contextToken is a credential that each call brings in its context.
type contextToken struct{ client.Token }

func (contextToken) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	token, _ := ctx.Value(tokenKey{}).(string)
	return client.Token(token).GetRequestMetadata(ctx)
}

func TestACheckIsSharedOnlyIfItLosesNothing(t *testing.T) {
	e, _ := fixture.Enforcer(t, sharedPlans)
	server := new(listening).start(t, e)
	c := dial(t, e, []*listening{server}, grpc.WithPerRPCCredentials(contextToken{}))
	if server.calls.Load() != 2 {
		t.Error("a check that was alone was not a call of its own")
	}
	c.KeepStream()
	c.checkUntilSharedWith(server)

	type otherKey struct{}
	ctx := t.Context()
	for _, step := range []struct {
		what   string
		ctx    context.Context
		tenant string
		calls  int64
		code   codes.Code
	}{
		{what: "a value that nothing reads", ctx: context.WithValue(ctx, otherKey{}, 1)},
		{what: "a server's incoming metadata", ctx: metadata.NewIncomingContext(ctx, metadata.Pairs("a", "b"))},
		{what: "a trace", ctx: metadata.AppendToOutgoingContext(ctx, "traceparent", "00-1-2-01", "tracestate", "a=b")},
		{what: "other metadata", ctx: metadata.AppendToOutgoingContext(ctx, "route", "east"), calls: 1},
		{what: "a credential", ctx: context.WithValue(ctx, tokenKey{}, "mine"), calls: 1},
		{what: "a malformed check", ctx: ctx, tenant: "a\n", code: codes.InvalidArgument},
		{what: "a large check", ctx: ctx, tenant: strings.Repeat("x", 8<<10), calls: 1, code: codes.InvalidArgument},
		{what: "a check that cannot be encoded", ctx: ctx, tenant: "\xff", code: codes.Internal},
		{what: "a check after those", ctx: ctx},
	} {
		before := server.calls.Load()
		_, err := c.Check(step.ctx, &quotaledgerv1.CheckRequest{Tenant: step.tenant})
		if calls := server.calls.Load() - before; status.Code(err) != step.code || calls != step.calls {
			t.Errorf("%s: got %v in %d calls of its own", step.what, err, calls)
		}
	}

	before := server.calls.Load()
	leaving, leave := context.WithCancel(ctx)
	failed := c.enqueue(leaving)
	var callers sync.WaitGroup
	for i := range 300 {
		callers.Go(func() {
			units := int64(i + 1)
			decision, err := c.Check(ctx, &quotaledgerv1.CheckRequest{Tenant: strconv.Itoa(i), Usage: map[string]int64{"requests": units}})
			if err != nil || decision.GetLimits()[0].GetRemaining() != 1000000-units {
				t.Errorf("caller %d got %v, %v", i, decision, err)
			}
		})
	}
	callers.Wait()
	leave()
	if err := <-failed; status.Code(err) != codes.Canceled || server.calls.Load() != before {
		t.Errorf("a cancelled check got %v, and %d checks were not shared", err, server.calls.Load()-before)
	}
	fixture.Await(t, "the cancelled check has left its queue", func() bool { return e.Stats().Waiting == 1 })
}

func TestACheckIsNotSentAgainWhenItsStreamBreaks(t *testing.T) {
	e, _ := fixture.Enforcer(t, sharedPlans)
	first, second := new(listening).start(t, e), new(listening).start(t, e)
	c := dial(t, e, []*listening{first, second}, grpc.WithDefaultServiceConfig(`{"methodConfig": [{
		"name": [{"service": "quotaledger.shared.v1.Checks"}],
		"retryPolicy": {"maxAttempts": 3, "initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1, "retryableStatusCodes": ["UNAVAILABLE"]}
	}]}`))
	c.KeepStream()
	fixture.Await(t, "a check is shared", func() bool {
		c.allowed(t.Context(), "acme")
		return first.messages.Load()+second.messages.Load() > 0
	})
	if first.messages.Load() == 0 {
		first, second = second, first
	}
	failed := c.enqueue(t.Context())
	first.Stop()
	if err := <-failed; status.Code(err) != codes.Unavailable || second.messages.Load()+second.calls.Load() != 0 {
		t.Errorf("got %v, and the other enforcer got %d messages and %d calls", err, second.messages.Load(), second.calls.Load())
	}
	c.allowed(t.Context(), "acme")
}

func TestStreamsSpreadOverEnforcersAndLetOneStop(t *testing.T) {
	e, _ := fixture.Enforcer(t, sharedPlans)
	first, second := new(listening).start(t, e), new(listening).start(t, e)
	c := dial(t, e, []*listening{first, second}, grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`))
	// The queued check would keep its server from stopping.
	stopping := first
	if second.underWay.Load() == 0 {
		stopping = second
	}
	c.checkUntilSharedWith(first)
	c.checkUntilSharedWith(second)
	var stopped atomic.Bool
	go func() {
		stopping.GracefulStop()
		stopped.Store(true)
	}()
	fixture.Await(t, "the server has stopped", func() bool {
		c.allowed(t.Context(), "acme")
		return stopped.Load()
	})
	c.allowed(t.Context(), "acme")
}

func TestAnEnforcerOfTheFirstReleaseGetsACallForEachCheck(t *testing.T) {
	e, _ := fixture.Enforcer(t, sharedPlans)
	server := (&listening{withoutSharing: true}).start(t, e)
	var streams atomic.Int64
	c := dial(t, e, []*listening{server}, grpc.WithStreamInterceptor(
		func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
			streams.Add(1)
			return open(ctx, desc, conn, method, options...)
		}))
	c.allowed(t.Context(), "acme")
	fixture.Await(t, "a stream is asked for", func() bool { return streams.Load() > 0 })
	for range 100 {
		c.allowed(t.Context(), "acme")
	}
	if streams.Load() != 1 || server.calls.Load() != 103 {
		t.Errorf("%d streams were asked for, and there were %d calls", streams.Load(), server.calls.Load())
	}
}
