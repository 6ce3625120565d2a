package enforcer

import (
	"time"

	"quotaledger/enforcer/internal/allowance"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

const (
	// denialLife is short so that a refund at another enforcer, or a top-up, shows soon.
	denialLife = 200 * time.Millisecond
	// unprovenLife spares a recovering Redis a call for each check.
	unprovenLife = 100 * time.Millisecond
	// spendMargin leaves a check the time to stamp its entry before the lease expires.
	spendMargin = 5 * time.Millisecond
	// An account that comes back within quietGap is likely enough to come again within a lease's life
	// that quietNeeds are worth leasing: giving them back, in bulk, costs Redis far less than another take.
	quietGap   = 3 * time.Second
	quietNeeds = 4
	// Such leases are mostly unspent, so those of all enforcers may hold only one part in so many of what is left.
	quietParts = 16
)

// account is what the enforcer holds for one account and window. Its shard's lock guards all of it but the tally.
type account struct {
	key          accountKey
	shard        *shard
	newer, older *account

	shape shape
	view  view
	lease grant
	// spare is what waits to be given back, and holding says that the shard lists the account for that.
	spare   []counter.Change
	holding bool
	// refunds counts what was given back or settled, so that a denial from before one is not cached.
	refunds uint32
	denial  denial
	demand  demand
	// flight is the take that is fetching a lease, and scarce says that the last one got none.
	flight        *flight
	scarce        bool
	unprovenUntil policy.Instant

	// tally is guarded by the journal's order.
	tally tally
}

type accountKey struct {
	ledger.AccountWindow
	kind counter.Kind
}

// shape is the numbers that a lease or a denial holds under.
type shape struct {
	terms      policy.Terms
	max, burst int64
	period     time.Duration
	split      bool
	opening    policy.Share
}

func shapeOf(cl *counter.Claim) shape {
	return shape{terms: cl.Terms, max: cl.Max, burst: cl.Burst, period: cl.Period, split: cl.Split, opening: cl.Share}
}

// view is the counter as Redis last described it.
type view struct {
	at, reset       policy.Instant
	cap, used       int64
	granted, repaid int64
	// share is what a split account was last counted against. It is set, like cap, whenever the shape changes.
	share policy.Share
	// freed is the part of used that has left the lease unspent since.
	freed int64
	// alone is the part of used that this enforcer admitted without Redis.
	alone int64
	// outdated says that the numbers or the counter are known to have changed.
	outdated bool
	// inherited says that the fallback counter has been brought down to this view.
	inherited bool
}

// grant is units that a counter gave.
type grant struct {
	units       int64
	epoch       ledger.Epoch
	at, expires policy.Instant
}

// denial says that a need, and so any larger one, does not fit.
type denial struct {
	need         int64
	until, retry policy.Instant
}

// demand is the units asked for in this span of a lease's life and in the one before.
type demand struct {
	since             policy.Instant
	current, previous int64
	// last is when units were last asked for, and gap the time since the check before.
	last policy.Instant
	gap  time.Duration
}

func (d *demand) add(now policy.Instant, units int64) {
	switch age := now.Sub(d.since); {
	case age >= 2*counter.GrantLife:
		d.since, d.current, d.previous = now, 0, 0
	case age >= counter.GrantLife:
		d.since, d.current, d.previous = d.since.Add(counter.GrantLife), 0, d.current
	}
	if units > 0 {
		d.current, d.last, d.gap = min(policy.MaxUnits, d.current+units), now, now.Sub(d.last)
	}
}

// wish is the lease to ask for on top of a need: a little less than the last second's other checks
// asked for, so that it is usually spent before it expires, in whole needs.
func (a *account) wish(now policy.Instant, need int64, enforcers int) int64 {
	d := &a.demand
	overlap := int64(min(counter.GrantLife, max(0, counter.GrantLife-now.Sub(d.since))) * 64 / counter.GrantLife)
	others := max(0, d.current+d.previous*overlap/64-need)
	needs := (others - others/8) / need
	if d.gap < quietGap && (a.view.cap-a.used())/need >= quietNeeds*quietParts*int64(enforcers) {
		needs = max(needs, min(quietNeeds, policy.MaxUnits/need))
	}
	return needs * need
}

// draw decides a claim from the lease or a cached answer, if it can.
func (a *account) draw(cl *claim, now policy.Instant) {
	a.reshape(cl)
	least := max(1, cl.Need)
	switch {
	case !cl.leasable:
	case a.lease.units >= least && now.Add(spendMargin) < a.lease.expires:
		a.lease.units -= cl.Need
		cl.source, cl.grant = fromLease, a.lease
		cl.grant.units = cl.Need
	case cl.Need == 0 && !cl.gate && a.fresh(now):
		cl.source = fromCache
	case now < a.denial.until && least >= a.denial.need && cl.Mode != counter.Force:
		cl.source, cl.over = fromCache, true
		cl.retryAfter = a.denial.retry.Sub(now)
	}
	a.describe(cl, now)
}

// reshape drops what was granted or denied under other numbers.
func (a *account) reshape(cl *claim) {
	s := shapeOf(&cl.Claim)
	if s == a.shape {
		return
	}
	a.endLease()
	wasSplit := a.shape.split
	a.shape, a.denial, a.view.outdated = s, denial{}, true
	switch cl.Kind {
	case counter.Quota:
		a.view.cap = a.seen().Cap(cl.Terms)
	case counter.Bucket:
		a.view.cap = cl.Burst
	default:
		a.view.cap = cl.Max
	}
	if cl.Split {
		if a.view.at == 0 || !wasSplit {
			a.view.share = cl.Share
		}
		a.view.cap = a.view.share.Of(a.view.cap)
	}
}

func (a *account) fresh(now policy.Instant) bool {
	return !a.view.outdated && now.Sub(a.view.at) < counter.GrantLife
}

// used leaves out what this enforcer took and did not spend.
func (a *account) used() int64 { return max(0, a.view.used-a.lease.units-a.view.freed) }

func (a *account) seen() allowance.Seen {
	return allowance.Seen{At: a.view.at, Used: max(0, a.used()-a.view.alone), Granted: a.view.granted, Repaid: a.view.repaid}
}

func (a *account) describe(cl *claim, now policy.Instant) {
	cl.fresh, cl.cap, cl.reset = a.fresh(now), a.view.cap, a.view.reset
	cl.remaining = max(0, a.view.cap-a.used())
	if cl.Kind != counter.Quota && now > a.view.reset && !cl.fresh {
		cl.remaining = cl.cap
	}
}

// observe takes in a result, unless a later one came first.
func (a *account) observe(r *counter.Result, at policy.Instant, alone int64) {
	if at < a.view.at && a.view.at.Sub(at) < counter.GrantLife {
		return
	}
	a.view = view{at: at, reset: r.Reset, cap: r.Cap, used: r.Used, granted: r.Granted, repaid: r.Repaid, share: r.Share, alone: alone}
	for i := range a.spare {
		a.view.freed += a.spare[i].Units
	}
}

// keep adds unspent units, granted under the account's present shape, to the lease.
func (a *account) keep(g grant) {
	if g.units <= 0 {
		return
	}
	switch lease := a.lease; {
	case lease.units == 0:
	case lease.epoch == g.epoch && (a.key.kind == counter.Quota || lease.at == g.at):
		// A later grant in the same epoch shows that there was no seal in between, so its expiry
		// is safe for the earlier units too.
		g.units, g.at, g.expires = g.units+lease.units, max(g.at, lease.at), max(g.expires, lease.expires)
	case lease.at > g.at:
		a.discard(a.claim(), g, 0)
		return
	default:
		a.endLease()
	}
	a.lease = g
	a.shard.hold(a)
}

// takeBack undoes what a claim got from the lease or from Redis.
func (a *account) takeBack(cl *counter.Claim, g grant, leasable bool, slot uint64) {
	if leasable && a.shape == shapeOf(cl) {
		a.keep(g)
	} else {
		a.discard(a.claimOf(shapeOf(cl)), g, slot)
	}
}

func (a *account) endLease() {
	a.discard(a.claim(), a.lease, 0)
	a.lease = grant{}
}

// lapsed reports that the lease is not worth returning: its window has forgotten the units, or they
// were a sliver of a bucket that was all but empty.
func (a *account) lapsed(now policy.Instant) bool {
	v := &a.view
	if a.key.kind == counter.Quota || v.outdated || v.at != a.lease.at || v.reset > now {
		return false
	}
	return a.key.kind != counter.Bucket || v.reset.Sub(v.at) < counter.GrantLife/8 && a.lease.units <= v.cap/64
}

func (a *account) discard(under counter.Claim, g grant, slot uint64) {
	if g.units <= 0 {
		return
	}
	a.view.freed += g.units
	a.spare = append(a.spare, counter.Change{Claim: under, Units: g.units, Epoch: g.epoch, At: g.at, Slot: slot})
	a.shard.hold(a)
}

func (a *account) claim() counter.Claim { return a.claimOf(a.shape) }

func (a *account) claimOf(s shape) counter.Claim {
	return counter.Claim{Kind: a.key.kind, AccountWindow: a.key.AccountWindow, Max: s.max, Burst: s.burst, Period: s.period, Split: s.split, Share: s.opening}
}

// refunded drops a cached denial, after units went back to the counter.
func (a *account) refunded() {
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	a.refunds++
	a.denial, a.view.outdated = denial{}, true
}
