package counter

import (
	"context"
	"maps"
	"slices"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// Read returns a counter for each account and window.
func (m *Memory) Read(_ context.Context, accounts []ledger.AccountWindow) ([]State, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now()
	states := make([]State, len(accounts))
	for i := range accounts {
		states[i] = m.state(memoryKeys.of(Quota, &accounts[i]), now)
		states[i].AccountWindow = accounts[i]
	}
	return states, nil
}

// Scan visits every quota counter's account and window.
func (m *Memory) Scan(_ context.Context, visit func([]ledger.AccountWindow) error) error {
	m.mu.Lock()
	now := m.now()
	var accounts []ledger.AccountWindow
	for _, key := range slices.Sorted(maps.Keys(m.keys)) {
		if v := m.get(key, now); v != nil && v.quota != nil {
			accounts = append(accounts, v.quota.AccountWindow)
		}
	}
	m.mu.Unlock()
	return visit(accounts)
}

// Due returns counters that wait for a seal or a true up.
func (m *Memory) Due(_ context.Context, due Due) ([]State, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now()
	var states []State
	budget := due.Limit
	head := func(queue *[]string, pending bool, before policy.Instant) {
		for i := 0; i < len(*queue) && budget > 0; budget-- {
			s := m.state((*queue)[i], now)
			switch {
			case !s.Exists || s.Stage == Idle || s.Pending() != pending:
				*queue = without(*queue, (*queue)[i])
			case s.Since >= before:
				return
			case !pending && due.Sealed != nil:
				m.repair((*queue)[i], m.keys[(*queue)[i]].quota, &Repair{Kind: Seal}, now)
				*due.Sealed++
			default:
				states = append(states, s)
				i++
			}
		}
	}
	if due.Sealed != nil {
		for _, bucket := range due.buckets() {
			head(&m.buckets[bucket].active, false, due.ActiveBefore)
		}
		budget = due.Limit
	}
	for _, bucket := range due.buckets() {
		if head(&m.buckets[bucket].sealed, true, due.SealedBefore); due.Sealed == nil {
			head(&m.buckets[bucket].active, false, due.ActiveBefore)
		}
	}
	return states, nil
}

// without removes the first occurrence of key.
func without(queue []string, key string) []string {
	switch i := slices.Index(queue, key); {
	case i == 0:
		return queue[1:]
	case i > 0:
		return slices.Delete(queue, i, i+1)
	}
	return queue
}

// Repair applies each repair that finds its counter as it was read.
func (m *Memory) Repair(_ context.Context, repairs []Repair) ([]Repaired, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now()
	done := make([]Repaired, len(repairs))
	for i := range repairs {
		r := &repairs[i]
		key := memoryKeys.of(Quota, &r.Read.AccountWindow)
		before := m.state(key, now)
		if !m.applies(r, &before) {
			continue
		}
		if !before.Exists {
			m.create(key, r.Read.AccountWindow, now)
		}
		s := m.keys[key].quota
		if m.repair(key, s, r, now); r.Kind != Seal && s.Base != min(before.Base+r.WrittenChange(), policy.UnboundedMoney) {
			m.keys[key].rebased = now
		}
		if s.Used() > before.Used() || r.WrittenChange() != 0 || s.Granted != before.Granted || s.Repaid > before.Repaid {
			m.recall(key, now)
		}
		done[i] = Repaired{Applied: true, UsedBefore: before.Used(), After: *s}
	}
	return done, nil
}

func (m *Memory) applies(r *Repair, s *State) bool {
	if s.Epoch != r.Read.Epoch || s.Version != r.Read.Version {
		return false
	}
	switch r.Kind {
	case Seal:
		return s.Stage == Active
	case TrueUp:
		return s.Pending()
	case Restore:
		return r.Token != "" && m.marker(BucketOf(r.Read.Tenant)).Token == r.Token
	default:
		return true
	}
}

// learn raises the counter's version, and copies what any repair but a seal has read of the ledger.
func (s *State) learn(r *Repair) {
	s.Version++
	if r.Kind != Seal {
		s.Granted, s.Repaid, s.RepaidKnown = r.Granted, 0, r.RepaidKnown
		if r.RepaidKnown {
			s.Repaid = r.Repaid
		}
		written, known := r.writtenAfter()
		s.Written, s.WrittenUnknown = written, !known
	}
}

func (m *Memory) repair(key string, s *State, r *Repair, now policy.Instant) {
	b := &m.buckets[BucketOf(s.Tenant)]
	s.learn(r)
	total := min(r.Total, policy.UnboundedMoney)
	switch r.Kind {
	case Raise:
		s.Base = max(min(s.Base+r.WrittenChange(), policy.UnboundedMoney), total)
		m.touch(key, s, now)
	case Seal:
		s.Base, s.Live, s.Epoch = min(s.Base+s.Live, policy.UnboundedMoney), 0, newEpoch(m.random)
		if s.Stage == Active {
			b.active = without(b.active, key)
		} else if s.Pending() {
			b.sealed = without(b.sealed, key)
		}
		s.Stage, s.Since, b.sealed = Sealed, now, append(b.sealed, key)
		m.recall(key, now)
	case TrueUp:
		again := s.Stage == Resumed || !r.RepaidKnown
		s.Base, s.TruedUp, s.Stage = total, r.Watermark, Idle
		b.sealed = without(b.sealed, key)
		if again {
			m.touch(key, s, s.Since)
		}
	case Restore:
		s.Base, s.Live, s.Epoch = total, 0, newEpoch(m.random)
		s.TruedUp, s.Stage = r.Watermark, Idle
		if !r.RepaidKnown {
			m.touch(key, s, now)
		}
	}
}

// marker is blank unless it was written on this server.
func (m *Memory) marker(bucket int) Marker {
	if b := &m.buckets[bucket]; b.markerServer == m.server {
		return b.marker
	}
	return Marker{}
}

func (m *Memory) markers() *Markers {
	var markers Markers
	for b := range markers {
		markers[b] = m.marker(b)
	}
	return &markers
}

// Proven reports whether every bucket has a current marker.
func (m *Memory) Proven(context.Context) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.markers().Proven(), nil
}

// BeginProof writes token to each bucket that is neither proven nor under proof, and returns every marker.
func (m *Memory) BeginProof(_ context.Context, token string) (*Markers, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for b := range m.buckets {
		if m.marker(b) == (Marker{}) {
			m.buckets[b].marker, m.buckets[b].markerServer = Marker{Token: token, Started: m.now()}, m.server
		}
	}
	return m.markers(), nil
}

// FinishProof proves each bucket that still holds the token that begun shows for it, and returns how many.
func (m *Memory) FinishProof(_ context.Context, begun *Markers) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	proven := 0
	for b, marker := range begun {
		if marker.Token != "" && m.marker(b).Token == marker.Token {
			m.buckets[b].marker, m.buckets[b].markerServer = Marker{Proven: true}, m.server
			proven++
		}
	}
	return proven, nil
}
