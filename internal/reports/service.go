// Package reports is the API's Reports service: what a tenant used, has left and is charged, and why a call was refused.
// It only reads. Its reads are bounded, so that no tenant's can slow the recorder or keep another's waiting for long.
package reports

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quotaledger/billing"
	"quotaledger/internal/api/convert"
	"quotaledger/internal/balances"
	"quotaledger/internal/tables"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// Service implements quotaledgerv1.ReportsServer. GetDecision needs only the Store.
type Service struct {
	quotaledgerv1.UnimplementedReportsServer
	// Store should have connections of its own, and Biller must read through it.
	Store   *clickhouse.Store
	Biller  *billing.Biller
	History *policy.History
	Now     func() policy.Instant
	// Bounds is nil for a command on the stores, whose reads may take as long as they need.
	Bounds *Bounds
}

// Bounds are what a server allows its callers' reads.
type Bounds struct {
	Permits *Permits
	// Time is for one call, and Memory is the bytes that each of its queries may use in ClickHouse.
	Time   time.Duration
	Memory int
}

// DefaultBounds returns those that the manual states.
func DefaultBounds() *Bounds {
	return &Bounds{Permits: NewPermits(8, 2, 5*time.Second), Time: 20 * time.Second, Memory: 1 << 30}
}

// bounded runs one of a tenant's reads within the bounds.
func bounded[Answer any](ctx context.Context, b *Bounds, tenant string, read func(context.Context) (*Answer, error)) (*Answer, error) {
	if b == nil {
		return read(ctx)
	}
	giveBack, err := b.Permits.Acquire(ctx, tenant)
	if err != nil {
		return nil, err
	}
	defer giveBack()
	// The driver's socket may time out before the context does, so it is the clock that says whether time ran out.
	deadline := time.Now().Add(b.Time)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	answer, err := read(tables.InBackground(ctx, b.Memory))
	if err != nil && (tables.TooCostly(err) || !time.Now().Before(deadline)) {
		return nil, status.Errorf(codes.ResourceExhausted,
			"the read needs more than %s or %d MiB; ask for less, such as a shorter span or fewer groups, or try again if the ledger is busy", b.Time, b.Memory>>20)
	}
	return answer, err
}

// ofTenant checks the tenant that a request names, and runs a read of it within the bounds.
func ofTenant[Answer any](ctx context.Context, s *Service, name string, read func(ctx context.Context, tenant string) (*Answer, error)) (*Answer, error) {
	tenant, err := convert.Name("tenant", name)
	if err != nil {
		return nil, err
	}
	if err := balances.CheckTenant(s.History, tenant); err != nil {
		return nil, status.Error(codes.NotFound, err.Error())
	}
	return bounded(ctx, s.Bounds, tenant, func(ctx context.Context) (*Answer, error) { return read(ctx, tenant) })
}

func (s *Service) balances() balances.Reader {
	return balances.Reader{History: s.History, Ledger: tables.Credit(tables.Of(s.Store))}
}
