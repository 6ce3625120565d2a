package billing

import (
	"context"
	"hash/maphash"
	"time"

	"quotaledger/billing/books"
	"quotaledger/internal/credit"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// confirmAfter is when a balance that has stopped changing is saved once more, in case another biller saved an older one over it.
const confirmAfter = time.Minute

// savedBalances is what a watcher remembers of each account with credit, so that it writes only what has changed,
// and looks again when time alone changes it.
type savedBalances struct {
	seed     maphash.Seed
	accounts map[ledger.Account]savedBalance
	// earliest is no later than any account's due.
	earliest policy.Instant
}

type savedBalance struct {
	// windows and grants are hashes of what was written.
	windows, grants uint64
	// due is when the account is to be read and written, with or without news.
	due policy.Instant
}

func newSavedBalances() savedBalances {
	return savedBalances{seed: maphash.MakeSeed(), accounts: map[ledger.Account]savedBalance{}, earliest: policy.Forever}
}

func (s *savedBalances) has(a ledger.Account) bool {
	_, known := s.accounts[a]
	return known
}

func (s *savedBalances) makeDue(accounts []ledger.Account) {
	for _, a := range accounts {
		s.accounts[a], s.earliest = savedBalance{}, 0
	}
}

func (s *savedBalances) anyDue(now policy.Instant) bool { return len(s.due(now, 1)) > 0 }

func (s *savedBalances) due(now policy.Instant, most int) (due []ledger.Account) {
	if now < s.earliest {
		return nil
	}
	earliest := policy.Forever
	for a, saved := range s.accounts {
		if earliest = min(earliest, saved.due); saved.due <= now {
			if due = append(due, a); len(due) == most {
				return due
			}
		}
	}
	s.earliest = earliest
	return due
}

// save writes the balances that have changed or are due.
func (s *savedBalances) save(ctx context.Context, to *books.Books, h *policy.History, drawn []credit.Balance, now policy.Instant) error {
	var windows, grants []credit.Balance
	next := make([]savedBalance, len(drawn))
	for i, balance := range drawn {
		last := s.accounts[balance.Account]
		next[i] = s.hash(balance)
		next[i].due = nextChange(h, balance.Account, now)
		if last.due > now {
			next[i].due = min(next[i].due, now.Add(confirmAfter))
		}
		if last.due <= now || last.windows != next[i].windows {
			windows = append(windows, balance)
		}
		if last.due <= now || last.grants != next[i].grants {
			grants = append(grants, balance)
		}
	}
	// The grants go first, because a later biller finds the account by them.
	if err := to.SaveGrants(ctx, grants); err != nil {
		return err
	}
	if err := to.SaveCredit(ctx, windows); err != nil {
		return err
	}
	for i, balance := range drawn {
		s.accounts[balance.Account], s.earliest = next[i], min(s.earliest, next[i].due)
	}
	return nil
}

func (s *savedBalances) hash(balance credit.Balance) savedBalance {
	var windows, grants maphash.Hash
	windows.SetSeed(s.seed)
	grants.SetSeed(s.seed)
	for _, w := range balance.Windows {
		maphash.WriteComparable(&windows, w.Window)
		for _, u := range w.Usage {
			maphash.WriteComparable(&windows, ledger.Usage{Terms: u.Terms, Credit: u.Credit})
		}
	}
	for _, g := range balance.Grants {
		maphash.WriteComparable(&grants, g.Grant)
		maphash.WriteComparable(&grants, [...]int64{g.Used, g.Left})
	}
	return savedBalance{windows: windows.Sum64(), grants: grants.Sum64()}
}

// nextChange returns when one of an account's grants next begins or expires, or Forever.
func nextChange(h *policy.History, a ledger.Account, now policy.Instant) policy.Instant {
	next := policy.Forever
	if h.RollsOver(a.Tenant, a.Limit) {
		// Every window that rolls over ends at a midnight.
		_, day := h.Day(a.Tenant, now)
		next = day.End
	}
	for _, g := range h.Grants(a.Tenant) {
		for _, at := range []policy.Instant{g.At, g.Expires} {
			if g.Limit == a.Limit && g.Subject == a.Subject && at > now {
				next = min(next, at)
			}
		}
	}
	return next
}
