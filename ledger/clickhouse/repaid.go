package clickhouse

import (
	"context"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// Repayment is how many units a window gives up for what earlier windows borrowed.
type Repayment struct {
	// Units is negative if revisions gave back more than was borrowed.
	Units int64
	// Known is false until the ledger is complete up to the window's start.
	Known bool
}

// Repaid returns a repayment for each account window, in order. It does not wait for the biller:
// what a window that is not closed yet will ask to be repaid is worked out from its usage.
func (s *Store) Repaid(ctx context.Context, accounts []ledger.AccountWindow) ([]Repayment, error) {
	// Read first: usage that is read later is then complete at least this far.
	complete, err := s.CompleteUpTo(ctx)
	if err != nil {
		return nil, err
	}
	books := make(map[ledger.Account]*repayBook, len(accounts))
	for _, a := range accounts {
		books[a.Account] = &repayBook{}
	}
	// Nearly every chain ends at the window before. The others are read again, from further back.
	pending := accounts
	for reach := 1; len(pending) > 0; reach *= 16 {
		if err := s.readBooks(ctx, books, pending, reach); err != nil {
			return nil, s.failed("read repayments", err)
		}
		var unfinished []ledger.AccountWindow
		for _, a := range pending {
			if _, finished := books[a.Account].repaid(a.Window.Start); !finished {
				unfinished = append(unfinished, a)
			}
		}
		pending = unfinished
	}
	repayments := make([]Repayment, len(accounts))
	for i, a := range accounts {
		repayments[i].Units, _ = books[a.Account].repaid(a.Window.Start)
		repayments[i].Known = a.Window.Start <= complete
	}
	return repayments, nil
}

// repayBook is one account's windows that end at or after `from`.
type repayBook struct {
	from  policy.Instant
	byEnd map[policy.Instant]*pastWindow
	// closed has the ends of the windows that have a revision.
	closed map[policy.Instant]bool
	// owed is what closed revisions ask of the window that starts at an instant.
	owed map[policy.Instant]int64
}

type pastWindow struct {
	start  policy.Instant
	usage  []ledger.Usage
	repays bool
}

// repaid works out the window that starts at an instant. It is not finished if the chain of unclosed
// windows leads further back than the book was read.
func (b *repayBook) repaid(start policy.Instant) (units int64, finished bool) {
	var chain []policy.Instant
	at := start
	for w := b.byEnd[at]; w != nil && w.repays && !b.closed[at]; w = b.byEnd[at] {
		chain, at = append(chain, at), w.start
	}
	units = b.owed[at]
	for i := len(chain) - 1; i >= 0; i-- {
		units = b.owed[chain[i]] + ledger.NewStatement(ledger.AccountWindow{}, b.byEnd[chain[i]].usage, units).ToRepay()
	}
	return units, at >= b.from
}

// readBooks reads the accounts' books anew, back to `reach` windows before the earliest of them.
func (s *Store) readBooks(ctx context.Context, books map[ledger.Account]*repayBook, accounts []ledger.AccountWindow, reach int) error {
	from, to := policy.Forever, policy.Instant(0)
	for _, a := range accounts {
		// A lifetime window starts at 0, and has nothing before it.
		if a.Window.Start > 0 {
			from = min(from, max(0, a.Window.Start-policy.Instant(reach-1)*(a.Window.End-a.Window.Start)))
		}
		to = max(to, a.Window.Start)
	}
	names := make([]ledger.AccountWindow, len(accounts))
	for i, a := range accounts {
		names[i].Account = a.Account
		*books[a.Account] = repayBook{
			from: min(from, a.Window.Start), byEnd: map[policy.Instant]*pastWindow{}, closed: map[policy.Instant]bool{}, owed: map[policy.Instant]int64{},
		}
	}
	const ofWanted = `tenant IN (SELECT tenant FROM wanted) AND (tenant, limit_name, subject, shadow) IN (SELECT tenant, limit_name, subject, shadow FROM wanted)`
	var account ledger.AccountWindow
	var units, repayFrom int64
	err := s.eachWanted(ctx, inNoEpoch(names), `
		WITH false AS shadow
		SELECT `+accountColumns+`, repay_units, toUnixTimestamp64Micro(repay_window_start)
		FROM statement_revisions FINAL
		WHERE `+ofWanted+` AND (window_end >= `+instant(from)+` OR repay_window_start >= `+instant(from)+`)`,
		nil, append(intoAccount(&account), &units, &repayFrom), func() error {
			book := books[account.Account]
			book.owed[policy.Instant(repayFrom)] += units
			book.closed[account.Window.End] = true
			return nil
		})
	if err != nil {
		return err
	}
	// Usage is the dear part, and is not needed once the window before has closed.
	names = names[:0]
	for _, a := range accounts {
		if !books[a.Account].closed[a.Window.Start] {
			names = append(names, ledger.AccountWindow{Account: a.Account})
		}
	}
	var u ledger.Usage
	return s.eachWanted(ctx, inNoEpoch(names), `
		SELECT `+accountColumns+`, `+termsColumns+`, sum(used), sum(approximate), sum(granted)
		FROM usage_totals WHERE `+ofWanted+` AND window_end >= `+instant(from)+` AND window_end <= `+instant(to)+` GROUP BY ALL`,
		nil, append(intoAccount(&account), intoUsage(&u)...), func() error {
			book := books[account.Account]
			w := book.byEnd[account.Window.End]
			if w == nil {
				w = &pastWindow{start: account.Window.Start}
				book.byEnd[account.Window.End] = w
			}
			w.usage = append(w.usage, u)
			w.repays = w.repays || u.Terms.Repay && u.Terms.BorrowMax > 0
			return nil
		})
}
