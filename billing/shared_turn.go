package billing

import (
	"context"
	"sync"
	"sync/atomic"

	"quotaledger/internal/billingstore"
	"quotaledger/ledger/event"
)

// sharedTurn lets a biller's close and its watcher emit under one turn, so that neither fences nor outwaits the other.
type sharedTurn struct {
	// mu is held while a turn is taken, and through each transaction.
	mu sync.Mutex
	// current is nil while nobody holds a turn that still works.
	current *heldTurn
	// commits counts the transactions that were committed.
	commits atomic.Uint64
}

// heldTurn is a billingstore.Turn that each of its holders closes once.
type heldTurn struct {
	shared  *sharedTurn
	turn    billingstore.Turn
	holders int
	// failure is what ended the turn.
	failure error
}

// holdTurn returns the turn that this biller has, or else takes it.
func (b *Biller) holdTurn(ctx context.Context) (billingstore.Turn, error) {
	s := &b.turns
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil {
		taken, err := b.newTurn(ctx)
		if err != nil {
			return nil, err
		}
		s.current = &heldTurn{shared: s, turn: taken}
	}
	s.current.holders++
	return s.current, nil
}

func (h *heldTurn) Emit(ctx context.Context, events []event.Event) error {
	h.shared.mu.Lock()
	defer h.shared.mu.Unlock()
	if h.failure != nil {
		return h.failure
	}
	if h.failure = h.turn.Emit(ctx, events); h.failure != nil {
		h.shared.current = nil
		return h.failure
	}
	h.shared.commits.Add(1)
	return nil
}

func (h *heldTurn) Close() {
	h.shared.mu.Lock()
	defer h.shared.mu.Unlock()
	if h.holders--; h.holders > 0 {
		return
	}
	if h.turn.Close(); h.shared.current == h {
		h.shared.current = nil
	}
}
