package balances

import (
	"cmp"
	"maps"
	"slices"

	"quotaledger/internal/credit"
	"quotaledger/internal/repayment"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// Recorded is an account's usage and its closed statements.
type Recorded struct {
	ledger.Account
	Days      []Day
	Revisions []event.Statement
}

// Used returns the usage of each window. That of a window which spans periods has its Period.
func (r *Recorded) Used(h *policy.History) map[policy.Window][]ledger.Usage {
	used := map[policy.Window][]ledger.Usage{}
	var period policy.Period
	for _, d := range r.Days {
		if d.Day < period.FirstDay || d.Day >= period.EndDay {
			period = h.PeriodOfDay(r.Tenant, d.Day)
		}
		if d.Window.Start < period.Start || d.Window.End > period.End {
			d.Period = period.FirstDay
		}
		used[d.Window] = append(used[d.Window], d.Usage)
	}
	return used
}

// Repaid returns what the closed statements ask of each window, by its start.
func (r *Recorded) Repaid() map[policy.Instant]int64 {
	repaid := map[policy.Instant]int64{}
	for _, s := range r.Revisions {
		if s.RepayUnits != 0 {
			repaid[s.RepayWindowStart] += s.RepayUnits
		}
	}
	return repaid
}

// Live returns the balance at an instant without waiting for a biller: a window that has no closed statement
// counts as if it closed on time.
func (r *Recorded) Live(h *policy.History, at policy.Instant) credit.Balance {
	closed := map[policy.Window]bool{}
	for _, s := range r.Revisions {
		closed[s.AccountWindow().Window] = true
	}
	return r.Close(h, at, func(s ledger.Statement) repayment.Debt {
		if closed[s.Window] {
			return repayment.Debt{}
		}
		return repayment.DebtOf(s, repayment.Closes{}, nil)
	})
}

// Close gives revise the statement of each window with usage that ends by an instant, oldest first, and returns the
// balance at that instant. The debt that revise returns lowers a later window's allowance, so the credit is drawn again.
func (r *Recorded) Close(h *policy.History, at policy.Instant, revise func(ledger.Statement) repayment.Debt) credit.Balance {
	used, repaid := r.Used(h), r.Repaid()
	balance := Draw(h, r.Account, used, repaid, at)
	for _, w := range slices.SortedFunc(maps.Keys(used), func(a, b policy.Window) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.End, b.End)) }) {
		if w.End > at {
			continue
		}
		if debt := revise(balance.Statement(w)); debt.Units != 0 {
			repaid[debt.WindowStart] += debt.Units
			balance = Draw(h, r.Account, used, repaid, at)
		}
	}
	return balance
}

// Draw is credit.Draw, for usage by window and for repayments by the start of the window that makes them.
//
// A subject is unknown until it has usage, so its balance leaves out the rollover that expired before its first window.
func Draw(h *policy.History, a ledger.Account, used map[policy.Window][]ledger.Usage, repaid map[policy.Instant]int64, at policy.Instant) credit.Balance {
	first := policy.Forever
	for w, usage := range used {
		if slices.ContainsFunc(usage, func(u ledger.Usage) bool { return u.Used != 0 || u.Granted != 0 }) {
			first = min(first, w.Start)
		}
	}
	balance := credit.Draw(h, a, credit.Windows(h, a, used, repaid, at), at)
	if a.Subject != "" {
		balance.Grants = slices.DeleteFunc(balance.Grants, func(g credit.Grant) bool { return g.Rollover && g.Expires <= min(first, at) })
	}
	return balance
}
