// Package take decides a check's claims, all or nothing. It tries the accounts in memory, then the
// counters in this process or in Redis, and hands what Redis cannot decide to package degrade.
//
// Units that a check holds are either recorded in its entry, or given back by Release. The package
// writes no entry itself.
package take

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"quotaledger/enforcer/internal/account"
	"quotaledger/enforcer/internal/claim"
	"quotaledger/enforcer/internal/clock"
	"quotaledger/enforcer/internal/degrade"
	"quotaledger/enforcer/internal/lease"
	"quotaledger/enforcer/internal/link"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// These become the detail of an `unavailable` answer, as the link's errors do.
var (
	errUnproven = errors.New("an unproven Redis, which waits for a reconciler")
	errSkewed   = errors.New("no grant from Redis that could be recorded before it expired")
)

// Taker decides claims. It is safe for concurrent use.
type Taker struct {
	Accounts *account.Table
	Links    *link.Regions
	// Local counts the limits whose scope is this enforcer.
	Local    *counter.Memory
	Degraded *degrade.Decider
	Time     *clock.Stream
	History  *policy.History
	// Random names slots.
	Random func() uint64
	// SealEvery is that of counter.Take.
	SealEvery time.Duration

	unanswered unanswered
}

// Check is a check's claims, and how far it has got with Redis.
type Check struct {
	claim.Set
	attempt
	// keySent says that an abandoned attempt made a counter remember the idempotency key. Sending the
	// key again would make the check a repeat of itself.
	keySent bool
	// unanswered says that an abandoned attempt made a take that got no answer, and so may have run.
	unanswered bool
	// sent is the last take that was answered, whose memory the next may use. It is kept from one check to the next.
	sent *account.Take
}

// attempt is what a check forgets when it is matched again.
type attempt struct {
	// away is why the enforcer's own Redis is not asked again, or nil.
	away   error
	budget link.Budget
	// keyRemembered says that this attempt made a counter remember the idempotency key.
	keyRemembered bool
	// keyInDoubt says that a take with the key got no answer, and so may have done that.
	keyInDoubt bool
}

// Reset forgets the last check, and drops what pointed into its request.
func (c *Check) Reset() {
	if clear(c.Parts); c.sent != nil {
		c.sent.Forget()
	}
	c.Parts, c.Options, c.Queued, c.keySent, c.unanswered = c.Parts[:0], claim.Options{}, claim.Queued{}, false, false
}

// Begin starts an attempt, after each match.
func (c *Check) Begin() {
	if c.attempt = (attempt{}); !c.unanswered {
		return
	}
	for i := range c.Claims {
		c.Claims[i].Unanswered = true
	}
	if c.Options.Happened {
		c.AvoidRedis() // It needs no answer, and a second take could count it twice.
	}
}

// AvoidRedis makes this attempt do without Redis, because earlier ones' grants expired before they were recorded.
// Usage that has happened does without leases too, so that it holds no grant that can expire.
func (c *Check) AvoidRedis() {
	c.away = errSkewed
	for i := range c.Claims {
		c.Claims[i].Leasable = c.Claims[i].Leasable && !c.Options.Happened
	}
}

// KeyRemembered reports that a counter will call the caller's retry a repeat, and take no units for it.
func (c *Check) KeyRemembered() bool { return c.keyRemembered }

// KeyMayBeRemembered is KeyRemembered, or that a take with the key got no answer.
func (c *Check) KeyMayBeRemembered() bool { return c.keyRemembered || c.keyInDoubt }

// Abandon ends an attempt that will not be recorded. Release must follow, and gets a fresh timeout for Redis.
func (c *Check) Abandon() {
	c.keySent, c.budget = c.keySent || c.keyRemembered, link.Budget{}
	for i := range c.Claims {
		c.unanswered = c.unanswered || c.Claims[i].Unanswered
	}
}

// FromMemory draws on leases and cached answers, and reports whether that settles the check: every claim
// is decided, or one refuses it and the others have numbers fresh enough for the answer.
func (t *Taker) FromMemory(c *Check) bool {
	decided, described := true, true
	for i := range c.Claims {
		cl := &c.Claims[i]
		cl.State = t.Accounts.Draw(&cl.Ask, c.Now, &cl.Result)
		decided = decided && cl.Decided()
		described = described && (cl.Decided() || cl.Fresh)
	}
	return decided || described && c.Denier() != nil
}

// Describe fills each claim's status from memory, and decides nothing.
func (t *Taker) Describe(c *Check) {
	for i := range c.Claims {
		cl := &c.Claims[i]
		cl.State, cl.Status = t.Accounts.Describe(&cl.Claim, c.Now)
	}
}

