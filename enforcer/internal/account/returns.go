package account

import (
	"quotaledger/enforcer/internal/lease"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// Returns are units on their way back to Redis. The zero value is empty.
type Returns struct {
	Changes []counter.Change
	// accounts are those that the changes came from.
	accounts []*State
}

// Sent drops the accounts' cached denials. Call it once Redis has been sent the changes, or will not be.
func (r Returns) Sent() {
	for _, a := range r.accounts {
		a.shard.mu.Lock()
		a.refunded()
		a.shard.mu.Unlock()
	}
}

// collect needs the account's lock.
func (r *Returns) collect(a *State) {
	if len(a.unspent) > 0 {
		r.Changes, r.accounts = append(r.Changes, a.unspent...), append(r.accounts, a)
		a.unspent = nil
	}
}

// Collect adds what waits to be given back of an account.
func (r *Returns) Collect(a *State) {
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	r.collect(a)
}

// TakeBack undoes a grant that came from the lease or from Redis. A leasable grant joins the lease.
// Any other goes to urgent, or waits for Expire if urgent is nil.
func (a *State) TakeBack(ask *Ask, g lease.Grant, slot uint64, urgent *Returns) {
	a.shard.mu.Lock()
	defer a.shard.mu.Unlock()
	a.takeBack(&ask.Claim, g, ask.Leasable, slot)
	if !ask.Leasable && urgent != nil {
		urgent.collect(a)
	}
}

// Settled drops an account's cached denial after a settlement. Redis took its change after an instant, or
// not at all if that is 0. Answers from a lease show the change from now on.
func (t *Table) Settled(change *counter.Change, after policy.Instant) {
	a := t.lock(&key{change.Claim.AccountWindow, change.Claim.Kind})
	defer a.shard.mu.Unlock()
	if a.refunded(); a.view.at < after && a.lease.Units() > 0 {
		a.view.used = min(a.view.used+change.Units, policy.UnboundedMoney)
	}
}

// Expire ends the leases that are over by an instant, and returns all that waits to be given back. Call it from one goroutine.
func (t *Table) Expire(now, by policy.Instant) Returns {
	var r Returns
	var keptSince [2]policy.Instant
	for i, kind := range []counter.Kind{counter.Quota, counter.Bucket} {
		if kept := t.renewals.kept(kind); kept.Until > now {
			keptSince[i] = kept.Since
		}
	}
	broken := keptSince != t.keptSince
	t.keptSince = keptSince
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		for h := len(s.holders) - 1; h >= 0; h-- {
			if s.holders[h].due > by && !broken {
				continue
			}
			a := s.holders[h].account
			ends := a.lease.Ends(a.kept(), now)
			if ends <= by {
				a.expireLease(now)
			}
			r.collect(a)
			if s.holders[h].due = ends; a.lease.Units() == 0 {
				s.release(a)
			}
		}
		s.mu.Unlock()
	}
	return r
}

// expireLease ends the lease, and keeps its units for Redis unless they are not worth returning.
func (a *State) expireLease(now policy.Instant) {
	v := &a.view
	if a.key.kind != counter.Quota && !v.outdated && a.lease.Lapsed(lease.Rate{Kind: a.key.kind, Cap: v.cap, At: v.at, Reset: v.reset}, now) {
		v.freed += a.lease.End().Units
	}
	a.endLease()
}

func (a *State) endLease() { a.setAside(a.numbers, a.lease.End(), 0) }

func (a *State) takeBack(claim *counter.Claim, g lease.Grant, leasable bool, slot uint64) {
	switch under := numbersOf(claim); {
	case !leasable || under != a.numbers:
		a.setAside(under, g, slot)
	case g.Units > 0:
		a.setAside(under, a.lease.Add(g, a.key.kind), 0)
		a.shard.hold(a)
	}
}

// setAside lists a grant to be given back, under the numbers that it was taken under.
func (a *State) setAside(under numbers, g lease.Grant, slot uint64) {
	if g.Units <= 0 {
		return
	}
	a.view.freed += g.Units
	a.unspent = append(a.unspent, counter.Change{Claim: a.claimUnder(under), Units: g.Units, Epoch: g.Epoch, At: g.At, Slot: slot})
	a.shard.hold(a)
}

func (a *State) refunded() {
	a.refunds++
	a.denial, a.view.outdated = denial{}, true
}
