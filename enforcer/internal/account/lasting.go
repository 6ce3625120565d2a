package account

import (
	"sync"
	"sync/atomic"

	"quotaledger/enforcer/internal/lease"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// renewals is what keeps the lasting leases.
type renewals struct {
	// mu lets one Renew run at a time.
	mu sync.Mutex
	// latest is the time of the last renewal that brought recalls. A take from before it may have had its recall already.
	latest atomic.Int64
	// A quota's lease needs a proven Redis, and a rate's does not.
	quotas, rates atomic.Pointer[lease.Kept]
}

func (r *renewals) kept(kind counter.Kind) lease.Kept {
	of := &r.rates
	if kind == counter.Quota {
		of = &r.quotas
	}
	if kept := of.Load(); kept != nil {
		return *kept
	}
	return lease.Kept{}
}

// Renew keeps the lasting leases for as long as a renewal's answer allows, and ends those that it recalls.
func (t *Table) Renew(pulse counter.Pulse) {
	r := &t.renewals
	r.mu.Lock()
	defer r.mu.Unlock()
	var quotas, rates lease.Kept
	if recalls := pulse.Recalls; recalls != nil {
		// Answers can come out of order.
		latest := max(recalls.Latest, policy.Instant(r.latest.Load()))
		r.latest.Store(int64(latest))
		for _, recall := range recalls.Accounts {
			t.recall(&key{recall.AccountWindow, recall.Kind})
		}
		if rates = r.kept(counter.Bucket).Renewed(recalls.Earliest, latest); pulse.Proven {
			quotas = r.kept(counter.Quota).Renewed(recalls.Earliest, latest)
		}
	}
	r.quotas.Store(&quotas)
	r.rates.Store(&rates)
}

func (t *Table) recall(k *key) {
	s := t.shardOf(k)
	s.mu.Lock()
	defer s.mu.Unlock()
	if a := s.find(k, k.hash()); a != nil && a.lease.Lasts() {
		a.endLease()
		a.view.outdated = true
	}
}

// EndLeasesOf ends the lasting leases of tenants whose limits may have changed.
func (t *Table) EndLeasesOf(tenants []string) {
	if len(tenants) == 0 {
		return
	}
	changed := make(map[string]bool, len(tenants))
	for _, tenant := range tenants {
		changed[tenant] = true
	}
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		for _, h := range s.holders {
			if a := h.account; a.lease.Lasts() && changed[a.key.Tenant] {
				a.endLease()
			}
		}
		s.mu.Unlock()
	}
}

func (a *State) kept() lease.Kept { return a.shard.renewals.kept(a.key.kind) }

// last makes the lease last, unless a recall could have missed it.
func (a *State) last(granted, until policy.Instant) {
	if until != 0 && !a.removed && int64(granted) > a.shard.renewals.latest.Load() {
		a.lease.Last(granted, until)
	}
}
