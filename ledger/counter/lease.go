package counter

import (
	"slices"
	"time"

	"quotaledger/policy"
)

// A lease may last for longer than GrantLife, if its enforcer keeps renewing: each renewal keeps it for
// another GrantLife, and brings the recalls. So no lease is spent later than GrantLife after a recall, whether
// its enforcer hears of that or is cut off. An account's leases are recalled when:
//
//   - its counter is sealed, so that a true up need wait no longer than for any other grant;
//   - a repair or a position leaves it less room, or changes what writes have done;
//   - a take does not fit, or only looks;
//   - it has used half of the room that it had when a lease was given. That usage is the leases' level.
//
// lua/lease.lua is the same in Lua.

// LongestLease is the most that a lease lasts.
const LongestLease = 30 * time.Second

const (
	// A quota's lease ends returnTime before its counter is due for a seal, so that the seal has nothing to
	// recall. None lasts in the sealDelay after that, in which a reconciler should come.
	returnTime = 300 * time.Millisecond
	sealDelay  = 5 * time.Second
	// recallPause is how long after a recall no lease of the account lasts, so that one near its cap is not recalled at every take.
	recallPause = 5 * time.Second
	// recallLife is how long a recall is kept. An enforcer that renews less often has lost its leases anyway.
	recallLife = 2 * GrantLife
	// maxRecalls is the most that a renewal reads. With more, it keeps no lease.
	maxRecalls = 4096
)

// Recalls is what a renewal learns for the leases that last.
type Recalls struct {
	// Earliest and Latest bound the servers' clocks as the recalls were read.
	Earliest, Latest policy.Instant
	// Accounts are those whose leases must be given back: every recall of the last GrantLife, and some earlier ones.
	Accounts []Ref
}

// leaseNote is kept for an account until its last lasting lease ends.
type leaseNote struct {
	// level is -1 after a recall.
	level int64
	until policy.Instant
}

type memoryRecall struct {
	at  policy.Instant
	key string
}

func leaseKey(key string) string { return "lease" + key }

// recall ends an account's lasting leases, if it has any.
func (m *Memory) recall(key string, now policy.Instant) {
	m.recallPast(key, policy.UnboundedMoney+1, now)
}

// recallPast is recall, if the usage is past the leases' level.
func (m *Memory) recallPast(key string, used int64, now policy.Instant) {
	if !m.leased {
		return
	}
	if v := m.get(leaseKey(key), now); v != nil && v.lease.level >= 0 && used > v.lease.level {
		v.lease, v.expires = leaseNote{level: -1}, now.Add(recallPause)
		m.recalls = append(slices.DeleteFunc(m.recalls, func(r memoryRecall) bool { return r.key == key || now.Sub(r.at) >= recallLife }), memoryRecall{now, key})
	}
}

// keepLeases does what a take does about one claim's lasting leases. r is the account after the take.
func (m *Memory) keepLeases(key string, take *Take, c *Claim, r *Result, now policy.Instant) {
	if c.Kind == Slots {
		return
	}
	used, room, life := r.Used, r.Cap-r.Used, LongestLease
	if c.Kind == Quota {
		s, every := m.state(key, now), take.SealEvery
		used, life = s.Used(), min(life, every-returnTime-max(0, now.Sub(s.Since))%(every+sealDelay))
	}
	if take.Look || !r.Fits {
		m.recall(key, now)
	} else if used > room {
		m.recallPast(key, used, now)
	}
	if !c.lasting() || r.Taken <= max(0, c.Need) || life <= GrantLife {
		return
	}
	note := leaseNote{level: used + room/2, until: now.Add(life)}
	if v := m.get(leaseKey(key), now); v != nil {
		if v.lease.level < 0 {
			return
		}
		note = leaseNote{level: min(note.level, v.lease.level), until: max(note.until, v.lease.until)}
	}
	m.keys[leaseKey(key)], m.leased = &value{expires: note.until, lease: note}, true
	r.last(c, now.Add(life))
}

// lasting is false for a split claim, since a share can fall at any time.
func (c *Claim) lasting() bool { return c.Lasting && !c.Split }

// last sets the end of a lasting lease. It comes before the account's next boundary by enough to be given back.
func (r *Result) last(c *Claim, until policy.Instant) {
	switch {
	case c.Kind == Fixed:
		until = min(until, r.Reset-1)
	case c.hasCredit():
		until = min(until, min(c.Credit.Until, c.Window.End).Add(-returnTime))
	case c.Kind == Quota:
		until = min(until, c.Window.End.Add(-returnTime))
	}
	r.Until = until
}

// recalled is Pulse.Recalls.
func (m *Memory) recalled(now policy.Instant) *Recalls {
	recalls := &Recalls{Earliest: now, Latest: now}
	for _, r := range m.recalls {
		if recall, ok := memoryKeys.accountOf(r.key); ok && now.Sub(r.at) < recallLife {
			recalls.Accounts = append(recalls.Accounts, recall)
		}
	}
	if len(recalls.Accounts) > maxRecalls {
		return nil
	}
	return recalls
}
