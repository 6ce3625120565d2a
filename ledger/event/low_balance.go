package event

import (
	"fmt"

	"quotaledger/ledger/money"
	"quotaledger/policy"
)

// LowBalance says that what remains of an account's allowance and credit has fallen under one of its limit's `alerts_below`.
type LowBalance struct {
	Window
	// Since is when the account last got more before that: the window's start, a top-up or a higher quota.
	Since policy.Instant `json:"since"`
	// Below and Remaining are money if Currency is set, and otherwise units. Remaining is as of when the biller looked.
	Below     money.Amount `json:"below"`
	Remaining money.Amount `json:"remaining"`
	Currency  string       `json:"currency"`
}

// EventID implements Data.
func (l *LowBalance) EventID() string {
	return newID("low balance", l.Tenant, l.Limit, l.Subject, l.WindowStart.String(), l.WindowEnd.String(), l.Since.String(), l.Below.Rat().RatString())
}

func (l *LowBalance) eventType() Type { return BalanceLow }

func (l *LowBalance) summary() string {
	return fmt.Sprintf("%s: %s left, under %s", l.name(), l.Remaining, quantity(l.Below, l.Currency))
}
