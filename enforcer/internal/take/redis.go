package take

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"quotaledger/enforcer/internal/account"
	"quotaledger/enforcer/internal/claim"
	"quotaledger/enforcer/internal/link"
	"quotaledger/internal/skew"
	"quotaledger/ledger/counter"
)

// maxLeaseWaits is how many takes of other checks a check waits for before it makes its own.
const maxLeaseWaits = 3

// takeFromRedis decides a stage by a take, and by allowances where Redis gave no answer.
func (t *Taker) takeFromRedis(ctx context.Context, c *Check, stage stage, take counter.Take) {
	if !take.Look {
		stage = t.awaitLeases(ctx, c, stage)
		take.Look = c.Denier() != nil
	}
	t.returnBeforeCredit(ctx, c, stage)
	sent, asked := t.send(ctx, c, stage, take)
	if sent != nil && !take.Look && !sent.Outcome.Allowed && t.returnShortLeases(ctx, c, sent) {
		sent, asked = t.send(ctx, c, stage, take)
	}
	if sent != nil {
		for i, cl := range asked {
			switch r := &sent.Outcome.Results[i]; {
			case r.Unproven:
			case take.Look:
				cl.Observe(r, sent.Unspent(i))
			default:
				cl.Accept(r, sent.Unspent(i), sent.Outcome.Now, account.FromRedis)
			}
		}
		c.noteKey(&take, &sent.Outcome)
	}
	for _, cl := range stage {
		if !cl.Decided() && !take.Look && !c.Repeat && c.Denier() == nil {
			t.Degraded.Decide(ctx, &c.Set, cl, t.whyUndecided(c, cl))
		}
	}
}

func (t *Taker) whyUndecided(c *Check, cl *claim.Claim) error {
	if cl.Home != "" {
		return t.Links.Away(cl.Home)
	}
	return cmp.Or(c.away, errUnproven)
}

// awaitLeases waits for the takes that other checks have under way for the same accounts, and returns
// the claims that their leases did not cover.
func (t *Taker) awaitLeases(ctx context.Context, c *Check, stage stage) stage {
	for waits := 0; ; waits++ {
		var fetched <-chan struct{}
		now := t.Time.Now()
		stage = slices.DeleteFunc(stage, func(cl *claim.Claim) bool {
			if pending := cl.State.Redraw(&cl.Ask, now, &cl.Result); pending != nil {
				fetched = pending
			}
			return cl.Decided()
		})
		if fetched == nil || waits == maxLeaseWaits || c.away != nil || c.Denier() != nil {
			return stage
		}
		timer := time.NewTimer(t.Links.Own.Left(ctx, &c.budget))
		select {
		case <-fetched:
			timer.Stop()
		case <-timer.C:
			c.away = c.budget.Spent()
		}
	}
}

// returnBeforeCredit gives back the ended leases of accounts with credit. The take may advance their positions, which
// seals their counters, and then only a true up would recover the units.
func (t *Taker) returnBeforeCredit(ctx context.Context, c *Check, stage stage) {
	var back account.Returns
	for _, cl := range stage {
		if cl.Credit.History != nil && c.away == nil && !t.Links.Own.BreakerOpen() {
			back.Collect(cl.State)
		}
	}
	t.giveBack(ctx, c, back)
}

// returnShortLeases gives back what the enforcer holds of the accounts that did not fit, since that may
// be all that the take lacked. It reports whether the take is worth sending again.
func (t *Taker) returnShortLeases(ctx context.Context, c *Check, denied *account.Take) bool {
	back := denied.EndShortLeases()
	t.giveBack(ctx, c, back)
	return len(back.Changes) > 0 && t.Links.Own.Left(ctx, &c.budget) > 0
}

