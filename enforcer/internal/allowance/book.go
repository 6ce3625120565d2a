package allowance

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"quotaledger/ledger"
	"quotaledger/policy"
)

const (
	// maxBytes bounds the book's memory: about 200,000 accounts with short names.
	maxBytes  = 64 << 20
	pageBytes = 320
	// crowdedMemory is how long a crowded book remembers an account that has spent nothing since.
	crowdedMemory = time.Hour
)

// ErrFull refuses an account that the book has no room for. Forgetting another would renew its allowance.
var ErrFull = errors.New("too many accounts have been admitted without Redis")

// Book is what an enforcer has admitted without Redis. It is safe for concurrent use.
type Book struct {
	disk       Disk
	configured int
	// inUse lets a healthy enforcer skip the lock.
	inUse atomic.Bool

	mu     sync.Mutex
	outage outage
	pages  map[ledger.AccountWindow]*page
	order  []*page
	bytes  int
	// logged is the size of the file, and torn says that a write to it failed.
	logged int
	torn   bool
	buffer []byte
}

type page struct {
	account ledger.AccountWindow
	seen    Seen
	Debt
	// earlier is the debt as it once stood, so that a steady trickle of new debt cannot keep the old from being cleared.
	earlier Debt
}

// Debt is what an enforcer admitted to one account and window without Redis.
type Debt struct {
	Spent int64
	// Owed is the part that Redis may not know of until it is trued up past OwedAt.
	Owed   int64
	OwedAt policy.Instant
}

// Request asks for units of an account's allowance.
type Request struct {
	Account ledger.AccountWindow
	Terms   policy.Terms
	Seen    Seen
	// Elsewhere is the part of the cap that is other regions' to spend.
	Elsewhere policy.Share
	// Regions is how many regions' enforcers draw on what is left of it, if more than this one's.
	Regions int
	Risk    policy.Risk
	// Units may be 0, which fits if any remain.
	Units int64
	// Force spends units that do not fit, because they have been used already.
	Force bool
	// Until is the latest stamp that the entry may have.
	Until policy.Instant
}

// Spend takes units if they fit, and has them on disk before it returns. It also returns what is left.
func (b *Book) Spend(r Request) (left int64, fits bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	p, known := b.pages[r.Account]
	if !known {
		p = &page{account: r.Account}
	}
	if r.Seen.At >= p.seen.At {
		p.seen = r.Seen
	}
	// The share is of what the others left, and all that was ever spent in the window comes out of
	// it, so seeing the counter again renews nothing.
	left = max(0, Share(Part(p.seen.Cap(r.Terms), policy.Whole-r.Elsewhere)-p.seen.Used, max(b.configured, b.outage.enforcers)*max(1, r.Regions), r.Risk)-p.Spent)
	fits = max(1, r.Units) <= left
	if r.Units == 0 || !fits && !r.Force {
		return left, fits, nil
	}
	if !known {
		if b.bytes+p.size() > maxBytes {
			return left, false, ErrFull
		}
		a := &p.account
		a.Tenant, a.Limit, a.Subject = strings.Clone(a.Tenant), strings.Clone(a.Limit), strings.Clone(a.Subject)
		b.add(p)
	}
	before := p.Debt
	p.Debt = Debt{
		Spent: min(policy.Unbounded, p.Spent+r.Units), Owed: min(policy.Unbounded, p.Owed+r.Units), OwedAt: max(p.OwedAt, r.Until),
	}
	if err := b.write(p.record()); err != nil {
		p.Debt = before
		return left, false, fmt.Errorf("the allowance cannot be kept on disk: %w", err)
	}
	return max(0, left-r.Units), fits, nil
}

// Undo takes back a Spend whose check was not admitted.
func (b *Book) Undo(account ledger.AccountWindow, units int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if p := b.pages[account]; p != nil {
		p.Spent, p.Owed = max(0, p.Spent-units), max(0, p.Owed-units)
		p.earlier.Owed = max(0, p.earlier.Owed-units)
		_ = b.write(p.record()) // Without it the disk only says that less is left.
	}
}

// Debt returns an account's debt.
func (b *Book) Debt(account ledger.AccountWindow) Debt {
	if !b.inUse.Load() {
		return Debt{}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if p := b.pages[account]; p != nil {
		return p.Debt
	}
	return Debt{}
}

// TruedUp clears what an account owed before the watermark of its counter's last true up.
func (b *Book) TruedUp(account ledger.AccountWindow, watermark policy.Instant) {
	b.mu.Lock()
	defer b.mu.Unlock()
	p := b.pages[account]
	if p == nil {
		return
	}
	owed := p.Owed
	switch {
	case watermark > p.OwedAt:
		p.Owed = 0
	case watermark > p.earlier.OwedAt:
		p.Owed -= p.earlier.Owed
	default:
		return
	}
	p.earlier = p.Debt
	if p.Owed != owed {
		_ = b.write(p.record()) // Without it a restart only asks Redis once more.
	}
}

// Tidy forgets windows that have ended, and rewrites the file once it is mostly superseded records.
func (b *Book) Tidy(now policy.Instant) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	crowded := b.bytes > maxBytes/2
	kept := b.order[:0]
	for _, p := range b.order {
		// The margin is for a clock that is corrected backwards into the window.
		if now.Sub(p.account.Window.End) > time.Minute || crowded && now.Sub(p.OwedAt) > crowdedMemory {
			delete(b.pages, p.account)
			b.bytes -= p.size()
			continue
		}
		kept = append(kept, p)
	}
	clear(b.order[len(kept):])
	b.order = kept
	b.inUse.Store(len(kept) > 0)
	if b.torn || b.logged > b.bytes+1<<20 {
		return b.rewrite()
	}
	return nil
}

func (b *Book) add(p *page) {
	b.pages[p.account] = p
	b.order = append(b.order, p)
	b.bytes += p.size()
	b.inUse.Store(true)
}

func (p *page) size() int {
	return pageBytes + len(p.account.Tenant) + len(p.account.Limit) + len(p.account.Subject)
}
