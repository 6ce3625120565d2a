// Package client puts a Go server behind quotaledger. Its net/http middleware and gRPC
// interceptors check each call, pass the rate limit headers on, and settle when the handler
// returns. It needs only a connection to an enforcer, and links no store library.
package client

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// Options are a client's settings. The zero value works.
type Options struct {
	// Timeout bounds each check and each attempt to settle. The default is a second; keep it above
	// the longest queue wait in the policy.
	Timeout time.Duration
	// FailOpen lets a call through, unrecorded, when no enforcer answers. By default it is refused
	// as unavailable. A check that the enforcer rejects, as malformed or for its credentials, is
	// never let through: a caller could otherwise escape its limits with an oversized field.
	FailOpen bool
	// Logger hears of failed checks, and of settlements that fail or charge nothing. The default is slog.Default().
	Logger *slog.Logger
	// Unshared makes each check a call of its own. By default, checks that overlap share a stream, which costs
	// the enforcer a fraction of the CPU. Set it if a unary interceptor of the connection must see every check.
	Unshared bool
}

// Client checks calls with an enforcer. It is safe for concurrent use.
type Client struct {
	enforcer quotaledgerv1.EnforcerClient
	options  Options
	sharing  *sharing
}

// New returns a client that uses conn, which stays the caller's to close.
func New(conn grpc.ClientConnInterface, options Options) *Client {
	options.Timeout = cmp.Or(options.Timeout, time.Second)
	options.Logger = cmp.Or(options.Logger, slog.Default())
	return &Client{enforcer: quotaledgerv1.NewEnforcerClient(conn), options: options, sharing: newSharing(conn, options.Timeout)}
}

// Check asks for one decision, as the RPC of that name does, and waits for it no longer than Options.Timeout.
// It does not fail open, and settles nothing. It is never retried, because the enforcer may have charged the first attempt.
func (c *Client) Check(ctx context.Context, request *quotaledgerv1.CheckRequest) (*quotaledgerv1.CheckResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, c.options.Timeout)
	defer cancel()
	if c.options.Unshared {
		return c.enforcer.Check(ctx, request)
	}
	return c.sharing.check(ctx, request)
}

// Token is an access token, for grpc.WithPerRPCCredentials.
type Token string

// GetRequestMetadata sends the token as a bearer token.
func (t Token) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(t)}, nil
}

// RequireTransportSecurity is false, because a sidecar often provides the encryption.
func (Token) RequireTransportSecurity() bool { return false }

// call is what a handler's context knows of its check.
type call struct {
	decision *quotaledgerv1.CheckResponse
	// inputEstimate is the input_tokens that the check reserved.
	inputEstimate int64

	mu       sync.Mutex
	usage    map[string]int64
	counters []*TokenCounter
}

// settlement adds the tokens that were counted to the usage that was added.
func (c *call) settlement() *quotaledgerv1.SettleRequest {
	c.mu.Lock()
	defer c.mu.Unlock()
	request := &quotaledgerv1.SettleRequest{Ticket: c.decision.GetTicket(), Usage: map[string]int64{}, Failed: len(c.counters) > 0}
	for meter, units := range c.usage {
		request.Usage[meter] = units
		request.Failed = request.Failed && units == 0
	}
	for _, counter := range c.counters {
		tokens := counter.Tokens()
		for meter, units := range tokens.meters() {
			request.Usage[meter] += units
		}
		request.Estimated = request.Estimated || tokens.Estimated
		request.Failed = request.Failed && tokens.Failed
	}
	return request
}

type callKey struct{}

// Decision returns the decision that admitted the call, or nil if the call failed open or was not
// checked. If its Repeat is set, an earlier check had the idempotency key, and the two are charged as one.
func Decision(ctx context.Context) *quotaledgerv1.CheckResponse {
	if c, ok := ctx.Value(callKey{}).(*call); ok {
		return c.decision
	}
	return nil
}

// AddUsage adds to the real usage of a call whose check set `reserve`. When the handler returns,
// the total replaces the meter's estimate; a meter that was never added to keeps its estimate.
func AddUsage(ctx context.Context, meter string, units int64) {
	c, ok := ctx.Value(callKey{}).(*call)
	if !ok {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.usage == nil {
		c.usage = map[string]int64{}
	}
	c.usage[meter] += units
}

// check returns no decision for a call that fails open, and an error only for a malformed check.
func (c *Client) check(ctx context.Context, request *quotaledgerv1.CheckRequest) (*quotaledgerv1.CheckResponse, error) {
	decision, err := c.Check(ctx, request)
	if err == nil {
		return decision, nil
	}
	// ResourceExhausted is gRPC's answer to a message that is too large.
	if code := status.Code(err); code == codes.InvalidArgument || code == codes.ResourceExhausted {
		return nil, status.Error(codes.InvalidArgument, status.Convert(err).Message())
	}
	// A caller that has gone, or chose a deadline too short to be checked in, is not an outage.
	open := c.options.FailOpen && unanswered(err) && !ended(ctx)
	c.options.Logger.WarnContext(ctx, "quotaledger check failed", "tenant", request.GetTenant(),
		"trace_id", request.GetTraceId(), "failed_open", open, "error", err)
	if open {
		return nil, nil // No decision was made, and that is not the call's failure.
	}
	return &quotaledgerv1.CheckResponse{Reason: "unavailable"}, nil
}

func unanswered(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.DeadlineExceeded
}

func ended(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

// admit runs the handler of an allowed call and then settles it, also if the handler panics.
func (c *Client) admit(ctx context.Context, request *quotaledgerv1.CheckRequest, decision *quotaledgerv1.CheckResponse, handler func(context.Context)) {
	admitted := &call{decision: decision, inputEstimate: request.GetUsage()[inputTokens]}
	if decision.GetTicket() != "" {
		defer c.settle(context.WithoutCancel(ctx), admitted)
	}
	handler(context.WithValue(ctx, callKey{}, admitted))
}

// A ticket counts once, so unlike a check a settlement may be sent again.
const settleAttempts = 2

func (c *Client) settle(ctx context.Context, admitted *call) {
	request := admitted.settlement()
	var err error
	for attempt := range settleAttempts {
		bounded, cancel := context.WithTimeout(ctx, c.options.Timeout)
		var answer *quotaledgerv1.SettleResponse
		answer, err = c.enforcer.Settle(bounded, request, grpc.WaitForReady(true))
		cancel()
		// A later attempt may be the repeat of one whose answer was lost.
		if attempt == 0 && answer.GetReason() == "repeated" {
			c.options.Logger.WarnContext(ctx, "quotaledger had already settled this call, so its usage is not charged; work that is done again needs a new idempotency key",
				"decision_id", admitted.decision.GetDecisionId(), "usage", request.GetUsage())
		}
		if !unanswered(err) {
			break
		}
	}
	if err != nil {
		c.options.Logger.WarnContext(ctx, "quotaledger settlement failed; the call may stay charged at its estimate",
			"decision_id", admitted.decision.GetDecisionId(), "usage", request.GetUsage(), "error", err)
	}
}
