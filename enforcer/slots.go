package enforcer

import (
	"context"
	"sync"
	"time"

	tickets "quotaledger/enforcer/internal/ticket"
	"quotaledger/policy"
)

// leastRenewal keeps a very short hold from flooding Redis.
const leastRenewal = 100 * time.Millisecond

// KeepSlots renews the slots of a ticket that this enforcer gave out, until stop is called. So a call
// may outlast a limit's hold, and its slots still return within one hold if the process dies.
// Call stop before settling. It waits for a renewal in progress, which would take a freed slot again.
func (e *Enforcer) KeepSlots(ticket string) (stop func(), err error) {
	t, err := e.keys.Verify(ticket)
	if err != nil {
		return nil, &policy.FieldError{Field: "ticket", Problem: err.Error()}
	}
	hold := tickets.ShortestHold(t)
	if hold == 0 {
		return func() {}, nil
	}
	// A slot survives one renewal that fails.
	every := max(hold/3, leastRenewal)
	var mu sync.Mutex
	var timer *time.Timer
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(every, func() {
		mu.Lock()
		defer mu.Unlock()
		if timer != nil {
			e.taker.RenewSlots(context.Background(), t)
			timer.Reset(every)
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		if timer != nil {
			timer.Stop()
			timer = nil
		}
	}, nil
}
