package lease

import (
	"time"

	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// A quiet account is checked too seldom for its demand to justify a lease. It gets a small one all the
// same, because giving unspent units back in bulk costs Redis far less than another take.
const (
	// quietGap is the longest time between two checks after which an account still gets such a lease.
	quietGap = 3 * time.Second
	// quietNeeds is the size of that lease, in checks.
	quietNeeds = 4
	// quietParts bounds those leases, and the ones that last: together, all enforcers' hold at most one part in so many of what remains.
	quietParts = 16
)

const (
	// lastingChecks is the most checks that a lasting lease is for. An account that has more in a second needs none.
	lastingChecks = 64
	// lastingGrowth is how many times the checks seen so far such a lease may be for.
	lastingGrowth = 4
)

// Demand measures how fast an account's units are asked for, to size its next lease. The zero value is an
// account that was never checked.
type Demand struct {
	// second counts units over the life of a grant, and long counts units and checks over that of the longest lease.
	second, long, checks sliding
	// first began the present run of checks, in which none came more than the longest lease after another.
	first policy.Instant
	// last is when units were last asked for.
	last policy.Instant
	// gap is the time between the last two checks that asked for units.
	gap time.Duration
}

// sliding estimates a sum over the last span, from the sums of the current span and the one just before it.
type sliding struct {
	since             policy.Instant
	current, previous int64
}

func (s *sliding) add(now policy.Instant, span time.Duration, n int64) {
	switch age := now.Sub(s.since); {
	case age >= 2*span:
		*s = sliding{since: now}
	case age >= span:
		*s = sliding{since: s.since.Add(span), previous: s.current}
	}
	s.current = min(policy.MaxUnits, s.current+n)
}

func (s *sliding) sum(now policy.Instant, span time.Duration) int64 {
	// overlap is how much of the previous span lies within the last, in 64ths.
	overlap := int64(min(span, max(0, span-now.Sub(s.since))) * 64 / span)
	return s.current + (s.previous*overlap+32)/64
}

// Add counts one check's units.
func (d *Demand) Add(now policy.Instant, units int64) {
	if d.second.add(now, counter.GrantLife, units); units == 0 {
		return
	}
	if d.last, d.gap = now, now.Sub(d.last); d.gap >= counter.LongestLease {
		d.first = now
	}
	d.long.add(now, counter.LongestLease, units)
	d.checks.add(now, counter.LongestLease, 1)
}

// Since is at most a second before the last check.
func (d *Demand) Since() policy.Instant { return d.second.since }

// Wish is the lease to ask for on top of a need above 0, as a whole number of such needs. It is a little
// less than the last second's other checks asked for, so that it is usually spent before it expires.
func (d *Demand) Wish(now policy.Instant, need, remaining int64, enforcers int) int64 {
	others := max(0, d.second.sum(now, counter.GrantLife)-need)
	needs := (others - others/8) / need
	if d.gap < quietGap && remaining/need >= quietNeeds*quietParts*int64(enforcers) {
		needs = max(needs, min(quietNeeds, policy.MaxUnits/need))
	}
	return needs * need
}

// LastingWish is Wish for a lease that lasts. It is half as much again as the checks so far suggest for its life.
func (d *Demand) LastingWish(now policy.Instant, need, remaining int64, enforcers int) int64 {
	if d.gap >= counter.LongestLease {
		return 0
	}
	seen := max(2, d.checks.sum(now, counter.LongestLease))
	watched := min(max(now.Sub(d.first), time.Millisecond), counter.LongestLease)
	expected := min(seen-1, lastingChecks) * int64(counter.LongestLease*3/2) / int64(watched)
	checks := min(max(expected, quietNeeds), lastingGrowth*(seen-1), lastingChecks)
	mean := max(d.long.sum(now, counter.LongestLease)/seen, 1)
	most := remaining / (quietParts * int64(enforcers))
	if most/2 < need {
		return 0
	}
	units := min(max(checks*mean, need), most, policy.MaxUnits)
	return units - units%need
}
