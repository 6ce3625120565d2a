package counter

import (
	"context"
	"fmt"
	"time"

	"quotaledger/ledger"
	"quotaledger/policy"
)

const (
	// GrantLife is how long after a take, or after a renewal of a lease that lasts, its units may be spent. A true
	// up waits that long after its seal, so enforcers and reconcilers must agree on it: it is not a setting.
	GrantLife = time.Second
	// KeyLife is how long an idempotency key is remembered.
	KeyLife = 10 * time.Minute
	// MaxClaims is the most claims in one take or settlement.
	MaxClaims = 1024
)

// Counters is what an enforcer needs of Redis or Memory. After an error the outcome is unknown, and
// the call must not be repeated. No argument is read after a call returns.
type Counters interface {
	// Take spends from every claim or from none.
	Take(ctx context.Context, take Take) (Outcome, error)
	// GiveBack returns unspent units and frees slots, of any number of tenants.
	GiveBack(ctx context.Context, returns []Change) error
	// Settle applies a ticket's changes, and reports false if the ticket was settled before.
	Settle(ctx context.Context, settlement Settlement) (bool, error)
	// Renew registers an enforcer's streams, and tells it the time and whether Redis is proven.
	Renew(ctx context.Context, renewal Renewal) (Pulse, error)
}

// Kind is how a limit counts.
type Kind uint8

// The kinds of limit.
const (
	Quota Kind = iota
	// Bucket is a GCRA rate.
	Bucket
	// Sliding admits at most Max in any span of Period.
	Sliding
	// Fixed admits at most Max in each Period counted from 1970.
	Fixed
	// Slots is concurrency. A take holds one slot, whatever it needs above 0.
	Slots
)

// Mode is what happens to a claim that does not fit.
type Mode uint8

// The modes of a claim.
const (
	// Enforce denies the whole take.
	Enforce Mode = iota
	// Force spends anyway: for soft limits, and for usage that has already happened.
	Force
	// Shadow spends nothing from this claim, and lets the others go on.
	Shadow
	// Either is Shadow, except that the take is denied if none of its Either claims fits.
	Either
)

// Claim asks one account for units.
//
// A tenant's max_share of a shared limit is a second claim in the same take, with the lower
// number and a Subject that also names the tenant.
type Claim struct {
	Kind Kind
	Mode Mode
	// Split says that the limit is divided among regions. The numbers below are then those of the whole
	// limit, and this region counts against its share of them. Like a quota, a split claim needs a
	// proven bucket.
	Split bool
	// Share is this region's opening share of a split limit. It applies until a Put stores another.
	Share policy.Share
	// The Window is for quotas only.
	ledger.AccountWindow

	// Need is what the check costs. A Need of 0 only reads the account, and a negative one is a refund.
	Need int64
	// Wish is how many units the enforcer would like as a lease, on top of Need. The take grants at
	// most a small fraction of what remains.
	Wish int64
	// Lasting asks for that lease to last; see lease.go.
	Lasting bool

	// Terms give a quota its cap.
	Terms policy.Terms
	// Ceiling lowers that cap, with its top-ups and its credit.
	Ceiling policy.Ceiling
	// Owed is what this enforcer admitted to a quota without Redis. The counter does not hold those
	// units yet, so they are added to its usage until it is trued up past OwedAt.
	Owed int64
	// OwedAt is when the last of Owed was admitted.
	OwedAt policy.Instant
	// Previous, if set, lets a take read what the window repays from the counter of the window before.
	Previous *Previous
	// Credit, if set, lets a quota draw on the account's lasting grants.
	Credit policy.Credit

	// Max is a rate's units in each Period, or the number of slots.
	Max int64
	// Period is a rate's span, or how long a slot is held.
	Period time.Duration
	// Burst is a bucket's size.
	Burst int64
}

// Take is the claims of one check. They name distinct accounts of one tenant; shared limits, whose
// tenant is empty, go in a take of their own.
type Take struct {
	Claims []Claim
	// Look answers as a take would, and changes no count.
	Look bool
	// Balances asks for the Balance of each claim that has credit, which costs a further read.
	Balances bool
	// Key makes a repeat of an allowed take, on the same accounts and windows, spend nothing for
	// KeyLife. A keyed take gets no lease. It is not remembered while a quota is unproven.
	Key string
	// Slot names the slots that the take holds. It is random, and goes in the ticket.
	Slot uint64
	// SealEvery is how often the caller expects a counter to be sealed. A quota's lease lasts no longer than until then.
	SealEvery time.Duration
}

