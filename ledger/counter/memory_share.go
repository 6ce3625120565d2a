package counter

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"quotaledger/policy"
)

// memoryShare is this region's stored share of one account. One that equals the opening share holds
// only its version.
type memoryShare struct {
	version int64
	share   policy.Share
	opening bool
}

type memoryReport struct {
	at      Cursor
	demands []Demand
}

var errLatePut = errors.New("the shares arrived too late to be believed")

func shareKey(key string) string { return "share" + key }

// shareOf returns an account's share and its version, and whether they are stored.
func (m *Memory) shareOf(key string, c *Claim, now policy.Instant) (policy.Share, int64, bool) {
	restored := m.buckets[BucketOf(c.Tenant)].restored
	switch v := m.get(shareKey(key), now); {
	case v == nil || v.share.version < restored:
		return c.Share, restored, false
	case v.share.opening:
		return c.Share, v.share.version, true
	default:
		return v.share.share, v.share.version, true
	}
}

// underShares gives split claims the numbers of this region, in a copy if there are any.
func (m *Memory) underShares(claims []Claim, keys []string, now policy.Instant) []Claim {
	if !slices.ContainsFunc(claims, func(c Claim) bool { return c.Split }) {
		return claims
	}
	claims = slices.Clone(claims)
	for i := range claims {
		if c := &claims[i]; c.Split {
			share, _, _ := m.shareOf(keys[i], c, now)
			*c = c.Under(share)
		}
	}
	return claims
}

// Put sets and lowers shares, unless the clock has passed until.
func (m *Memory) Put(_ context.Context, puts []Put, until policy.Instant) ([]Holding, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now()
	if now > until {
		return nil, errLatePut
	}
	holdings := make([]Holding, len(puts))
	for i := range puts {
		holdings[i] = m.put(&puts[i], now)
	}
	return holdings, nil
}

func (m *Memory) put(p *Put, now policy.Instant) Holding {
	c := &p.Claim
	key := memoryKeys.of(c.Kind, &c.AccountWindow)
	before, version, stored := m.shareOf(key, c, now)
	old := c.Under(before)
	if c.Kind == Quota {
		old.Split, old.Owed, old.Credit, old.Ceiling = false, 0, policy.Credit{}, policy.Ceiling{}
	}
	r, _ := m.describe(key, &old, now)
	h := Holding{Share: before, Whole: c.Max, Used: r.Used}
	if c.Kind == Quota {
		held := m.state(key, now).Credit
		if h.Whole, h.Used = r.Cap, max(0, r.Used-held.Offset); !c.Terms.UnboundedOverage() {
			h.Whole = max(0, h.Whole+held.Units)
		}
		if c.Ceiling.Over(h.Whole) < h.Whole {
			h.Whole, h.Used = c.Ceiling.Units, r.Used
		}
	}
	if p.Version < version {
		return h
	}
	fresh := p.Fresh
	if h.Share = p.Share; p.Opening {
		h.Share = c.Share
	}
	if stored && p.Version == version {
		h.Share, fresh = min(h.Share, before), 0
	}
	// An unproven counter does not know what was used.
	if h.Current = m.marker(BucketOf(c.Tenant)).Proven; h.Current {
		var least policy.Share
		if c.Kind != Bucket {
			least = policy.ShareOf(h.Used, h.Whole)
		}
		h.Share = min(h.Share, max(p.Lowest, least))
	}
	if c.Kind == Bucket && h.Share != before {
		h.Used, h.Freed = m.resize(key, &old, new(c.Under(h.Share)), fresh, now)
	}
	if !p.Opening || h.Share != c.Share {
		v := &value{expires: lingering(p.expiry(), now), share: memoryShare{version: p.Version, share: h.Share}}
		m.keys[shareKey(key)] = v
	} else if stored {
		m.keys[shareKey(key)] = &value{expires: now.Add(returnedFor), share: memoryShare{version: p.Version, opening: true}}
	}
	return h
}

// resize changes a token bucket from one share to another. A lender gives up its unspent units in
// proportion, and a borrower gains only those, so no move adds to what the regions together can admit.
func (m *Memory) resize(key string, old, next *Claim, fresh int64, now policy.Instant) (used, freed int64) {
	r, held := m.describe(key, old, now)
	left, at := max(0, old.Burst-r.Used), now
	kept := min(next.Burst, left+fresh)
	if next.Share < old.Share && left > 0 {
		kept = int64(float64(left) * float64(next.Burst) / float64(old.Burst))
	}
	if len(held) > 0 && next.Max > 0 {
		// The fraction of a unit that has drained stays the same fraction at the new rate.
		drained := float64(max(0, now-held[0].at)) * float64(old.Max) / float64(next.Max)
		at -= policy.Instant(math.Min(float64(longestWait.Microseconds()), drained))
	}
	if used = next.Burst - kept + max(0, r.Used-old.Burst); used > 0 {
		m.keys[key] = &value{marks: marks{{at, used}}, expires: at + next.drainTime(used)}
	} else {
		delete(m.keys, key)
	}
	return used, max(0, left-kept)
}

// Restored records that every share in the shares topic has been put at this version. Stored shares
// with a lower version then count as missing.
func (m *Memory) Restored(_ context.Context, version int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for b := range m.buckets {
		m.buckets[b].restored = max(m.buckets[b].restored, version)
	}
	return nil
}

// Report leaves demands for the rebalancer.
func (m *Memory) Report(_ context.Context, demands []Demand) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	at := Cursor{millis: int64(m.now()) / 1000}
	if n := len(m.reports); n > 0 && m.reports[n-1].at.millis >= at.millis {
		at = Cursor{m.reports[n-1].at.millis, m.reports[n-1].at.next + 1}
	}
	m.reports = append(m.reports[max(0, len(m.reports)-maxReports):], memoryReport{at, slices.Clone(demands)})
	return nil
}

// Demands returns what was reported since the cursor.
func (m *Memory) Demands(_ context.Context, since Cursor) (Demands, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	d := Demands{Now: m.now(), Next: since}
	first := len(m.reports)
	for ; first > 0; first-- {
		if at := m.reports[first-1].at; at.millis < since.millis || at.millis == since.millis && at.next < since.next {
			break
		}
	}
	for _, report := range m.reports[first:] {
		d.Demands, d.Next = append(d.Demands, report.demands...), Cursor{report.at.millis, report.at.next + 1}
	}
	return d, nil
}

// Lead gives a job to whoever asks first, for as long as they ask again within its life.
func (m *Memory) Lead(_ context.Context, job, who string, life time.Duration) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, key := m.now(), "lead"+job
	if v := m.get(key, now); v != nil && v.leader != who && !datedAhead(v.expires, now.Add(life)) {
		return false, nil
	}
	m.keys[key] = &value{expires: now.Add(life), leader: who}
	return true, nil
}
