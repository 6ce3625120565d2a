package account

import (
	"hash/maphash"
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
	// stateBytes is the memory for an account and its place in a map, without its names. A quota has a tally too.
	stateBytes, tallyBytes = 672, 128
	// idleLife is how long an unused rate or concurrency is kept. A quota is kept for its window,
	// since what it last held bounds an outage.
	idleLife = time.Minute
)

// Table holds the accounts in use, and drops the least recently used to stay within its size.
type Table struct {
	shards   [shardCount]shard
	renewals renewals
	// keptSince is since when the leases of quotas and of rates had been kept at the last Expire, or 0 if they were not.
	keptSince [2]policy.Instant
}

type shard struct {
	mu sync.Mutex
	// accounts is by the hash of their keys, so that an eviction need read no name. Those with one hash are linked.
	accounts map[uint64]*State
	count    int
	// newest and oldest are the ends of the list of accounts, by their last use.
	newest, oldest *State
	// bytes is the accounts' memory. It passes maxBytes only if one account alone does.
	bytes, maxBytes int
	evictions       uint64
	// holders have a lease or something to give back. They stay here even if evicted, so that it is given back.
	holders  []holder
	renewals *renewals
}

// holder is apart from its account so that a pass over many lasting leases reads little memory.
type holder struct {
	account *State
	// due is no later than when the account has something to give back, while renewals go on.
	due policy.Instant
}

// NewTable returns a table that uses about so many bytes at most.
func NewTable(bytes int) *Table {
	t := &Table{}
	for i := range t.shards {
		t.shards[i].accounts, t.shards[i].maxBytes, t.shards[i].renewals = map[uint64]*State{}, bytes/shardCount, &t.renewals
	}
	return t
}

func (t *Table) shardOf(k *key) *shard {
	// The hash has no seed, so that a simulation evicts the same accounts each time.
	hash := xxhash.Sum64String(k.Tenant)
	if k.Subject != "" {
		hash += xxhash.Sum64String(k.Subject) >> 8
	}
	return &t.shards[hash%shardCount]
}

// seed keeps callers from choosing names that have one hash.
var seed = maphash.MakeSeed()

func (k *key) hash() uint64 { return maphash.Comparable(seed, *k) }

func (s *shard) find(k *key, hash uint64) *State {
	a := s.accounts[hash]
	for a != nil && a.key != *k {
		a = a.sameHash
	}
	return a
}

// lock returns the account, new if need be, with its shard locked.
func (t *Table) lock(k *key) *State {
	s, hash := t.shardOf(k), k.hash()
	s.mu.Lock()
	a := s.find(k, hash)
	if a == nil {
		return s.add(k, hash)
	}
	if a != s.newest {
		s.unlink(a)
		s.link(a)
	}
	return a
}

func (s *shard) add(k *key, hash uint64) *State {
	a := &State{key: *k, hash: hash, shard: s}
	// A request's strings may be parts of a large buffer.
	a.key.Tenant, a.key.Subject = strings.Clone(k.Tenant), strings.Clone(k.Subject)
	for s.oldest != nil && s.bytes+a.size() > s.maxBytes {
		s.remove(s.oldest)
		s.evictions++
	}
	a.sameHash, s.accounts[hash] = s.accounts[hash], a
	s.count, s.bytes = s.count+1, s.bytes+a.size()
	s.link(a)
	return a
}

func (s *shard) remove(a *State) {
	s.unlink(a)
	switch first := s.accounts[a.hash]; {
	case first != a:
		for first.sameHash != a {
			first = first.sameHash
		}
		first.sameHash = a.sameHash
	case a.sameHash != nil:
		s.accounts[a.hash] = a.sameHash
	default:
		delete(s.accounts, a.hash)
	}
	s.count, s.bytes = s.count-1, s.bytes-a.size()
	if a.removed = true; a.lease.Lasts() {
		a.endLease()
	}
}

func (s *shard) link(a *State) {
	a.older, s.newest = s.newest, a
	if a.older == nil {
		s.oldest = a
	} else {
		a.older.newer = a
	}
}

func (s *shard) unlink(a *State) {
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

// hold has the next Expire look at an account.
func (s *shard) hold(a *State) {
	if a.holder == 0 {
		s.holders = append(s.holders, holder{account: a})
		a.holder = uint32(len(s.holders)) //nolint:gosec // So many would not fit in memory.
	}
	s.holders[a.holder-1].due = 0
}

// release takes an account off the holders, and puts the last in its place.
func (s *shard) release(a *State) {
	last := len(s.holders) - 1
	moved := s.holders[last]
	s.holders[a.holder-1], moved.account.holder = moved, a.holder
	a.holder, s.holders[last], s.holders = 0, holder{}, s.holders[:last]
}

func (a *State) size() int {
	size := stateBytes + len(a.key.Tenant) + len(a.key.Subject)
	if a.key.kind == counter.Quota {
		size += tallyBytes
	}
	return size
}

// Sweep drops the quotas whose window is over, and the rates and slots that are idle.
func (t *Table) Sweep(now policy.Instant) {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		for a := s.oldest; a != nil; {
			next, ended := a.newer, a.key.Window.End
			if a.key.kind != counter.Quota {
				ended = max(a.demand.Since(), a.view.at)
			}
			if now.Sub(ended) > idleLife {
				s.remove(a)
			}
			a = next
		}
		s.mu.Unlock()
	}
}

// Seen yields every quota counter that an allowance may be computed from, least recently used first.
func (t *Table) Seen() iter.Seq2[ledger.AccountWindow, allowance.Seen] {
	type copied struct {
		account *State
		seen    allowance.Seen
	}
	return func(yield func(ledger.AccountWindow, allowance.Seen) bool) {
		var copies []copied
		for i := range t.shards {
			s := &t.shards[i]
			copies = copies[:0]
			s.mu.Lock()
			for a := s.oldest; a != nil; a = a.newer {
				if a.key.kind == counter.Quota && !a.key.Shadow && a.view.at != 0 {
					copies = append(copies, copied{a, a.seen()})
				}
			}
			s.mu.Unlock()
			for _, c := range copies {
				if !yield(c.account.key.AccountWindow, c.seen) {
					return
				}
			}
		}
	}
}

// Remember puts back what Seen yielded before a restart.
func (t *Table) Remember(of ledger.AccountWindow, seen allowance.Seen) {
	a := t.lock(&key{AccountWindow: of, kind: counter.Quota})
	defer a.shard.mu.Unlock()
	a.view = view{at: seen.At, used: seen.Used, granted: seen.Granted, repaid: seen.Repaid, outdated: true}
}

// Size returns how many accounts are in memory, and how many have been evicted.
func (t *Table) Size() (accounts int, evictions uint64) {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		accounts, evictions = accounts+s.count, evictions+s.evictions
		s.mu.Unlock()
	}
	return accounts, evictions
}
