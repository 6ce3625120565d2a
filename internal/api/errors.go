package api

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quotaledger/internal/access"
	"quotaledger/policy"
)

// statusOf returns a service's error as its caller gets it.
func statusOf(ctx context.Context, err error) *status.Status {
	if fault, ok := errors.AsType[*policy.FieldError](err); ok {
		refusal := status.New(codes.InvalidArgument, validText(fault.Error()))
		detailed, err := refusal.WithDetails(&errdetails.BadRequest{
			FieldViolations: []*errdetails.BadRequest_FieldViolation{{Field: validText(fault.Field), Description: validText(fault.Problem)}},
		})
		if err != nil {
			return refusal
		}
		return detailed
	}
	var coded interface{ GRPCStatus() *status.Status }
	if errors.As(err, &coded) {
		return coded.GRPCStatus()
	}
	if errors.Is(err, policy.ErrNoPrivateKey) {
		return status.New(codes.FailedPrecondition, err.Error())
	}
	if _, own := access.OwnTenant(ctx); own {
		// A store's error holds addresses and queries.
		return status.New(codes.Unavailable, "the ledger cannot be read right now; try again")
	}
	return status.New(codes.Unavailable, validText(err.Error()))
}

func validText(text string) string { return strings.ToValidUTF8(text, "\ufffd") }

// refusal is a status that reads as its message alone, and that unwraps to the fault of a field if it names one.
type refusal struct{ status *status.Status }

func (r refusal) Error() string { return r.status.Message() }

// GRPCStatus is how status.Code learns the error's code.
func (r refusal) GRPCStatus() *status.Status { return r.status }

func (r refusal) Unwrap() error {
	for _, detail := range r.status.Details() {
		if bad, ok := detail.(*errdetails.BadRequest); ok && len(bad.GetFieldViolations()) > 0 {
			first := bad.GetFieldViolations()[0]
			return &policy.FieldError{Field: first.GetField(), Problem: first.GetDescription()}
		}
	}
	return nil
}

// Remote gives a connection's calls the errors that they would have on a Set.
func Remote(conn grpc.ClientConnInterface) grpc.ClientConnInterface { return remote{conn} }

type remote struct{ grpc.ClientConnInterface }

func (r remote) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	if err := r.ClientConnInterface.Invoke(ctx, method, request, reply, options...); err != nil {
		return refusal{status.Convert(err)}
	}
	return nil
}
