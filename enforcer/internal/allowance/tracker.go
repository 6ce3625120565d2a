package allowance

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"quotaledger/internal/skew"
	"quotaledger/ledger"
	"quotaledger/policy"
)

const (
	// maxBytes bounds the tracker's memory: about 200,000 accounts with short names.
	maxBytes      = 64 << 20
	spendingBytes = 320
	// crowdedMemory is how long a tracker that is over half full remembers an account that has spent nothing since.
	crowdedMemory = time.Hour
)

// ErrFull refuses an account that the tracker has no room for. Forgetting another would renew its allowance.
var ErrFull = errors.New("too many accounts have been admitted without Redis")

// Tracker is what an enforcer has admitted without Redis. It is safe for concurrent use.
type Tracker struct {
	disk Disk
	// configured is the least number of enforcers that an allowance is divided by.
	configured int
	// inUse is false while no account is tracked, which lets a healthy enforcer skip the lock.
	inUse atomic.Bool

	mu       sync.Mutex
	outage   outage
	accounts map[ledger.AccountWindow]*spending
	// order holds the same accounts, oldest first, so that the file is written the same way each time.
	order []*spending
	// bytes estimates the accounts' memory, and is at most maxBytes.
	bytes int
	// logged is the size of the file.
	logged int
	// torn says that the file must be rewritten, as after a failed write, which may leave half a record.
	torn   bool
	buffer []byte
}

// spending is one account and window that was admitted units without Redis.
type spending struct {
	account ledger.AccountWindow
	seen    Seen
	Debt
	// earlier is the debt as it once stood, so that a steady trickle of new debt cannot keep the old from being cleared.
	earlier Debt
}

// Debt is what an enforcer admitted to one account and window without Redis.
type Debt struct {
	// Spent is all of it. It counts against the allowance until the window ends.
	Spent int64
	// Owed is the part that Redis may not know of until it is trued up past OwedAt.
	Owed   int64
	OwedAt policy.Instant
}

// Request asks for units of an account's allowance.
type Request struct {
	Account ledger.AccountWindow
	Terms   policy.Terms
	Ceiling policy.Ceiling
	Seen    Seen
	// Elsewhere is the part of the cap that is other regions' to spend.
	Elsewhere policy.Share
	// Regions is how many regions' enforcers draw on what is left of it, if more than this one's.
	Regions int
	Risk    policy.Risk
	// Units may be 0, which fits if any remain.
	Units int64
	// Force spends units that do not fit, because they have been used already. They are not Owed: like
	// a settlement's, they reach Redis from the ledger, and would count twice from then on.
	Force bool
	// Until is the latest stamp that the entry may have.
	Until policy.Instant
}

// Spend takes units if they fit, and has them on disk before it returns. It also returns what is left.
func (t *Tracker) Spend(r Request) (left int64, fits bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s, known := t.accounts[r.Account]
	if !known {
		s = &spending{account: r.Account}
	}
	if r.Seen.At >= s.seen.At {
		s.seen = r.Seen
	}
	// The share is of what the others left, and all that was ever spent in the window comes out of
	// it, so seeing the counter again renews nothing.
	left = max(0, Share(Part(r.Ceiling.Over(s.seen.Cap(r.Terms)), policy.Whole-r.Elsewhere)-s.seen.Used, max(t.configured, t.outage.enforcers)*max(1, r.Regions), r.Risk)-s.Spent)
	fits = max(1, r.Units) <= left
	if r.Units == 0 || !fits && !r.Force {
		return left, fits, nil
	}
	if !known {
		if t.bytes+s.size() > maxBytes {
			return left, false, ErrFull
		}
		a := &s.account
		a.Tenant, a.Limit, a.Subject = strings.Clone(a.Tenant), strings.Clone(a.Limit), strings.Clone(a.Subject)
		t.add(s)
	}
	before := s.Debt
	s.Spent, s.OwedAt = min(policy.Unbounded, s.Spent+r.Units), max(s.OwedAt, r.Until)
	if !r.Force {
		s.Owed = min(policy.Unbounded, s.Owed+r.Units)
	}
	if err := t.write(s.record()); err != nil {
		s.Debt = before
		return left, false, fmt.Errorf("the allowance cannot be kept on disk: %w", err)
	}
	return max(0, left-r.Units), fits, nil
}

// Undo takes back a Spend whose check was not admitted. forced is that Spend's Force.
func (t *Tracker) Undo(account ledger.AccountWindow, units int64, forced bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.accounts[account]; s != nil {
		if s.Spent = max(0, s.Spent-units); !forced {
			s.Owed, s.earlier.Owed = max(0, s.Owed-units), max(0, s.earlier.Owed-units)
		}
		_ = t.write(s.record()) // Without it the disk only says that less is left.
	}
}

// Debt returns an account's debt.
func (t *Tracker) Debt(account ledger.AccountWindow) Debt {
	if !t.inUse.Load() {
		return Debt{}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.accounts[account]; s != nil {
		return s.Debt
	}
	return Debt{}
}

// TruedUp clears what an account owed before the watermark of its counter's last true up.
func (t *Tracker) TruedUp(account ledger.AccountWindow, watermark policy.Instant) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.accounts[account]
	if s == nil {
		return
	}
	owed := s.Owed
	switch {
	case watermark > s.OwedAt:
		s.Owed = 0
	case watermark > s.earlier.OwedAt:
		s.Owed -= s.earlier.Owed
	default:
		return
	}
	s.earlier = s.Debt
	if s.Owed != owed {
		_ = t.write(s.record()) // Without it a restart only asks Redis once more.
	}
}

// Tidy forgets windows that have ended, and rewrites the file once it is mostly superseded records.
func (t *Tracker) Tidy(now policy.Instant) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	crowded := t.bytes > maxBytes/2
	// What a wrong clock dated in the future would otherwise never end, be trued up or be replaced.
	notAhead := func(instants ...*policy.Instant) {
		for _, at := range instants {
			if skew.Ahead(*at, now) {
				*at, t.torn = now, true
			}
		}
	}
	notAhead(&t.outage.began, &t.outage.healthySince)
	kept := t.order[:0]
	for _, s := range t.order {
		notAhead(&s.OwedAt, &s.earlier.OwedAt, &s.seen.At)
		// The margin is for a clock that is corrected backwards into the window.
		if now.Sub(s.account.Window.End) > time.Minute || crowded && now.Sub(s.OwedAt) > crowdedMemory {
			delete(t.accounts, s.account)
			t.bytes -= s.size()
			continue
		}
		kept = append(kept, s)
	}
	clear(t.order[len(kept):])
	t.order = kept
	t.inUse.Store(len(kept) > 0)
	if t.torn || t.logged > t.bytes+1<<20 {
		return t.rewrite()
	}
	return nil
}

func (t *Tracker) add(s *spending) {
	t.accounts[s.account] = s
	t.order = append(t.order, s)
	t.bytes += s.size()
	t.inUse.Store(true)
}

func (s *spending) size() int {
	return spendingBytes + len(s.account.Tenant) + len(s.account.Limit) + len(s.account.Subject)
}