// Outcome is the answer to a take.
type Outcome struct {
	// Now is the store's clock when the take ran.
	Now policy.Instant
	// Allowed is false if an enforced claim did not fit. Then nothing was spent.
	Allowed bool
	// Repeat means that the Key was remembered: the take is allowed, and spent nothing.
	Repeat bool
	// Unproven means that the tenant's bucket is not proven, so the quotas and split claims were left
	// out and the enforcer must decide them. Other rates and slots were taken as usual.
	Unproven bool
	// Results has one element for each claim.
	Results []Result
}

// Result is one account after a take.
type Result struct {
	// Fits reports whether there was room for Need, whatever the mode.
	Fits bool
	// Unproven marks a claim that was left out. It Fits, and every other field is zero.
	Unproven bool
	// Taken is Need plus any lease, or 0. For a refund it is negative, and no more than was used.
	Taken int64
	// Expires is the last instant that an entry spending Taken may be stamped with.
	Expires policy.Instant
	// Until, if set, is how far renewals may put Expires off.
	Until policy.Instant
	// Cap is a quota's cap, a bucket's size, or Max.
	Cap int64
	// Used includes Taken, every enforcer's leases, and Owed while that counts.
	Used int64
	// Remaining is Cap less Used, and never negative.
	Remaining int64
	// Reset is when the window ends, a rate is whole again, or the first slot expires.
	Reset policy.Instant
	// RetryAfter is how long until Need would fit, if it did not. A Need above Cap waits a whole Period.
	// For a Need of 0 with nothing remaining, it is how long until something does.
	RetryAfter time.Duration
	// Share is what a split claim was counted against. Cap is already divided by it.
	Share policy.Share

	// The fields below are for quotas only.

	// Epoch is the life of the counter that granted Taken. It is 0 for a repeat, and for a Look at a
	// missing counter.
	Epoch ledger.Epoch
	// TruedUp is the watermark of the counter's last true up.
	TruedUp policy.Instant
	// Granted is the top-ups that Cap includes.
	Granted int64
	// Credit is what lasting grants add to the whole quota's cap, whether it is spent or not.
	Credit int64
	// Offset is in both Cap and Used: what this region had used of a split quota when a grant last expired.
	Offset int64
	// Balance is set only if the take asked for it.
	Balance *Balance
	// Repaid is what Cap was lowered by, to repay an earlier window's borrowing.
	Repaid int64
	// RepaidKnown is false until that window is complete. Until then Repaid is an estimate; see debt.go.
	RepaidKnown bool
}

// Change alters what an earlier take spent. For slots it frees Slot, whatever Units is.
type Change struct {
	// Claim names the account and gives a rate's numbers. Its Mode, Need, Wish, Terms and Owed are not read.
	Claim Claim
	// Units is what GiveBack returns. For Settle it is the real usage less the estimate.
	Units int64
	// Epoch is the take's Result.Epoch. A quota is refunded only in that epoch.
	Epoch ledger.Epoch
	// At is the take's Outcome.Now. A window refunds only units that it still counts.
	At policy.Instant
	// Slot is the take's Slot.
	Slot uint64
}

// Settlement is the changes of one ticket. They may mix a tenant's limits with shared ones.
type Settlement struct {
	// Ticket is the id of the decision that gave the ticket out.
	Ticket string
	// Tenant is the ticket's tenant, which decides where the ticket is remembered.
	Tenant string
	// Until is when the ticket expires. It is remembered that long.
	Until policy.Instant
	// Journaled is no later than when the settlement was written. Usage above the estimate is added to a counter that
	// has been sealed since the take, unless a repair after this may have brought it from the ledger. With 0 it never is.
	Journaled policy.Instant
	Changes   []Change
}

// Renewal is what an enforcer tells Redis twice a second, from before its first take.
type Renewal struct {
	// Enforcer is the name of the enforcer.
	Enforcer string
	// Live is the stream that the enforcer writes. It counts as one enforcer alive.
	Live string
	// Unshipped is its older streams that Kafka does not have in full.
	Unshipped []string
	// Shipped is streams that are closed and wholly in Kafka. Their enforcer stops counting as alive.
	Shipped []string
	// Drained, if set, says that Kafka has all of the live stream, which is refusing entries, and that
	// none will be stamped before this instant. It stands in for the heartbeats that cannot be written.
	Drained policy.Instant
	// Clock is the time on the caller's machine, or 0 if it has no opinion. A store whose own clock is
	// far from every caller's, or has run backwards, becomes unproven.
	Clock policy.Instant
	// Recalls says that the enforcer's takes recall leases, and asks for the recalls.
	Recalls bool
	// ClockOnly says that the caller has no use for Proven, which then covers only some of the buckets.
	ClockOnly bool
}

