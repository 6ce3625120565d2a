package client

import (
	"context"
	"net/http"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"quotaledger/internal/problem"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// DescribeRPC returns a new check for a call to fullMethod ("/package.Service/Method"), or nil to
// leave the call unchecked. If the check names neither an endpoint nor a path, it is matched as
// POST fullMethod.
type DescribeRPC func(ctx context.Context, fullMethod string) *quotaledgerv1.CheckRequest

// UnaryInterceptor checks each call before its handler runs. A denied one fails with
// ResourceExhausted, PermissionDenied or Unavailable, and carries ErrorInfo and RetryInfo.
func (c *Client) UnaryInterceptor(describe DescribeRPC) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		var response any
		err := c.intercept(ctx, info.FullMethod, describe, func(ctx context.Context) (err error) {
			response, err = handler(ctx, request)
			return err
		})
		return response, err
	}
}

// StreamInterceptor checks each stream once, when it opens, and settles when it ends.
func (c *Client) StreamInterceptor(describe DescribeRPC) grpc.StreamServerInterceptor {
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		return c.intercept(stream.Context(), info.FullMethod, describe, func(ctx context.Context) error {
			return handler(server, admittedStream{stream, ctx})
		})
	}
}

type admittedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s admittedStream) Context() context.Context { return s.ctx }

func (c *Client) intercept(ctx context.Context, fullMethod string, describe DescribeRPC, handler func(context.Context) error) error {
	request := describe(ctx, fullMethod)
	if request == nil {
		return handler(ctx)
	}
	if request.GetEndpoint() == "" && request.GetPath() == "" {
		request.Method, request.Path = http.MethodPost, fullMethod
	}
	decision, err := c.check(ctx, request)
	if err != nil {
		return err
	}
	// This fails only if an earlier interceptor already sent the headers, and the call matters more.
	_ = grpc.SetHeader(ctx, metadata.New(decision.GetHeaders()))
	if decision != nil && !decision.GetAllowed() {
		return denial(decision)
	}
	c.admit(ctx, request, decision, func(ctx context.Context) { err = handler(ctx) })
	return err
}

var codeOfStatus = map[int]codes.Code{
	http.StatusTooManyRequests:    codes.ResourceExhausted,
	http.StatusForbidden:          codes.PermissionDenied,
	http.StatusServiceUnavailable: codes.Unavailable,
}

func denial(decision *quotaledgerv1.CheckResponse) error {
	p := problem.Denial(decision.GetReason(), decision.GetDeniedBy(), decision.GetDecisionId())
	denied, err := status.New(codeOfStatus[p.Status], p.Title+": "+p.Reason).WithDetails(&errdetails.ErrorInfo{
		Domain:   "quotaledger",
		Reason:   p.Reason,
		Metadata: map[string]string{"decision_id": p.DecisionID, "denied_by": strings.Join(p.ViolatedPolicies, ",")},
	})
	// The header's absence is the plan's wish to say nothing.
	if err == nil && decision.GetHeaders()["Retry-After"] != "" {
		denied, err = denied.WithDetails(&errdetails.RetryInfo{RetryDelay: decision.GetRetryAfter()})
	}
	if err != nil {
		return status.Error(codeOfStatus[p.Status], p.Reason)
	}
	return denied.Err()
}
