package counter

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// maxMemoryKeys bounds a Memory at a few hundred megabytes.
const maxMemoryKeys = 1 << 20

// ErrFull means that a Memory holds all the accounts that it may. Forgetting one would lift its limit.
var ErrFull = errors.New("too many accounts are counted in memory; new ones are refused until some expire")

// Memory is the counters of one process, on a clock of the caller's. It is safe for concurrent use.
type Memory struct {
	now    func() policy.Instant
	random func() uint64

	mu   sync.Mutex
	keys map[string]*value
	// sweepAt is the size at which expired keys and tickets are next dropped.
	sweepAt int
	// swept is when they were last dropped.
	swept policy.Instant
	// tickets holds when each settled ticket is forgotten. They are apart from keys, so that they crowd out no account.
	tickets map[string]policy.Instant
	// most is the greatest number of keys, and separately of tickets.
	most int
	// server stands for Redis's run id. A marker counts only if it was written under this one.
	server   uint64
	buckets  [Buckets]memoryBucket
	registry memoryRegistry
	reports  []memoryReport
	recalls  []memoryRecall
	// leased says that a lease has ever lasted here.
	leased bool
}

// value is what one key holds.
type value struct {
	// expires is 0 for never.
	expires policy.Instant
	quota   *State
	// rebased is when a repair last changed the counter's base from the ledger.
	rebased policy.Instant
	marks   marks
	slots   map[uint64]policy.Instant
	leader  string
	share   memoryShare
	debt    memoryDebt
	lease   leaseNote
	// position is replaced, and never changed.
	position *StoredPosition
}

type memoryBucket struct {
	marker Marker
	// markerServer is the Memory.server under which marker was written.
	markerServer uint64
	// active queues the keys of the counters that wait for a seal, in the order that they became active.
	active []string
	// sealed queues those that wait for a true up, in the order that they were sealed.
	sealed []string
	// restored is the version at which the bucket's shares were last restored from the shares topic. A
	// stored share with a lower version counts as missing.
	restored int64
	// positionsRestored stands for the key positionsName.
	positionsRestored bool
}

var memoryKeys = newKeyspace("")

// NewMemory returns empty counters that are proven. It draws epochs from random.
func NewMemory(now func() policy.Instant, random func() uint64) *Memory {
	m := &Memory{now: now, random: random, keys: map[string]*value{}, tickets: map[string]policy.Instant{}, most: maxMemoryKeys}
	for b := range m.buckets {
		m.buckets[b].marker.Proven, m.buckets[b].positionsRestored = true, true
	}
	return m
}

// Flush forgets everything, as FLUSHALL does.
func (m *Memory) Flush() {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.keys)
	clear(m.tickets)
	m.buckets, m.registry, m.reports, m.recalls = [Buckets]memoryBucket{}, memoryRegistry{}, nil, nil
}

// Clone returns another server with the same data, like a promoted replica or a restored snapshot.
func (m *Memory) Clone() *Memory {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := &Memory{now: m.now, random: m.random, keys: make(map[string]*value, len(m.keys)), buckets: m.buckets, registry: m.registry}
	c.server, c.tickets, c.most = m.random(), maps.Clone(m.tickets), m.most
	c.registry.streams, c.recalls, c.leased = slices.Clone(m.registry.streams), slices.Clone(m.recalls), m.leased
	for key, v := range m.keys {
		copied := new(*v)
		copied.marks, copied.slots = slices.Clone(v.marks), maps.Clone(v.slots)
		if v.quota != nil {
			copied.quota = new(*v.quota)
		}
		c.keys[key] = copied
	}
	for i := range c.buckets {
		b := &c.buckets[i]
		b.active, b.sealed = slices.Clone(b.active), slices.Clone(b.sealed)
	}
	return c
}

// Time returns the clock that the Memory was given.
func (m *Memory) Time(context.Context) (policy.Instant, error) { return m.now(), nil }

// expired rounds as Redis does, which keeps expiry in milliseconds.
func expired(expires, now policy.Instant) bool {
	return expires != 0 && int64(now)/1000 > expiryMillis(expires)
}

func (v *value) expired(now policy.Instant) bool { return expired(v.expires, now) }

func expiryMillis(i policy.Instant) int64 { return (int64(i) + 999) / 1000 }

func (m *Memory) get(key string, now policy.Instant) *value {
	v := m.keys[key]
	if v != nil && v.expired(now) {
		delete(m.keys, key)
		return nil
	}
	return v
}

// sweep drops expired keys whenever their number has doubled, and each second while the Memory is full.
func (m *Memory) sweep(now policy.Instant) {
	if size := m.size(); size < m.sweepAt || size >= m.most && now.Sub(m.swept) < time.Second {
		return
	}
	maps.DeleteFunc(m.keys, func(_ string, v *value) bool { return v.expired(now) })
	maps.DeleteFunc(m.tickets, func(_ string, expires policy.Instant) bool { return expired(expires, now) })
	m.sweepAt, m.swept = min(m.most, max(1024, 2*m.size())), now
}

