package event

import (
	"strconv"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// Window names an account and one of its windows.
type Window struct {
	Tenant      string         `json:"tenant"`
	Limit       string         `json:"limit_name"`
	Subject     string         `json:"subject"`
	WindowStart policy.Instant `json:"window_start"`
	WindowEnd   policy.Instant `json:"window_end"`
}

// WindowOf names an account's window in an event.
func WindowOf(of ledger.AccountWindow) Window {
	return Window{of.Tenant, of.Limit, of.Subject, of.Window.Start, of.Window.End}
}

// AccountWindow is the inverse of WindowOf.
func (w Window) AccountWindow() ledger.AccountWindow {
	return ledger.AccountWindow{
		Account: ledger.Account{Tenant: w.Tenant, Limit: w.Limit, Subject: w.Subject},
		Window:  policy.Window{Start: w.WindowStart, End: w.WindowEnd},
	}
}

func (w Window) tenant() string { return w.Tenant }

func (w Window) id(about string, number uint32) string {
	return newID(about, w.Tenant, w.Limit, w.Subject, w.WindowStart.String(), w.WindowEnd.String(), strconv.FormatUint(uint64(number), 10))
}

// Threshold says that an account has used a share of its allowance. It comes once for each window and percent,
// and again after each top-up.
type Threshold struct {
	Window
	Percent   uint32 `json:"percent"`
	Allowance int64  `json:"allowance"`
	// Used is what the ledger held when the biller looked.
	Used int64 `json:"used"`
	// Repeat counts the earlier events of this window and percent.
	Repeat uint32 `json:"repeat,omitempty"`
	// ToppedUpAt is the time of the window's last top-up or lasting grant before the share was reached, or 0.
	ToppedUpAt policy.Instant `json:"topped_up_at,omitzero"`
	// Currency is set for a money limit. Allowance and Used are then billionths of its unit, and the amounts say the same as money.
	Currency        string `json:"currency,omitempty"`
	AllowanceAmount string `json:"allowance_amount,omitempty"`
	UsedAmount      string `json:"used_amount,omitempty"`
}

// EventID implements Data.
func (t *Threshold) EventID() string {
	if t.Repeat > 0 {
		return t.id("threshold, repeat "+strconv.FormatUint(uint64(t.Repeat), 10), t.Percent)
	}
	return t.id("threshold", t.Percent)
}

func (t *Threshold) eventType() Type { return ThresholdReached }

// Statement is one revision of a closed window. It holds totals, and replaces the revision before it.
type Statement struct {
	Window
	// Revision is 1 for the close.
	Revision uint32 `json:"revision"`
	Totals
	// RepayUnits is what this revision adds to the units that are to be repaid. It is negative
	// when the revision lowers what was borrowed.
	RepayUnits int64 `json:"repay_units"`
	// RepayWindowStart names the window whose allowance RepayUnits come out of.
	RepayWindowStart policy.Instant `json:"repay_window_start"`
	// Currency is set for a money limit, whose numbers are billionths of its unit.
	Currency string `json:"currency,omitempty"`
}

// Totals are the numbers of a statement.
type Totals struct {
	Quota   int64 `json:"quota"`
	Granted int64 `json:"granted"`
	Repaid  int64 `json:"repaid"`
	Used    int64 `json:"used"`
	policy.Split
	Approximate int64 `json:"approximate"`
	// Credited is the part of Included that lasting grants covered.
	Credited int64 `json:"credited,omitempty"`
}

// TotalsOf returns the numbers of a statement.
func TotalsOf(s ledger.Statement) Totals {
	return Totals{s.Quota, s.Granted, s.Repaid, s.Used, s.Split, s.Approximate, s.Credited}
}

// EventID implements Data.
func (s *Statement) EventID() string { return s.id("statement", s.Revision) }

func (s *Statement) eventType() Type {
	if s.Revision > 1 {
		return StatementRevised
	}
	return StatementClosed
}
