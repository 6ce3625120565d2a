package counter

import (
	"context"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// ReadPositions is Redis.ReadPositions.
func (m *Memory) ReadPositions(_ context.Context, accounts []ledger.Account) ([]StoredPosition, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	stored := make([]StoredPosition, len(accounts))
	for i := range accounts {
		stored[i] = m.position(&accounts[i])
	}
	return stored, nil
}

func (m *Memory) position(a *ledger.Account) (s StoredPosition) {
	if v := m.get(memoryKeys.ofAccount(positionLetter, a), m.now()); v != nil {
		s = *v.position
	}
	s.Account, s.Restored = *a, m.buckets[BucketOf(a.Tenant)].positionsRestored
	return s
}

// PutPositions is Redis.PutPositions.
func (m *Memory) PutPositions(_ context.Context, puts []PositionPut) ([]bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, done := m.now(), make([]bool, len(puts))
	for i := range puts {
		p := &puts[i]
		next, previous := p.counters()
		key, previousKey := memoryKeys.of(Quota, &next), memoryKeys.of(Quota, &previous)
		if s := m.state(previousKey, now); m.position(&next.Account).Stamp != p.Read.Stamp || p.Used != nil && s.Used() != *p.Used {
			continue
		}
		if m.state(key, now).Credit != creditOf(&p.Next) {
			m.recall(key, now)
		}
		if v := m.get(previousKey, now); v != nil {
			v.quota.Credit, v.expires = Credit{}, lingering(expiryOf(previous.Window), now)
		}
		v := m.get(key, now)
		if v == nil {
			v = m.create(key, next, now)
		}
		v.quota.Credit, v.expires = creditOf(&p.Next), lingering(p.keepUntil(), now)
		if p.Seal {
			m.repair(key, v.quota, &Repair{Kind: Seal}, now)
		}
		m.keys[memoryKeys.ofAccount(positionLetter, &next.Account)] = &value{expires: v.expires, position: &StoredPosition{Position: p.Next, Stamp: newEpoch(m.random)}}
		done[i] = true
	}
	return done, nil
}

// outdated lists the claims whose credit is out of date, in a proven bucket.
func (m *Memory) outdated(take *Take, keys []string, now policy.Instant) (claims outdatedError) {
	for i := range take.Claims {
		if c := &take.Claims[i]; c.hasCredit() && m.marker(take.bucket()).Proven && new(m.state(keys[i], now).Credit).outdated(c, now) {
			claims = append(claims, i)
		}
	}
	return claims
}

// PositionsRestoredIn is Redis.PositionsRestoredIn.
func (m *Memory) PositionsRestoredIn(_ context.Context, buckets BucketSet) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for bucket, restored := range buckets {
		if restored {
			m.buckets[bucket].positionsRestored = true
		}
	}
	return nil
}
