// Package account is what an enforcer keeps in memory for each account and window: its lease, what Redis
// last said of it, a cached denial and its running tally. It answers the checks that need no store.
//
// It does no I/O and reads no clock. Every exported method takes the lock that it needs and releases it
// before it returns, so no caller can hold one while it waits for a store.
package account

import (
	"time"

	"quotaledger/enforcer/internal/allowance"
	"quotaledger/enforcer/internal/lease"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

const (
	// DenialLife is the longest that a denial is cached. It is short so that a refund at another
	// enforcer, or a top-up, shows soon.
	DenialLife = 200 * time.Millisecond
	// unprovenLife is how long Redis is not asked again after it called an account unproven. It spares
	// a recovering Redis a call for each check.
	unprovenLife = 100 * time.Millisecond
)

// State is one account and window in memory. Its shard's lock guards every field but key, shard and Tallies.
type State struct {
	// key owns its strings, so they stay valid after the request that made the account is answered.
	key   key
	shard *shard
	// hash is that of key, and sameHash the shard's next account that has it too.
	hash     uint64
	sameHash *State
	// newer and older link the shard's accounts in the order of their last use.
	newer, older *State

	// numbers are those that the lease, the view and the denial hold under.
	numbers numbers
	view    view
	lease   lease.Lease
	demand  lease.Demand
	denial  denial
	// unspent waits to be given back to Redis.
	unspent []counter.Change
	// holder is its place among its shard's holders, from 1. It has one while it has a lease or unspent units.
	holder uint32
	// refunds counts the times that units went back to the counter. A denial that was asked for
	// under a lower count is out of date, and must not be cached.
	refunds uint32
	// fetching is the one take that is under way for a lease, if any.
	fetching *Take
	// fetched is closed when that take ends. It is nil until a check waits for that.
	fetched chan struct{}
	// scarce says that the last take to ask for a lease got too little for another check, so that
	// waiting for the next is of no use.
	scarce bool
	// removed says that the table no longer has the account, so that no recall would find it.
	removed bool
	// unprovenUntil is when Redis may be asked again after it called the account unproven.
	unprovenUntil policy.Instant

	// Tallies are guarded by the journal: they are used only while an entry is being appended.
	Tallies Tallies
}

type key struct {
	ledger.AccountWindow
	kind counter.Kind
}

// numbers is the part of a claim that comes from the policy. A lease or a denial holds only while it is unchanged.
type numbers struct {
	terms      policy.Terms
	ceiling    policy.Ceiling
	max, burst int64
	period     time.Duration
	split      bool
	// opening is the region's share of a split account until Redis reports another.
	opening policy.Share
	// grants changes with each lasting grant and void. One that is dated in the past may leave the terms as they are.
	grants uint32
}

func numbersOf(claim *counter.Claim) numbers {
	return numbers{
		terms: claim.Terms, ceiling: claim.Ceiling, max: claim.Max, burst: claim.Burst, period: claim.Period, split: claim.Split, opening: claim.Share,
		grants: claim.Credit.Version,
	}
}

// view is the counter as Redis last described it.
type view struct {
	// at is the time of that reply, and 0 if there has been none.
	at, reset policy.Instant
	cap, used int64
	// granted includes credited, which is what lasting grants add to the cap.
	granted, credited, repaid int64
	// repaidKnown says that repaid came from the ledger, and is no longer an estimate.
	repaidKnown bool
	// share is what a split account was last counted against. It is set, like cap, whenever the numbers change.
	share policy.Share
	// freed is the part of used that has since left the lease without being spent.
	freed int64
	// degraded is the part of used that this enforcer admitted without Redis.
	degraded int64
	// outdated says that the numbers or the counter are known to have changed since.
	outdated bool
	// inherited says that the counter which stands in for Redis has been brought down to this view.
	inherited bool
}

// denial says that a need, and so any larger one, does not fit. The zero value denies nothing.
type denial struct {
	need int64
	// until is when the denial stops being cached.
	until policy.Instant
	// retry is when the need will fit.
	retry policy.Instant
}

// Status is an account's room, as an answer shows it.
type Status struct {
	Cap, Remaining int64
	// Reset is when the window ends, or a rate is whole again.
	Reset policy.Instant
	// Fresh says that the numbers are at most a second old.
	Fresh bool
	// Used may be more than Cap. It leaves out what this enforcer took and has not spent.
	Used int64
	// Granted, Credited and Repaid are what top-ups, lasting grants and repayment make of a quota's cap.
	Granted, Credited, Repaid int64
	// RegionShare is what a split account was counted against.
	RegionShare policy.Share
	// Offset is the part of Cap that stands for usage which Used leaves out.
	Offset int64
}

// Snapshot is a copy of what is known of an account's counter.
type Snapshot struct {
	// Used leaves out what this enforcer took and has not spent.
	Used int64
	// Seen is what an allowance is computed from.
	Seen allowance.Seen
	// RepaidKnown says that the counter has been told what its window repays.
	RepaidKnown bool
	// Share is this region's part of a split account.
	Share policy.Share
	// Claim names the account and its present numbers, without terms or a need.
	Claim counter.Claim
}

// Snapshot returns what is known of the counter now.
func (a *State) Snapshot() Snapshot {
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	return Snapshot{Used: a.used(), Seen: a.seen(), RepaidKnown: a.view.repaidKnown, Share: a.view.share, Claim: a.claimUnder(a.numbers)}
}

// Unproven reports that Redis has only just called the account unproven, and need not be asked yet.
func (a *State) Unproven(now policy.Instant) bool {
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	return now < a.unprovenUntil
}

// Inherit returns what last remained of a rate, for the counter that stands in for Redis. It reports
// true once for each reply from Redis, and only while that reply still binds.
func (a *State) Inherit(now policy.Instant) (remaining int64, first bool) {
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	first = !a.view.inherited && now < a.view.reset
	a.view.inherited = true
	return a.view.cap - a.used(), first
}

// RefundDegraded refunds units without Redis, but no more than were last seen used. It returns how many.
func (a *State) RefundDegraded(units int64) int64 {
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	units = min(units, a.used())
	a.view.freed += units
	return units
}

// UndoRefundDegraded takes back what RefundDegraded returned.
func (a *State) UndoRefundDegraded(units int64) {
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	a.view.freed -= units
}

// setNumbers drops what was granted or denied under other numbers than the claim's.
func (a *State) setNumbers(claim *counter.Claim) {
	n := numbersOf(claim)
	if n == a.numbers {
		return
	}
	a.endLease()
	wasSplit := a.numbers.split
	a.numbers, a.denial, a.view.outdated = n, denial{}, true
	switch claim.Kind {
	case counter.Quota:
		a.view.cap = claim.Ceiling.Over(a.seen().Cap(claim.Terms))
	case counter.Bucket:
		a.view.cap = claim.Burst
	default:
		a.view.cap = claim.Max
	}
	if claim.Split {
		if a.view.at == 0 || !wasSplit {
			a.view.share = claim.Share
		}
		a.view.cap = a.view.share.Of(a.view.cap)
	}
}

func (a *State) fresh(now policy.Instant) bool {
	return !a.view.outdated && now.Sub(a.view.at) < counter.GrantLife
}

// used leaves out what this enforcer took and has not spent.
func (a *State) used() int64 { return max(0, a.view.used-a.lease.Units()-a.view.freed) }

func (a *State) seen() allowance.Seen {
	return allowance.Seen{At: a.view.at, Used: max(0, a.used()-a.view.degraded), Granted: a.view.granted, Repaid: a.view.repaid}
}

func (a *State) status(now policy.Instant) Status {
	v, used := &a.view, a.used()
	s := Status{
		Cap: v.cap, Remaining: max(0, v.cap-used), Reset: v.reset, Fresh: a.fresh(now),
		Used: used, Granted: v.granted - v.credited, Credited: v.credited, Repaid: v.repaid, RegionShare: v.share,
	}
	if a.key.kind != counter.Quota && now > s.Reset && !s.Fresh {
		s.Remaining, s.Used = s.Cap, 0
	}
	return s
}

// spent notes that units left a rate's lease. Redis counted them when it granted them, and may since
// have forgotten them, so the view goes on as Redis would have.
func (a *State) spent(units int64, now policy.Instant) {
	v := &a.view
	if a.key.kind != counter.Bucket && a.key.kind != counter.Sliding || a.fresh(now) {
		return
	}
	if now > v.reset {
		v.used, v.freed, v.reset = a.lease.Units()+units, 0, now
	}
	if a.key.kind == counter.Sliding {
		v.reset = now.Add(a.numbers.period)
	} else {
		v.reset = v.reset.Add(time.Duration(float64(a.numbers.period) * float64(units) / float64(max(1, a.numbers.max))))
	}
}

// observe makes a reply the view, unless a later reply came first.
func (a *State) observe(r *counter.Result, at policy.Instant, degraded int64) {
	if at < a.view.at && a.view.at.Sub(at) < counter.GrantLife {
		return
	}
	a.view = view{
		at: at, reset: r.Reset, cap: r.Cap - r.Offset, used: r.Used - r.Offset, granted: r.Granted + r.Credit, repaid: r.Repaid, repaidKnown: r.RepaidKnown,
		credited: r.Credit, share: r.Share, degraded: degraded,
	}
	for i := range a.unspent {
		a.view.freed += a.unspent[i].Units
	}
}

func (a *State) claimUnder(n numbers) counter.Claim {
	return counter.Claim{Kind: a.key.kind, AccountWindow: a.key.AccountWindow, Max: n.max, Burst: n.burst, Period: n.period, Split: n.split, Share: n.opening}
}
