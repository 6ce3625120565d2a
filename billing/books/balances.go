package books

import (
	"context"
	"time"

	"quotaledger/internal/credit"
	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// News is what ClickHouse has got lately that can change a balance or earn an alert.
type News struct {
	// Windows got usage, a top-up or a repayment.
	Windows []ledger.AccountWindow
	// Tenants got a record or a grant.
	Tenants []string
}

// News returns what has come since an instant. It leaves out the windows of any other limits than those named.
func (b *Books) News(ctx context.Context, since policy.Instant, limits []string) (news News, err error) {
	if ctx, err = withNames(ctx, "limit_name", limits); err != nil {
		return news, err
	}
	isNew := chsql.NewSince(chsql.Cursor(since))
	const named = ` AND limit_name IN (SELECT limit_name FROM wanted)`
	var w ledger.AccountWindow
	err = b.db().Each(ctx, "read what is new", `
		SELECT DISTINCT `+windowColumns+` FROM tallies WHERE NOT shadow AND `+isNew+named+`
		UNION ALL SELECT DISTINCT `+windowColumns+` FROM statement_revisions WHERE repay_units != 0 AND `+isNew+named+`
		UNION ALL SELECT DISTINCT tenant, '', '', toInt64(0), toInt64(0) FROM tenant_records WHERE `+isNew+`
		UNION ALL SELECT DISTINCT tenant, '', '', toInt64(0), toInt64(0) FROM grant_records WHERE `+isNew,
		nil, intoWindow(&w), func() error {
			if w.Limit == "" {
				news.Tenants = append(news.Tenants, w.Tenant)
			} else {
				news.Windows = append(news.Windows, w)
			}
			return nil
		})
	return news, err
}

// SavedBalances lists the accounts of the tenants, or of all if there are none, that SaveGrants has been given.
func (b *Books) SavedBalances(ctx context.Context, tenants []string) ([]ledger.Account, error) {
	ctx, err := withTenants(ctx, tenants)
	if err != nil {
		return nil, err
	}
	return chsql.All(ctx, b.db(), "list balances", `SELECT DISTINCT tenant, limit_name, subject FROM credit_accounts WHERE $1 OR `+ofWantedTenants,
		[]any{len(tenants) == 0}, func(a *ledger.Account) []any { return []any{&a.Tenant, &a.Limit, &a.Subject} })
}

// SaveCredit stores the credit that the balances' windows had, for the view `statements`.
func (b *Books) SaveCredit(ctx context.Context, balances []credit.Balance) error {
	var rows [][]any
	for _, balance := range balances {
		for _, w := range balance.Windows {
			since, versions, plans, credits := []time.Time{}, []uint32{}, []string{}, []int64{}
			places := map[policy.Terms]int{}
			for _, u := range w.Usage {
				// The usage of one set of terms may lie in several periods, of which the first had the most.
				key := policy.Terms{Since: u.Terms.Since, PolicyVersion: u.Terms.PolicyVersion, Plan: u.Terms.Plan}
				if i, listed := places[key]; listed {
					credits[i] = max(credits[i], u.Credit)
				} else if u.Credit > 0 {
					places[key] = len(credits)
					since, versions, plans, credits = append(since, key.Since.Time()), append(versions, key.PolicyVersion), append(plans, key.Plan), append(credits, u.Credit)
				}
			}
			rows = append(rows, []any{balance.Tenant, balance.Limit, balance.Subject, w.Start.Time(), w.End.Time(), since, versions, plans, credits})
		}
	}
	return b.store.Insert(ctx, "credit_windows (tenant, limit_name, subject, window_start, window_end, credit_since, credit_versions, credit_plans, credits)", rows)
}

// SaveGrants stores the balances' rows of the view `grants`.
func (b *Books) SaveGrants(ctx context.Context, balances []credit.Balance) error {
	rows := make([][]any, len(balances))
	for i, balance := range balances {
		grants := make([][]any, len(balance.Grants))
		for n, g := range balance.Grants {
			grants[n] = []any{g.ID, g.Rollover, g.Meter, g.Currency, g.At.Time(), g.Expires.Time(), g.Units, g.Used, g.Expired, g.Left, g.Paid, g.PaidCurrency, g.Actor, g.Reason}
		}
		rows[i] = []any{balance.Tenant, balance.Limit, balance.Subject, grants}
	}
	return b.store.Insert(ctx, "credit_accounts (tenant, limit_name, subject, grants)", rows)
}
