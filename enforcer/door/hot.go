package door

import (
	"hash/maphash"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"quotaledger/policy"
)

const (
	hotRanks = 5
	hotSpan  = 10 * time.Second
	// One check in hotSampling is counted, which keeps the lock off the others.
	hotSampling = 16
	// With hotCounters, a count is low by at most 1/(hotCounters+1) of all checks.
	hotCounters = 128
)

// hotKeys estimates how busy the busiest keys are, by the algorithm of Misra and Gries. It keeps
// only their hashes: the ledger says who they are.
type hotKeys struct {
	mu sync.Mutex
	// counts are those of the span that starts at since, and last those of the span before, highest first.
	since  time.Time
	counts map[uint64]int
	last   []int
}

var hotSeed = maphash.MakeSeed()

// hotKey is the tenant, whose counters share one Redis node. Without one it is the attributes.
func hotKey(r *policy.Request) uint64 {
	key := maphash.String(hotSeed, r.Tenant)
	if r.Tenant == "" {
		for name, value := range r.Attributes {
			key += maphash.Comparable(hotSeed, [2]string{name, value})
		}
	}
	return key
}

func (h *hotKeys) sample(r *policy.Request) {
	if rand.Uint32()%hotSampling == 0 {
		h.add(hotKey(r), time.Now())
	}
}

func (h *hotKeys) add(key uint64, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.advance(now)
	if h.counts[key] > 0 || len(h.counts) < hotCounters {
		h.counts[key]++
		return
	}
	for other, count := range h.counts {
		if count == 1 {
			delete(h.counts, other)
		} else {
			h.counts[other]--
		}
	}
}

// perSecond returns the checks of the key at a rank, from 1, in the last whole span.
func (h *hotKeys) perSecond(rank int, now time.Time) float64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.advance(now)
	if rank > len(h.last) {
		return 0
	}
	return float64(h.last[rank-1]*hotSampling) / hotSpan.Seconds()
}

func (h *hotKeys) advance(now time.Time) {
	start := now.Truncate(hotSpan)
	// Callers read the time before they lock, so one may be a span behind. More is a clock that was set back.
	if start.Equal(h.since) || start.Add(hotSpan).Equal(h.since) {
		return
	}
	h.last = nil
	if h.since.Add(hotSpan).Equal(start) {
		h.last = slices.SortedFunc(maps.Values(h.counts), func(a, b int) int { return b - a })
	}
	h.since, h.counts = start, map[uint64]int{}
}
