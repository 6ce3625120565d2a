package queue

import (
	"context"
	"time"

	"quotaledger/enforcer/internal/account"
	"quotaledger/enforcer/internal/claim"
	"quotaledger/enforcer/internal/clock"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
)

// slotPoll is how often the first in a line asks for a slot, which another enforcer may have freed.
const slotPoll = 10 * time.Millisecond

// Behind returns a claim of a new check whose account others already wait for, or nil. The check must
// not be tried, or it could pass them. A check that has waited is behind nobody.
func (l *Lines) Behind(s *claim.Set) *claim.Claim {
	var behind *claim.Claim
	for i := 0; i < len(s.Claims) && s.Queued.Limit == nil; i++ {
		c := &s.Claims[i]
		if hasQueue(c) && (behind == nil || behind.Applied.Limit.Shared) && l.ahead(c.Account, s.Options.Priority) {
			behind = c
		}
	}
	return behind
}

// MayWait reports whether a decided check may join a line. It does so once at most.
func MayWait(s *claim.Set) bool { return s.Queued.Limit == nil && deniedOnlyByQueues(s) }

// Wait holds a check that MayWait until there is room for it, it loses its place or its time is up, and
// fills s.Queued. Whenever the check is first in line, Wait calls retry to match and decide it again.
// If the line is full, it returns at once and the denial stands.
func (l *Lines) Wait(ctx context.Context, s *claim.Set, retry func() error) error {
	place := l.joinFor(s, lineOf(s, nil))
	if place == nil {
		return nil
	}
	l.joined.Add(1)
	notify(ctx)
	began, most := time.Now(), s.Queued.Limit.Queue.Wait
	if left, limited := clock.TimeToAnswer(ctx); limited {
		most = min(most, left)
	}
	timeout, poll := time.NewTimer(most), time.NewTimer(retryIn(s.Denied))
	defer func() {
		timeout.Stop()
		poll.Stop()
		l.leave(place)
		s.Queued.Spent = time.Since(began)
	}()
	for {
		select {
		case <-place.signal:
		case <-poll.C:
		case <-timeout.C:
			s.Queued.TimedOut = true
			return nil
		case <-ctx.Done():
			s.Queued.TimedOut = true
			return nil
		}
		first, lost := l.standing(place)
		if lost {
			return nil
		}
		if !first {
			continue
		}
		if err := retry(); err != nil || !deniedOnlyByQueues(s) {
			return err
		}
		if line := lineOf(s, &place.account); line.Account != place.account {
			next := l.joinFor(s, line)
			if next == nil {
				return nil
			}
			l.leave(place)
			place = next
		}
		poll.Reset(retryIn(s.Denied))
	}
}

// joinFor puts a check in the line for one of its claims, and returns nil if there is no room.
func (l *Lines) joinFor(s *claim.Set, c *claim.Claim) *place {
	joined := l.join(c.Account, c.Applied.Limit.Queue.Length, s.Options.Priority)
	if joined != nil {
		s.Queued.Limit = c.Applied.Limit
	}
	return joined
}

// lineOf returns the claim in whose line a denied check waits. A tenant's own limits come first, so that
// a check that could not use a pool's room never keeps other tenants from it. Among shared limits, the
// check stays in its present line, if it has one.
func lineOf(s *claim.Set, present *ledger.Account) *claim.Claim {
	line := s.Denied
	for i := range s.Claims {
		switch c := &s.Claims[i]; {
		case !hasQueue(c) || !c.Over && (!c.Fresh || c.Remaining >= c.Need):
		case !c.Applied.Limit.Shared:
			return c
		case present != nil && c.Account == *present:
			line = c
		}
	}
	return line
}

// hasQueue is false for a claim that no wait can make fit, which would only hold up the line.
func hasQueue(c *claim.Claim) bool {
	return c.Applied.Limit.Queue.Length > 0 && c.Mode == counter.Enforce && c.Need > 0 && !c.Oversized()
}

func deniedOnlyByQueues(s *claim.Set) bool {
	if s.Denied == nil || !hasQueue(s.Denied) {
		return false
	}
	for i := range s.Claims {
		if c := &s.Claims[i]; c.Over && c.Mode == counter.Enforce && (c.Refusal != "" || !hasQueue(c)) {
			return false
		}
	}
	return true
}

func retryIn(denied *claim.Claim) time.Duration {
	if denied.Kind == counter.Slots {
		return slotPoll
	}
	return min(account.DenialLife, max(time.Millisecond, denied.RetryAfter))
}
