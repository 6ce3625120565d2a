package clickhouse

import (
	"context"

	"quotaledger/internal/credit"
	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// Recorded returns the usage and the repayments of each account's whole life, in order. The accounts must differ.
func (s *Store) Recorded(ctx context.Context, region string, accounts []ledger.Account) ([]credit.Recorded, error) {
	days, _, err := s.usageByDay(ctx, region, accounts)
	if err != nil {
		return nil, err
	}
	return s.withRepayments(ctx, accounts, days)
}

// wholeLives returns accounts as a query wants them, and the place of each.
func wholeLives(accounts []ledger.Account) ([]CounterEpoch, map[ledger.Account]int) {
	wanted, places := make([]CounterEpoch, len(accounts)), make(map[ledger.Account]int, len(accounts))
	for i, a := range accounts {
		wanted[i].Account, places[a] = a, i
	}
	return wanted, places
}

// usageByDay returns each account's usage, and how many rows it sums.
func (s *Store) usageByDay(ctx context.Context, region string, accounts []ledger.Account) ([][]credit.Day, []uint64, error) {
	wanted, places := wholeLives(accounts)
	days, rows := make([][]credit.Day, len(accounts)), make([]uint64, len(accounts))
	var a ledger.AccountWindow
	var d credit.Day
	var count uint64
	err := s.eachWanted(ctx, "read the usage of accounts with credit", wanted, `
		SELECT `+chsql.AccountColumns+`, count(), toInt32(day), sumIf(used, region = $1), `+chsql.TermsColumns+`, sum(used), sum(approximate), sum(granted)
		FROM usage_totals WHERE `+ofWantedAccounts+` GROUP BY ALL`,
		[]any{region}, append(append(chsql.IntoAccount(&a), &count, (*int32)(&d.Day), &d.UsedHere), intoUsage(&d.Usage)...), func() error {
			i := places[a.Account]
			d.Window = a.Window
			days[i], rows[i] = append(days[i], d), rows[i]+count
			return nil
		})
	if err != nil {
		return nil, nil, err
	}
	return days, rows, nil
}

func (s *Store) withRepayments(ctx context.Context, accounts []ledger.Account, days [][]credit.Day) ([]credit.Recorded, error) {
	wanted, places := wholeLives(accounts)
	recorded := make([]credit.Recorded, len(accounts))
	for i := range recorded {
		recorded[i] = credit.Recorded{Days: days[i], Repaid: map[policy.Instant]int64{}}
	}
	var a ledger.Account
	var start policy.Instant
	var units int64
	err := s.eachWanted(ctx, "read the repayments of accounts with credit", wanted, `
		WITH false AS shadow
		SELECT tenant, limit_name, subject, toUnixTimestamp64Micro(repay_window_start), repay_units
		FROM statement_revisions FINAL WHERE `+ofWantedAccounts+` AND repay_units != 0`,
		nil, []any{&a.Tenant, &a.Limit, &a.Subject, (*int64)(&start), &units}, func() error {
			recorded[places[a]].Repaid[start] += units
			return nil
		})
	return recorded, err
}

// AccountsOf lists the tenants' accounts that have ever had usage under a limit with one of the names.
func (s *Store) AccountsOf(ctx context.Context, limits []string) ([]ledger.Account, error) {
	return chsql.All(ctx, s.db(), "list accounts",
		`SELECT DISTINCT tenant, limit_name, subject FROM usage_totals WHERE has($1, limit_name) AND NOT shadow AND tenant != ''`,
		[]any{limits}, func(a *ledger.Account) []any { return []any{&a.Tenant, &a.Limit, &a.Subject} })
}