// send makes a take in the stage's region. It returns the answered take and the claims that it was for,
// or nil if Redis was not asked or did not answer. The take is valid until the check's next.
func (t *Taker) send(ctx context.Context, c *Check, stage stage, take counter.Take) (*account.Take, stage) {
	if len(stage) > 0 && stage[0].Home != "" {
		return t.sendHome(ctx, c, stage, take), stage
	}
	own := t.Links.Own
	// A keyed take leaves nothing out, or Redis would remember the key of a check that it had seen only a part of.
	if take.Key == "" && !own.Proven() {
		stage = slices.DeleteFunc(slices.Clone(stage), func(cl *claim.Claim) bool { return cl.State.Unproven(c.Now) })
	}
	if len(stage) == 0 {
		return nil, nil
	}
	if c.away == nil {
		c.away = own.Admits(ctx, &c.budget)
	}
	if c.away != nil {
		return nil, nil
	}
	sent := t.newTake(c, stage, take)
	if c.away = t.call(ctx, own, &c.budget, sent, sent.KeepOrphaned); c.away != nil {
		c.gotNoAnswer(stage, take)
		return nil, nil
	}
	c.sent = sent
	return sent, stage
}

// sendHome is send for another region. It has a budget of its own, and its failure says nothing of this region's Redis.
func (t *Taker) sendHome(ctx context.Context, c *Check, stage stage, take counter.Take) *account.Take {
	var budget link.Budget
	home := t.Links.To(stage[0].Home)
	if home == nil || errors.Is(c.away, errSkewed) || home.Admits(ctx, &budget) != nil {
		return nil
	}
	sent := t.newTake(c, stage, take)
	if t.call(ctx, home, &budget, sent, func() { home.GiveBack(ctx, sent.Taken()) }) != nil {
		c.gotNoAnswer(stage, take)
		return nil
	}
	return sent
}

// newTake adds to each claim what the enforcer admitted to it without Redis, and its wish for a lease.
func (t *Taker) newTake(c *Check, stage stage, take counter.Take) *account.Take {
	sent, allowances := c.sent, t.Degraded.Allowances
	if c.sent = nil; sent == nil {
		sent = new(account.Take)
	}
	take.Claims, take.SealEvery = stage.counterClaims(&c.Set, sent.Request.Claims), t.SealEvery
	sent.Begin(take)
	now, enforcers := t.Time.Now(), allowances.Enforcers()
	for i, cl := range stage {
		var degraded int64
		if cl.Kind == counter.Quota {
			debt := allowances.Debt(cl.AccountWindow)
			take.Claims[i].Owed, take.Claims[i].OwedAt, degraded = debt.Owed, debt.OwedAt, debt.Spent
			take.Claims[i].Previous = t.previousOf(cl, now)
		}
		sent.Join(i, cl.State, cl.Leasable, degraded, now, enforcers)
	}
	return sent
}

// call sends a take and finishes it. orphaned deals with what was taken, if the check could not wait for the reply.
func (t *Taker) call(ctx context.Context, to *link.Link, budget *link.Budget, sent *account.Take, orphaned func()) error {
	if sent.Request.Key != "" {
		// A keyed take keeps its units in Redis, which will call the caller's retry a repeat and take none for it.
		orphaned = nil
	}
	return to.Call(ctx, budget, func(ctx context.Context, counters counter.Counters) (err error) {
		began := t.Time.Corrected()
		sent.Outcome, err = counters.Take(ctx, sent.Request)
		if err == nil && (skew.Ahead(began, sent.Outcome.Now) || skew.Ahead(sent.Outcome.Now, t.Time.Corrected())) {
			// Redis's clock has jumped since the last renewal, so its counters may have expired.
			err = errors.Join(link.ErrClock, counters.GiveBack(ctx, sent.Taken()))
		}
		if err == nil {
			if sent.Outcome.Unproven {
				to.SawUnproven()
			}
			for i := range sent.Request.Claims {
				if asked := &sent.Request.Claims[i]; asked.Owed > 0 {
					t.Degraded.Allowances.TruedUp(asked.AccountWindow, sent.Outcome.Results[i].TruedUp)
				}
			}
		}
		sent.Finish(err == nil)
		return err
	}, orphaned)
}
