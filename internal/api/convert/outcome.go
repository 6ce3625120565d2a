package convert

import (
	"errors"
	"fmt"

	"quotaledger/billing"
	"quotaledger/internal/balances"
	"quotaledger/ledger/money"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// Amount writes a limit's units: as money if it has a currency. grants.ParseAmount is its reverse.
func Amount(units int64, currency string) string { return balances.Amount(units, currency).String() }

// Outcome returns what a write does to the bills and to credit. The caller adds Repeat, DryRun and Warnings.
func Outcome(effects []billing.Effect, credits []billing.CreditEffect) *quotaledgerv1.Outcome {
	outcome := new(quotaledgerv1.Outcome)
	for _, e := range effects {
		outcome.Effects = append(outcome.Effects, &quotaledgerv1.Effect{
			Tenant: e.Tenant, PeriodStart: Timestamp(e.PeriodStart), PeriodEnd: Timestamp(e.PeriodEnd), Closed: e.Closed, Currency: e.Currency,
			Before: e.Before.String(), After: e.After.String(), EarnedBefore: e.EarnedBefore.String(), EarnedAfter: e.EarnedAfter.String(),
		})
	}
	for _, e := range credits {
		amount := func(units int64) string { return Amount(units, e.Currency) }
		outcome.Credits = append(outcome.Credits, &quotaledgerv1.CreditEffect{
			Tenant: e.Tenant, Limit: e.Limit, Subject: SubjectMap(e.Subject), Meter: e.Meter, Currency: e.Currency, At: Timestamp(e.At),
			LeftBefore: amount(e.Before.Left), LeftAfter: amount(e.After.Left),
			ExpiredBefore: amount(e.Before.Expired), ExpiredAfter: amount(e.After.Expired),
			WaivedBefore: amount(e.Before.Waived), WaivedAfter: amount(e.After.Waived), Stranded: amount(e.Stranded),
		})
	}
	return outcome
}

// Effects is the reverse of Outcome, for a command that prints an answer.
func Effects(outcome *quotaledgerv1.Outcome) (effects []billing.Effect, credits []billing.CreditEffect, err error) {
	read := func(text string) money.Amount {
		amount, fault := money.Parse(text)
		err = errors.Join(err, fault)
		return amount
	}
	for _, e := range outcome.GetEffects() {
		effects = append(effects, billing.Effect{
			Tenant: e.GetTenant(), PeriodStart: InstantOr(e.GetPeriodStart(), 0), PeriodEnd: InstantOr(e.GetPeriodEnd(), 0), Closed: e.GetClosed(), Currency: e.GetCurrency(),
			Before: read(e.GetBefore()), After: read(e.GetAfter()), EarnedBefore: read(e.GetEarnedBefore()), EarnedAfter: read(e.GetEarnedAfter()),
		})
	}
	for _, e := range outcome.GetCredits() {
		units := func(text string) int64 {
			units, ok := balances.Units(read(text), e.GetCurrency())
			if !ok {
				err = errors.Join(err, fmt.Errorf("%q is not an amount of a limit", text))
			}
			return units
		}
		credit := billing.CreditEffect{
			Meter: e.GetMeter(), Currency: e.GetCurrency(), At: InstantOr(e.GetAt(), 0), Stranded: units(e.GetStranded()),
			Before: billing.CreditState{Left: units(e.GetLeftBefore()), Expired: units(e.GetExpiredBefore()), Waived: units(e.GetWaivedBefore())},
			After:  billing.CreditState{Left: units(e.GetLeftAfter()), Expired: units(e.GetExpiredAfter()), Waived: units(e.GetWaivedAfter())},
		}
		credit.Tenant, credit.Limit, credit.Subject = e.GetTenant(), e.GetLimit(), SubjectText(e.GetSubject())
		credits = append(credits, credit)
	}
	return effects, credits, err
}
