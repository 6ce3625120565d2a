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
	recorded, wanted := make([]credit.Recorded, len(accounts)), make([]CounterEpoch, len(accounts))
	of := make(map[ledger.Account]*credit.Recorded, len(accounts))
	for i, a := range accounts {
		wanted[i].Account, recorded[i].Repaid, of[a] = a, map[policy.Instant]int64{}, &recorded[i]
	}
	var a ledger.AccountWindow
	var d credit.Day
	err := s.eachWanted(ctx, "read the usage of accounts with credit", wanted, `
		SELECT `+chsql.AccountColumns+`, toInt32(day), sumIf(used, region = $1), `+chsql.TermsColumns+`, sum(used), sum(approximate), sum(granted)
		FROM usage_totals WHERE `+ofWantedAccounts+` GROUP BY ALL`,
		[]any{region}, append(append(chsql.IntoAccount(&a), (*int32)(&d.Day), &d.UsedHere), intoUsage(&d.Usage)...), func() error {
			d.Window = a.Window
			of[a.Account].Days = append(of[a.Account].Days, d)
			return nil
		})
	if err != nil {
		return nil, err
	}
	var start policy.Instant
	var units int64
	err = s.eachWanted(ctx, "read the repayments of accounts with credit", wanted, `
		WITH false AS shadow
		SELECT tenant, limit_name, subject, toUnixTimestamp64Micro(repay_window_start), repay_units
		FROM statement_revisions FINAL WHERE `+ofWantedAccounts+` AND repay_units != 0`,
		nil, []any{&a.Tenant, &a.Limit, &a.Subject, (*int64)(&start), &units}, func() error {
			of[a.Account].Repaid[start] += units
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
