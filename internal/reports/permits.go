package reports

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// These bound the reads that are running or waiting. One more is refused at once.
const (
	maxPendingOfTenant = 16
	maxPending         = 1024
)

// Permits bounds the reads that run at once, for each tenant and in all. A read waits first for one of its tenant's
// permits, and only then joins the queue of all. So however many reads a tenant sends, only a few are ahead of another's.
type Permits struct {
	all       *semaphore.Weighted
	perTenant int64
	wait      time.Duration

	mu sync.Mutex
	// tenants holds those with a read that is pending, and pending counts all such reads.
	tenants map[string]*tenantPermits
	pending int
}

type tenantPermits struct {
	*semaphore.Weighted
	pending int
}

// NewPermits lets so many reads run in all and for each tenant, and lets the others wait for so long.
func NewPermits(all, perTenant int64, wait time.Duration) *Permits {
	return &Permits{all: semaphore.NewWeighted(all), perTenant: perTenant, wait: wait, tenants: map[string]*tenantPermits{}}
}

var (
	errTenantBusy = status.Error(codes.ResourceExhausted, "too many of this tenant's reads are in progress; send fewer at once, and try again")
	errBusy       = status.Error(codes.ResourceExhausted, "too many reads are in progress; try again")
)

// Acquire waits for the tenant's turn. giveBack must be called once, unless there is an error.
func (p *Permits) Acquire(ctx context.Context, tenant string) (giveBack func(), err error) {
	own, err := p.join(tenant)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, p.wait)
	defer cancel()
	if own.Acquire(ctx, 1) != nil {
		p.leave(tenant)
		return nil, errTenantBusy
	}
	if p.all.Acquire(ctx, 1) != nil {
		own.Release(1)
		p.leave(tenant)
		return nil, errBusy
	}
	return func() {
		p.all.Release(1)
		own.Release(1)
		p.leave(tenant)
	}, nil
}

func (p *Permits) join(tenant string) (*tenantPermits, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	own := p.tenants[tenant]
	switch {
	case p.pending == maxPending:
		return nil, errBusy
	case own == nil:
		own = &tenantPermits{Weighted: semaphore.NewWeighted(p.perTenant)}
		p.tenants[tenant] = own
	case own.pending == maxPendingOfTenant:
		return nil, errTenantBusy
	}
	own.pending++
	p.pending++
	return own, nil
}

func (p *Permits) leave(tenant string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pending--
	if p.tenants[tenant].pending--; p.tenants[tenant].pending == 0 {
		delete(p.tenants, tenant)
	}
}