// FromCounters decides the claims that FromMemory could not, with a take for each stage. Once one
// refuses the check, the later stages are only looked at.
func (t *Taker) FromCounters(ctx context.Context, c *Check) {
	// A grant from Redis would expire before the stream's next stamp.
	if c.away == nil && t.Time.Lead() > counter.GrantLife/2 {
		c.away = errSkewed
	}
	c.Slot = newSlot(&c.Set, t.Random)
	stages, key := stagesOf(&c.Set), ""
	if c.Options.IdempotencyKey != "" && !c.keySent {
		key = c.KeyScope()
	}
	// Only the last take has the key. So it is asked first, or an earlier take could refuse a repeat.
	c.Repeat = key != "" && len(stages) > 1 && t.knowsKey(ctx, c, stages[len(stages)-1], key)
	for i, stage := range stages {
		take := counter.Take{Look: c.Repeat || c.Denier() != nil, Slot: c.Slot}
		if take.Look {
			stage = slices.DeleteFunc(stage, func(cl *claim.Claim) bool { return cl.Fresh })
		} else if i == len(stages)-1 {
			take.Key = key
		}
		switch {
		case len(stage) == 0:
		case stage[0].Local:
			c.takeLocally(ctx, t.Local, stage, take)
		default:
			t.takeFromRedis(ctx, c, stage, take)
		}
	}
	if c.Repeat {
		t.allowRepeat(ctx, c)
	}
}

// takeLocally decides a stage by counters in this process.
func (c *Check) takeLocally(ctx context.Context, memory *counter.Memory, stage stage, take counter.Take) {
	take.Claims = stage.counterClaims(&c.Set, nil)
	outcome, err := memory.Take(ctx, take)
	for i, cl := range stage {
		switch {
		case err != nil:
			cl.Source, cl.Over, cl.Refusal, cl.Cause = account.FromLocal, true, err.Error(), ledgerv1.DenialCause_DENIAL_CAUSE_FAULT
			if cl.Kind == counter.Quota && cl.Mode == counter.Force && !take.Look {
				// The claim refuses nothing, so the ledger must have its units although no counter does.
				cl.Grant = lease.Grant{Units: max(0, cl.Need), At: c.Now, Expires: c.Now.Add(counter.GrantLife)}
			}
		case take.Look:
			cl.Observe(&outcome.Results[i], 0)
		default:
			cl.Accept(&outcome.Results[i], 0, outcome.Now, account.FromLocal)
		}
	}
	if err == nil {
		c.noteKey(&take, &outcome)
	}
}

// newSlot names a check's slots. The repeats of a keyed check share them, so any of their tickets frees them.
func newSlot(s *claim.Set, random func() uint64) uint64 {
	for i := range s.Claims {
		switch {
		case s.Claims[i].Kind != counter.Slots:
		case s.Options.IdempotencyKey != "":
			return xxhash.Sum64String(s.KeyScope())
		default:
			return random()
		}
	}
	return 0
}

// knowsKey asks the stage's counters whether they remember an idempotency key, and takes nothing.
func (t *Taker) knowsKey(ctx context.Context, c *Check, stage stage, key string) bool {
	look := counter.Take{Look: true, Key: key}
	if stage[0].Local {
		look.Claims = stage.counterClaims(&c.Set, nil)
		outcome, err := t.Local.Take(ctx, look)
		return err == nil && outcome.Repeat
	}
	sent, _ := t.send(ctx, c, stage, look)
	return sent != nil && sent.Outcome.Repeat
}

func (c *Check) noteKey(take *counter.Take, outcome *counter.Outcome) {
	if take.Key != "" {
		c.Repeat, c.keyRemembered = outcome.Repeat, outcome.Allowed && !outcome.Repeat && !outcome.Unproven && !take.Look
	}
}

// allowRepeat allows the check and takes nothing for it. Its charges are still recorded, under the key's
// name: the ledger keeps the earliest, and this may be the only one that it gets. Redis holds the units
// already, in an epoch that is not known here.
func (t *Taker) allowRepeat(ctx context.Context, c *Check) {
	t.Release(ctx, c)
	for i := range c.Claims {
		cl := &c.Claims[i]
		cl.Source, cl.Over, cl.Refusal, cl.Grant = account.FromRedis, false, "", lease.Grant{At: c.Now}
		if cl.Kind == counter.Quota {
			cl.Grant.Epoch = ledger.UnconfirmedUntil(t.Time.Now().Add(counter.GrantLife))
		}
		if cl.Local {
			cl.Source = account.FromLocal
		}
	}
}
