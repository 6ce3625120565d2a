// Package lease holds the rules for units that an enforcer takes from Redis ahead of need: how many to
// ask for, how long they may be spent, and which are worth giving back. It has no lock, clock or I/O.
//
// Every unit that enters a Lease leaves it exactly once: it is spent, or it is returned to the caller
// of Add or End, who gives it back to Redis.
package lease

import (
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// spendMargin leaves a check the time to stamp its entry before the lease expires.
const spendMargin = 5 * time.Millisecond

// Grant is units that a counter gave.
type Grant struct {
	// Units is negative for a refund.
	Units int64
	// Epoch is the life of a quota's counter that the units came from. They can be given back only in it.
	Epoch ledger.Epoch
	// At is when the counter gave them. A rate takes back only units that it still counts.
	At policy.Instant
	// Expires is the last instant that an entry which spends them may be stamped with.
	Expires policy.Instant
}

// Lease is one account's unspent units. The zero value is empty.
type Lease struct {
	held Grant
	// From granted to until, Redis tells the enforcer's renewals of any recall of the account. Both are 0 if the lease does not last.
	granted, until policy.Instant
}

// Kept is the time that an enforcer's renewals have covered without a break. The zero value keeps no lease.
type Kept struct{ Since, Until policy.Instant }

// Renewed adds a renewal that ran between two instants. After a break it begins again: the recalls in
// between are gone, and Redis may have been lost and proven.
func (k Kept) Renewed(earliest, latest policy.Instant) Kept {
	until := earliest.Add(counter.GrantLife)
	if latest >= k.Until || until < k.Until {
		k.Since = latest
	}
	return Kept{Since: k.Since, Until: until}
}

// Last lets renewals keep what was granted from an instant on, until another.
func (l *Lease) Last(granted, until policy.Instant) { l.granted, l.until = granted, until }

// Lasts reports whether Last has been called since the lease last ended.
func (l *Lease) Lasts() bool { return l.until != 0 }

// expires is the last instant that an entry which spends the lease may be stamped with.
func (l *Lease) expires(kept Kept) policy.Instant {
	if l.held.At < l.granted || l.granted <= kept.Since {
		return l.held.Expires
	}
	return max(l.held.Expires, min(l.until, kept.Until))
}

// Ends is when the lease is over, if the renewals that keep it go on.
func (l *Lease) Ends(kept Kept, now policy.Instant) policy.Instant {
	if kept.Until > now {
		kept.Until = policy.Forever
	}
	return l.expires(kept)
}

// Units is what is left to spend.
func (l *Lease) Units() int64 { return l.held.Units }

// Spend takes need units, or none. A need of 0 succeeds only if some units are left.
func (l *Lease) Spend(need int64, now policy.Instant, kept Kept) (Grant, bool) {
	spent := l.held
	spent.Units, spent.Expires = need, l.expires(kept)
	if l.held.Units < max(1, need) || now.Add(spendMargin) >= spent.Expires {
		return Grant{}, false
	}
	l.held.Units -= need
	return spent, true
}

// Add puts a grant in the lease. If the two cannot be merged, it keeps the newer and returns the older.
func (l *Lease) Add(g Grant, kind counter.Kind) (surplus Grant) {
	switch held := l.held; {
	case g.Units <= 0:
		return Grant{}
	case held.Units == 0:
	case held.Epoch == g.Epoch && (kind == counter.Quota || held.At == g.At):
		// A later grant in the same epoch shows that there was no seal in between, so its expiry
		// is safe for the earlier units too.
		g.Units, g.At, g.Expires = g.Units+held.Units, max(g.At, held.At), max(g.Expires, held.Expires)
	case held.At > g.At:
		return g
	default:
		surplus = held
	}
	l.held = g
	return surplus
}

// End empties the lease, and returns what was unspent.
func (l *Lease) End() Grant {
	unspent := l.held
	*l = Lease{}
	return unspent
}

// Rate is a rate's counter as one reply from Redis described it.
type Rate struct {
	Kind counter.Kind
	Cap  int64
	// At is the time of the reply, and Reset is when the counter will have forgotten all that it then held.
	At, Reset policy.Instant
}

// Lapsed reports that giving the lease back would change no answer. Either the rate's window has
// already forgotten the units, or they were in a bucket that has since drained, and were a very small
// part of it or lasted with no recall.
func (l *Lease) Lapsed(rate Rate, now policy.Instant) bool {
	if rate.At != l.held.At || rate.Reset > now {
		return false
	}
	return rate.Kind != counter.Bucket || l.Lasts() || rate.Reset.Sub(rate.At) < counter.GrantLife/8 && l.held.Units <= rate.Cap/64
}
