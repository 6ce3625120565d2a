// Package refusal has the errors with which a write is refused, and the checks of the text that every write has. An error
// that blames no field reads as its message alone, and carries the gRPC code by which the API tells it from a store's failure.
package refusal

import (
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// ErrIDTaken marks a write whose id the tenant has used for something else.
var ErrIDTaken = errors.New("give this one another id")

// AnotherID is the advice for a write whose id is spent. The console, whose forms choose their own ids, rewords it.
const AnotherID = "give it another id"

type refusal struct {
	error
	code codes.Code
}

func (r refusal) Unwrap() error { return r.error }

// GRPCStatus is how status.Code learns the error's code.
func (r refusal) GRPCStatus() *status.Status { return status.New(r.code, r.Error()) }

// IDTaken returns an ErrIDTaken that says what has the id.
func IDTaken(format string, args ...any) error {
	return refusal{fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), ErrIDTaken), codes.AlreadyExists}
}

// NotFound refuses a write that names something which the ledger lacks.
func NotFound(format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), codes.NotFound}
}

// Conflict refuses a write that the ledger, as it stands, does not allow. Its code is the one that HTTP has as 409.
func Conflict(format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), codes.Aborted}
}
