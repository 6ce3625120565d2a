package enforcer

import (
	"context"
	"errors"

	"quotaledger/policy"
)

// ErrUnavailable is wrapped by the error of a settlement that the journal could not take.
var ErrUnavailable = errors.New("unavailable")

var errPending = errors.New("enforcer: not implemented yet")

// Enforcer decides checks.
type Enforcer struct{}

// New returns an enforcer.
func New(config Config) (*Enforcer, error) { _, err := config.withDefaults(); return &Enforcer{}, err }

func (e *Enforcer) Check(context.Context, *Check, *Answer) error               { return errPending }
func (e *Enforcer) CheckParts(context.Context, []Part, Options, *Answer) error { return errPending }
func (e *Enforcer) CheckBatch(context.Context, []Check, []Answer) error        { return errPending }
func (e *Enforcer) Settle(context.Context, string, map[string]int64) (Settled, error) {
	return Settled{}, errPending
}
func (e *Enforcer) Usage(context.Context, *policy.Request) (Usage, error) { return Usage{}, errPending }
func (e *Enforcer) Ready() error                                          { return errPending }
func (e *Enforcer) Stats() Stats                                          { return Stats{} }
func (e *Enforcer) Tick(context.Context)                                  {}
func (e *Enforcer) Run(context.Context) error                             { return errPending }
func (e *Enforcer) Close(context.Context) error                           { return errPending }
