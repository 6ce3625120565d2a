package clickhouse

import (
	"context"
	"slices"

	"quotaledger/internal/repayment"
	"quotaledger/internal/tables/chsql"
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
	repayments := make([]Repayment, len(accounts))
	pending := make([]int, len(accounts))
	for i, a := range accounts {
		repayments[i].Known, pending[i] = a.Window.Start <= complete, i
	}
	// Nearly every answer depends only on the window before. The others are read again, from further back.
	for reach := 1; len(pending) > 0; reach *= 16 {
		wanted := make([]ledger.AccountWindow, len(pending))
		for n, i := range pending {
			wanted[n] = accounts[i]
		}
		forecasts, from, err := s.readForecasts(ctx, wanted, reach)
		if err != nil {
			return nil, err
		}
		pending = slices.DeleteFunc(pending, func(i int) (answered bool) {
			a := accounts[i]
			units, dependsFrom := forecasts[a.Account].Repaid(a.Window.Start)
			repayments[i].Units = units
			return dependsFrom >= min(from, a.Window.Start)
		})
	}
	return repayments, nil
}

// readForecasts reads the accounts' windows, back to `reach` windows before the earliest of them.
// The forecasts have every window that ends at or after the instant returned.
func (s *Store) readForecasts(ctx context.Context, accounts []ledger.AccountWindow, reach int) (map[ledger.Account]*repayment.Forecast, policy.Instant, error) {
	from, to := policy.Forever, policy.Instant(0)
	forecasts := make(map[ledger.Account]*repayment.Forecast, len(accounts))
	names := make([]ledger.AccountWindow, len(accounts))
	for i, a := range accounts {
		// A lifetime window starts at 0, and has nothing before it.
		if a.Window.Start > 0 {
			from = min(from, max(0, a.Window.Start-policy.Instant(reach-1)*(a.Window.End-a.Window.Start)))
		}
		to = max(to, a.Window.Start)
		names[i].Account, forecasts[a.Account] = a.Account, &repayment.Forecast{}
	}
	var account ledger.AccountWindow
	var debt repayment.Debt
	err := s.eachWanted(ctx, "read repayments", inNoEpoch(names), `
		WITH false AS shadow
		SELECT `+chsql.AccountColumns+`, repay_units, toUnixTimestamp64Micro(repay_window_start)
		FROM statement_revisions FINAL
		WHERE `+ofWantedAccounts+` AND (window_end >= `+chsql.Instant(from)+` OR repay_window_start >= `+chsql.Instant(from)+`)`,
		nil, append(chsql.IntoAccount(&account), &debt.Units, (*int64)(&debt.WindowStart)), func() error {
			forecasts[account.Account].AddRevision(account.Window, debt)
			return nil
		})
	if err != nil {
		return nil, 0, err
	}
	// Usage costs the most to read, and is not needed once the window before has closed.
	names = names[:0]
	for _, a := range accounts {
		if !forecasts[a.Account].Closed(a.Window.Start) {
			names = append(names, ledger.AccountWindow{Account: a.Account})
		}
	}
	var u ledger.Usage
	err = s.eachWanted(ctx, "read repayments", inNoEpoch(names), `
		SELECT `+chsql.AccountColumns+`, `+chsql.TermsColumns+`, sum(used), sum(approximate), sum(granted)
		FROM usage_totals WHERE `+ofWantedAccounts+` AND window_end >= `+chsql.Instant(from)+` AND window_end <= `+chsql.Instant(to)+` GROUP BY ALL`,
		nil, append(chsql.IntoAccount(&account), intoUsage(&u)...), func() error {
			forecasts[account.Account].AddUsage(account.Window, u)
			return nil
		})
	return forecasts, from, err
}
