package take

import (
	"context"
	"slices"
	"sync"

	"quotaledger/enforcer/internal/link"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

const (
	// maxUnanswered bounds the settlements that wait to be sent again. A true up makes good any others.
	maxUnanswered = 1 << 14
	// resendFor is well inside the least time for which Redis remembers a ticket, so none is applied twice.
	resendFor = counter.Linger / 2
)

// unanswered holds the settlements that Redis may not have, oldest first. The ledger cannot stand in for
// them until the next seal, since it does not know which of an epoch's settlements the counter holds.
type unanswered struct {
	mu      sync.Mutex
	waiting []unansweredSettlement
}

type unansweredSettlement struct {
	counter.Settlement
	// home is the region whose Redis it is for, and is empty for the enforcer's own.
	home string
	// giveUp is when it stops being sent.
	giveUp policy.Instant
}

func (u *unanswered) add(s unansweredSettlement) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(s.Changes) > 0 && len(u.waiting) < maxUnanswered {
		u.waiting = append(u.waiting, s)
	}
}

// ResendSettlements sends again the settlements that got no answer, for about as long as one check may
// wait for Redis. Unlike a take, a settlement is safe to repeat: Redis applies a ticket once.
func (t *Taker) ResendSettlements(ctx context.Context) {
	u := &t.unanswered
	u.mu.Lock()
	due := u.waiting
	u.waiting = nil
	u.mu.Unlock()

	var budget link.Budget
	failed := map[string]bool{}
	due = slices.DeleteFunc(due, func(s unansweredSettlement) bool {
		if t.Time.Now() > s.giveUp {
			return true
		}
		to := t.Links.To(s.home)
		if failed[s.home] || to.BreakerOpen() || t.Links.Own.Left(ctx, &budget) <= 0 {
			return false
		}
		failed[s.home] = to.Run(ctx, func(ctx context.Context, counters counter.Counters) error {
			_, err := counters.Settle(ctx, s.Settlement)
			return err
		}) != nil
		if !failed[s.home] {
			t.noteSettled(s.Changes, 0)
		}
		return !failed[s.home]
	})

	u.mu.Lock()
	defer u.mu.Unlock()
	due = append(due, u.waiting...)
	u.waiting = due[:min(len(due), maxUnanswered)]
}
