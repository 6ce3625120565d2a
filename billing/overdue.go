package billing

import (
	"sync"
	"time"

	"quotaledger/billing/books"
	"quotaledger/policy"
)

// delay tracks how far periods are closed, apart from the lock that a long close holds.
type delay struct {
	mu          sync.Mutex
	closedUntil policy.Instant
}

func (d *delay) reach(until policy.Instant) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if until > 0 {
		d.closedUntil = until
	}
}

// Overdue returns how long ago the grace time ended for the earliest period that is still to close,
// or 0. It does no I/O, so it keeps growing while a store is down.
func (b *Biller) Overdue() time.Duration {
	b.delay.mu.Lock()
	from := b.delay.closedUntil
	b.delay.mu.Unlock()
	due := b.now().Add(-b.config.Grace)
	if !books.Crosses(from, due, zoneStep) || b.config.History.Latest() == nil {
		return 0
	}
	// Tenants without a record share one calendar.
	earliest := b.config.History.Period("", from).End
	for _, tenant := range b.config.History.Tenants() {
		earliest = min(earliest, b.config.History.Period(tenant, from).End)
	}
	return max(0, due.Sub(earliest))
}

// Failures counts the scheduled closes that failed.
func (b *Biller) Failures() uint64 { return b.failures.Load() }