func (m *Memory) size() int { return max(len(m.keys), len(m.tickets)) }

// Take spends from every claim or from none.
func (m *Memory) Take(ctx context.Context, take Take) (Outcome, error) {
	return takeAdvancing(ctx, m, take)
}

func (m *Memory) takeOnce(_ context.Context, take Take) (Outcome, error) {
	if err := take.validate(); err != nil {
		return Outcome{}, err
	}
	keys := make([]string, len(take.Claims))
	for i := range take.Claims {
		keys[i] = memoryKeys.of(take.Claims[i].Kind, &take.Claims[i].AccountWindow)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	o := Outcome{Now: m.now(), Results: make([]Result, len(keys))}
	m.sweep(o.Now)
	if len(m.keys) >= m.most && !take.Look && (take.Key != "" || slices.ContainsFunc(keys, func(key string) bool { return m.keys[key] == nil })) {
		return Outcome{}, ErrFull
	}
	if outdated := m.outdated(&take, keys, o.Now); outdated != nil {
		return Outcome{Now: o.Now}, outdated
	}
	take.Claims = m.underShares(take.Claims, keys, o.Now)
	m.decide(&take, keys, &o)
	if take.Key != "" {
		key := memoryKeys.ofRepeat(take.bucket(), take.Key, keys)
		if m.get(key, o.Now) != nil {
			o.Allowed, o.Repeat = true, true
		} else if o.Allowed && !o.Unproven && !take.Look {
			m.keys[key] = &value{expires: o.Now.Add(KeyLife)}
		}
	}
	for i, key := range keys {
		c, r := &take.Claims[i], &o.Results[i]
		if r.Unproven {
			continue
		}
		fits, taken := r.Fits, int64(0)
		if !take.Look {
			taken = m.spend(key, c, take.units(c, r, &o), take.Slot, o.Now)
		}
		var held marks
		*r, held = m.describe(key, c, o.Now)
		r.finish(c, held, fits, taken, &o)
		m.keepLeases(key, &take, c, r, o.Now)
	}
	return o, nil
}

// decide says which claims fit, and whether the take is allowed.
func (m *Memory) decide(take *Take, keys []string, o *Outcome) {
	proven := m.marker(take.bucket()).Proven
	var denied, either, eitherFits bool
	for i, key := range keys {
		c, r := &take.Claims[i], &o.Results[i]
		if (c.Kind == Quota || c.Split) && !proven {
			r.Fits, r.Unproven, o.Unproven = true, true, true
		} else {
			*r, _ = m.describe(key, c, o.Now)
			r.Fits = c.need() < 0 || c.need() <= r.Cap-r.Used
		}
		denied = denied || c.Mode == Enforce && !r.Fits
		either = either || c.Mode == Either
		eitherFits = eitherFits || c.Mode == Either && r.Fits
	}
	o.Allowed = !denied && either == eitherFits
}

// units is what a decided take spends from one claim.
func (t *Take) units(c *Claim, before *Result, o *Outcome) int64 {
	if !o.Allowed || o.Repeat || !before.Fits && c.Mode != Force {
		return 0
	}
	parts := int64(rateLeaseParts)
	if c.Kind == Quota {
		parts = quotaLeaseParts
	}
	// A lease is a whole multiple of the need: a remainder would serve no such check at this enforcer,
	// and could deny one at another.
	most := max(0, before.Cap-before.Used-c.need()) / parts
	return c.need() + min(t.wish(c), most-most%max(1, c.need()))
}

func (m *Memory) describe(key string, c *Claim, now policy.Instant) (Result, marks) {
	if c.Kind == Quota {
		s := m.state(key, now)
		if s.RepaidKnown {
			return s.result(c, 0), nil
		}
		return s.result(c, m.inherited(c, now)), nil
	}
	var held marks
	if v := m.get(key, now); v != nil && c.Kind == Slots {
		maps.DeleteFunc(v.slots, func(_ uint64, expires policy.Instant) bool { return expires <= now })
		if len(v.slots) > 0 {
			held = marks{{slices.Min(slices.Collect(maps.Values(v.slots))), int64(len(v.slots))}}
		}
	} else if v != nil {
		held = v.marks.aged(c, now)
	}
	return held.result(c, now), held
}

func (m *Memory) state(key string, now policy.Instant) State {
	if v := m.get(key, now); v != nil {
		return *v.quota
	}
	return State{}
}

// spend changes an account by units, and returns by how many it did.
func (m *Memory) spend(key string, c *Claim, units int64, slot uint64, now policy.Instant) int64 {
	v := m.get(key, now)
	switch {
	case c.Kind == Quota:
		if v == nil {
			v = m.create(key, c.AccountWindow, now)
		}
		m.touch(key, v.quota, now)
		return v.quota.add(units)
	case units == 0:
		return 0
	case c.Kind != Slots:
		return m.changeRate(key, c, units, now, now)
	case v == nil:
		v = &value{slots: map[uint64]policy.Instant{}}
		m.keys[key] = v
	}
	v.slots[slot] = now + c.period()
	v.expires = max(v.expires, v.slots[slot])
	return units
}

// create makes an idle counter. One whose window is long over lasts for Linger, like any other.
func (m *Memory) create(key string, a ledger.AccountWindow, now policy.Instant) *value {
	v := &value{expires: lingering(expiryOf(a.Window), now), quota: &State{AccountWindow: a, Exists: true, Stage: Idle, Epoch: newEpoch(m.random)}}
	m.keys[key] = v
	return v
}

// newEpoch returns a random epoch of 51 bits, which is ten characters in Redis. That is enough, because
// it need only differ from the same counter's other epochs.
func newEpoch(random func() uint64) ledger.Epoch { return ledger.Epoch(max(1, random()>>13)) }

// touch marks a counter as used, so that it will be sealed and trued up once more.
func (m *Memory) touch(key string, s *State, now policy.Instant) {
	switch s.Stage {
	case Idle:
		s.Stage, s.Since = Active, now
		m.enqueue(key, s, now)
	case Sealed:
		s.Stage = Resumed
	case Active, Resumed:
	}
}

func (m *Memory) enqueue(key string, s *State, now policy.Instant) {
	b := &m.buckets[BucketOf(s.Tenant)]
	// At maxQueue, Redis drops the queue and leaves the bucket unproven. A Memory may have no
	// reconciler to prove it again, so it drops repeated and expired keys from the queue instead.
	if len(b.active) == cap(b.active) && len(b.active) >= 1024 {
		slices.Reverse(b.active)
		seen := map[string]bool{}
		b.active = slices.DeleteFunc(b.active, func(key string) bool {
			stale := seen[key] || m.get(key, now) == nil
			seen[key] = true
			return stale
		})
		slices.Reverse(b.active)
		b.active = slices.Grow(b.active, len(b.active))
	}
	b.active = append(b.active, key)
}

// changeRate charges units now, or refunds units that were taken at an instant.
func (m *Memory) changeRate(key string, c *Claim, units int64, at, now policy.Instant) int64 {
	_, held := m.describe(key, c, now)
	switch {
	case units > 0:
		held = held.spend(c, units, now)
	case units < 0 && c.counts(at, now):
		held, units = held.refund(-units, at)
		units = -units
	default:
		return 0
	}
	if len(held) == 0 {
		delete(m.keys, key)
	} else {
		m.keys[key] = &value{marks: held, expires: held.freed(c, held.used(), now)}
	}
	return units
}

// GiveBack returns unspent units and frees slots.
func (m *Memory) GiveBack(_ context.Context, returns []Change) error {
	if err := validateChanges(returns); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now()
	for i := range returns {
		m.change(&returns[i], -returns[i].Units, 0, now)
	}
	return nil
}

// Settle applies a ticket's changes, and reports false if the ticket was settled before.
func (m *Memory) Settle(_ context.Context, s Settlement) (bool, error) {
	if err := validateChanges(s.Changes); err != nil {
		return false, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now()
	m.sweep(now)
	key := memoryKeys.ofTicket(BucketOf(s.Tenant), s.Ticket)
	if expires, known := m.tickets[key]; known && !expired(expires, now) {
		return false, nil
	}
	if len(m.tickets) >= m.most {
		// Freeing a slot twice does no harm, so that needs no memory of the ticket.
		for i := range s.Changes {
			if ch := &s.Changes[i]; ch.Claim.Kind == Slots {
				m.change(ch, 0, 0, now)
			}
		}
		return false, ErrFull
	}
	m.tickets[key] = max(s.Until, now).Add(Linger)
	for i := range s.Changes {
		m.change(&s.Changes[i], s.Changes[i].Units, s.Journaled, now)
	}
	return true, nil
}

func (m *Memory) change(ch *Change, units int64, journaled, now policy.Instant) {
	c := &ch.Claim
	key := memoryKeys.of(c.Kind, &c.AccountWindow)
	v := m.get(key, now)
	switch {
	case c.Kind != Quota && c.Kind != Slots:
		if c.Split {
			share, _, _ := m.shareOf(key, c, now)
			c = new(c.Under(share))
		}
		m.changeRate(key, c, units, ch.At, now)
	case v == nil:
	case c.Kind == Slots:
		delete(v.slots, ch.Slot)
	case v.quota.Epoch == ch.Epoch:
		v.quota.add(units)
		m.touch(key, v.quota, now)
	case units > 0 && journaled > max(now.Add(-Linger), v.rebased):
		// The ledger has these units outside the present epoch, so they go where a raise would put them.
		v.quota.Base = min(v.quota.Base+units, policy.UnboundedMoney)
		m.touch(key, v.quota, now)
	}
	if v = m.get(key, now); units > 0 && v != nil && c.Kind != Slots {
		used := v.marks.used()
		if c.Kind == Quota {
			used = v.quota.Used()
		}
		m.recallPast(key, used, now)
	}
}
