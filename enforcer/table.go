package enforcer

import (
	"iter"
	"strings"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"quotaledger/enforcer/internal/allowance"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

const (
	shardCount = 64
	// accountBytes is an account and its place in a map, without its names.
	accountBytes = 706
	// idleLife is how long an unused rate or concurrency is kept. A quota is kept for its window,
	// since what it last held bounds an outage.
	idleLife = time.Minute
)

// accountTable holds the accounts in use, and drops the least recently used to stay within its size.
type accountTable struct {
	shards [shardCount]shard
}

type shard struct {
	mu             sync.Mutex
	accounts       map[accountKey]*account
	newest, oldest *account
	bytes, most    int
	evictions      uint64
	// holders have a lease or something to give back. They stay here even if evicted.
	holders []*account
}

func newAccountTable(bytes int) *accountTable {
	t := &accountTable{}
	for i := range t.shards {
		t.shards[i].accounts, t.shards[i].most = map[accountKey]*account{}, bytes/shardCount
	}
	return t
}

// lock returns the account, new if need be, with its shard locked.
func (t *accountTable) lock(key *accountKey) *account {
	// The hash has no seed, so that a simulation evicts the same accounts each time.
	hash := xxhash.Sum64String(key.Tenant)
	if key.Subject != "" {
		hash += xxhash.Sum64String(key.Subject) >> 8
	}
	s := &t.shards[hash%shardCount]
	s.mu.Lock()
	a := s.accounts[*key]
	if a == nil {
		return s.add(*key)
	}
	if a != s.newest {
		s.unlink(a)
		s.link(a)
	}
	return a
}

func (s *shard) add(key accountKey) *account {
	// A request's strings may be parts of a large buffer.
	key.Tenant, key.Subject = strings.Clone(key.Tenant), strings.Clone(key.Subject)
	a := &account{key: key, shard: s}
	for s.oldest != nil && s.bytes+a.size() > s.most {
		s.remove(s.oldest)
		s.evictions++
	}
	s.accounts[key] = a
	s.bytes += a.size()
	s.link(a)
	return a
}

func (s *shard) remove(a *account) {
	s.unlink(a)
	delete(s.accounts, a.key)
	s.bytes -= a.size()
}

func (s *shard) link(a *account) {
	a.older, s.newest = s.newest, a
	if a.older == nil {
		s.oldest = a
	} else {
		a.older.newer = a
	}
}

func (s *shard) unlink(a *account) {
	if a.newer == nil {
		s.newest = a.older
	} else {
		a.newer.older = a.older
	}
	if a.older == nil {
		s.oldest = a.newer
	} else {
		a.older.newer = a.newer
	}
	a.newer, a.older = nil, nil
}

func (s *shard) hold(a *account) {
	if !a.holding {
		a.holding, s.holders = true, append(s.holders, a)
	}
}

func (a *account) size() int { return accountBytes + len(a.key.Tenant) + len(a.key.Subject) }

// returns are units on their way back to Redis, with the accounts that they left.
type returns struct {
	changes  []counter.Change
	accounts []*account
}

// collect needs the account's lock.
func (r *returns) collect(a *account) {
	if len(a.spare) > 0 {
		r.changes, r.accounts = append(r.changes, a.spare...), append(r.accounts, a)
		a.spare = nil
	}
}

// expire ends the leases that expire by an instant, and returns all that is to be given back.
func (t *accountTable) expire(now, by policy.Instant) returns {
	var r returns
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		kept := s.holders[:0]
		for _, a := range s.holders {
			if a.lease.expires <= by {
				if a.lapsed(now) {
					a.view.freed, a.lease = a.view.freed+a.lease.units, grant{}
				}
				a.endLease()
			}
			r.collect(a)
			if a.holding = a.lease.units > 0; a.holding {
				kept = append(kept, a)
			}
		}
		clear(s.holders[len(kept):])
		s.holders = kept
		s.mu.Unlock()
	}
	return r
}

// sweep drops the accounts that are of no more use.
func (t *accountTable) sweep(now policy.Instant) {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		for a := s.oldest; a != nil; {
			next, ended := a.newer, a.key.Window.End
			if a.key.kind != counter.Quota {
				ended = max(a.demand.since, a.view.at)
			}
			if now.Sub(ended) > idleLife {
				s.remove(a)
			}
			a = next
		}
		s.mu.Unlock()
	}
}

// seen yields every quota counter that an allowance may come to rest on, least recently used first.
func (t *accountTable) seen() iter.Seq2[ledger.AccountWindow, allowance.Seen] {
	type sighting struct {
		account *account
		seen    allowance.Seen
	}
	return func(yield func(ledger.AccountWindow, allowance.Seen) bool) {
		var sightings []sighting
		for i := range t.shards {
			s := &t.shards[i]
			sightings = sightings[:0]
			s.mu.Lock()
			for a := s.oldest; a != nil; a = a.newer {
				if a.key.kind == counter.Quota && !a.key.Shadow && a.view.at != 0 {
					sightings = append(sightings, sighting{a, a.seen()})
				}
			}
			s.mu.Unlock()
			for _, sighting := range sightings {
				if !yield(sighting.account.key.AccountWindow, sighting.seen) {
					return
				}
			}
		}
	}
}

// remember puts back what seen yielded before a restart.
func (t *accountTable) remember(of ledger.AccountWindow, seen allowance.Seen) {
	a := t.lock(&accountKey{AccountWindow: of, kind: counter.Quota})
	defer a.shard.mu.Unlock()
	a.view = view{at: seen.At, used: seen.Used, granted: seen.Granted, repaid: seen.Repaid, outdated: true}
}

func (t *accountTable) size() (accounts int, evictions uint64) {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		accounts, evictions = accounts+len(s.accounts), evictions+s.evictions
		s.mu.Unlock()
	}
	return accounts, evictions
}