// Pulse is the answer to a renewal.
type Pulse struct {
	// Now is the store's clock.
	Now policy.Instant
	// Agreed is the store's time when a caller's Clock last agreed with it. It is 0 unless Clock was set.
	Agreed policy.Instant
	// Enforcers is how many renewed a live stream in the last few seconds.
	Enforcers int
	// Proven reports whether every bucket has a current marker.
	Proven bool
	// Recalls is nil if no lease may last: they were not asked for or could not all be read, or a process
	// that makes none is running.
	Recalls *Recalls
	// Rest is how far apart heartbeats may be while the region rests, and 0 while it is awake.
	Rest time.Duration
}

// Registry is the streams that enforcers have renewed.
type Registry struct {
	// Now is the store's clock when the registry was read.
	Now policy.Instant
	// Since is when the registry was first used after Redis last restarted, failed over or was flushed.
	// A stream's silence counts from no earlier, and until enforcers have had time to renew, some may be missing.
	Since policy.Instant
	// Streams is sorted by name. A stream stays for an hour after its last renewal.
	Streams []Registration
}

// Registration is a stream's last renewal.
type Registration struct {
	Stream, Enforcer string
	// First is the stream's earliest renewal that this Redis knows of.
	First policy.Instant
	// Renewed is its latest.
	Renewed policy.Instant
	// Live is false for a stream that is only being shipped.
	Live bool
	// Drained is that of the latest renewal.
	Drained policy.Instant
}

func (t *Take) validate() error {
	if len(t.Claims) > MaxClaims {
		return fmt.Errorf("a take has %d claims; the most is %d", len(t.Claims), MaxClaims)
	}
	for i := range t.Claims {
		c := &t.Claims[i]
		if err := c.validate(); err != nil {
			return err
		}
		if c.Tenant != t.Claims[0].Tenant {
			return fmt.Errorf("a take mixes %s with %s; make one take for each tenant", t.Claims[0].Account, c.Account)
		}
		for j := range i {
			if other := &t.Claims[j]; other.Kind == c.Kind && other.AccountWindow == c.AccountWindow {
				return fmt.Errorf("a take claims %s twice; add the claims up", c.Account)
			}
		}
	}
	return nil
}

func (c *Claim) validate() error {
	switch {
	case c.Kind > Slots || c.Mode > Either:
		return fmt.Errorf("the claim on %s has an unknown kind or mode", c.Account)
	case c.Kind != Quota && c.Period < time.Microsecond:
		return fmt.Errorf("the claim on %s has no period", c.Account)
	case max(c.Need, -c.Need, c.Max, c.Burst) > policy.Unbounded || min(c.Wish, c.Owed, c.Max, c.Burst, c.Ceiling.Units) < 0 || c.Share < 0 || c.Share > policy.Whole:
		return fmt.Errorf("the claim on %s has a number out of range", c.Account)
	}
	return nil
}

func validateChanges(changes []Change) error {
	for i := range changes {
		if c := &changes[i].Claim; c.Kind != Slots {
			if err := c.validate(); err != nil {
				return err
			}
		}
	}
	return nil
}

// need is Need as it is counted: a take holds one slot or none.
func (c *Claim) need() int64 {
	if c.Kind == Slots {
		return max(0, min(1, c.Need))
	}
	return c.Need
}

// A lease is at most 1/64 of what remains of a quota, and 1/16 of what remains of a rate. A quota's
// fraction is the smaller because units that sit unspent in a lease are refused to callers who paid for
// them.
const (
	quotaLeaseParts = 64
	rateLeaseParts  = 16
)

// wish returns the claim's Wish, or 0 where no lease is given: for a keyed take, slots or a refund.
func (t *Take) wish(c *Claim) int64 {
	if t.Key != "" || c.Kind == Slots || c.Need < 0 {
		return 0
	}
	return min(c.Wish, policy.Unbounded-c.Need)
}
