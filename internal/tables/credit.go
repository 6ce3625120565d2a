package tables

import (
	"cmp"
	"context"
	"time"

	"github.com/shopspring/decimal"

	"quotaledger/internal/balances"
	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

// InsertGrants stores the lasting grants of the batch at an offset of the tenants topic.
func (t Tables) InsertGrants(ctx context.Context, batch release.TenantBatch, offset int64) error {
	if len(batch.Grants) == 0 {
		return nil
	}
	return t.db.Stamped(ctx, func(stamp time.Time) error {
		rows := make([][]any, len(batch.Grants))
		for i, g := range batch.Grants {
			paid, err := decimal.NewFromString(cmp.Or(g.Paid, "0"))
			if err != nil {
				return err
			}
			rows[i] = []any{
				policy.Normalize(g.Tenant), g.ID, offset, uint32(i), g.Voided, policy.Normalize(g.Limit), g.Subject, g.Meter, g.Currency, g.Units,
				g.At.Time(), g.Expires.Time(), paid, g.PaidCurrency, g.Made.Time(), batch.Signer.Name, g.Actor, g.Reason, stamp,
			}
		}
		return t.db.Insert(ctx, `grant_records (tenant, id, log_offset, place, voided, limit_name, subject, meter, currency, granted,
			starts_at, expires_at, paid, paid_currency, signed_at, signed_by, actor, reason, inserted_at)`, rows)
	})
}

// Credit is the balances.Ledger of a store.
type Credit Tables

const (
	creditAccount = `tenant, limit_name, subject`
	creditWindow  = creditAccount + `, toUnixTimestamp64Micro(window_start), toUnixTimestamp64Micro(window_end)`
	// ofCreditAccounts also tests the tenant alone, because that is the test that the primary keys can use.
	ofCreditAccounts = `tenant IN (SELECT tenant FROM wanted) AND (` + creditAccount + `) IN (SELECT * FROM wanted)`
)

// each runs a query that finds the accounts in the table `wanted`.
func (t Credit) each(ctx context.Context, action string, accounts []ledger.Account, query string, into []any, visit func() error) error {
	rows := make([][]any, len(accounts))
	for i, a := range accounts {
		rows[i] = []any{a.Tenant, a.Limit, a.Subject}
	}
	ctx, err := chsql.WithTable(ctx, "wanted", []chsql.Column{{Name: "tenant", Type: "String"}, {Name: "limit_name", Type: "String"}, {Name: "subject", Type: "String"}}, rows)
	if err != nil {
		return err
	}
	return t.db.Each(ctx, action, query, nil, into, visit)
}

// Accounts is balances.Ledger's.
func (t Credit) Accounts(ctx context.Context, tenants, limits []string, endingBy policy.Instant, visit func(balances.Listed)) error {
	ctx, wanted, err := ofTenants(ctx, tenants)
	if err != nil {
		return err
	}
	const distinct = `SELECT DISTINCT ` + creditAccount
	query := distinct + `, true FROM grant_event_records WHERE ` + wanted + `
		UNION ALL ` + distinct + `, true FROM statement_revisions WHERE credited != 0 AND ` + wanted
	var args []any
	if len(limits) > 0 {
		query += ` UNION ALL ` + distinct + `, false FROM usage_totals
			WHERE NOT shadow AND has($1, limit_name) AND window_end <= ` + chsql.Instant(endingBy) + ` AND ` + wanted
		args = []any{limits}
	}
	var a balances.Listed
	return t.db.Each(ctx, "list the accounts with credit", query, args, []any{&a.Tenant, &a.Limit, &a.Subject, &a.Billed}, func() error { visit(a); return nil })
}

// Days is balances.Ledger's.
func (t Credit) Days(ctx context.Context, accounts []ledger.Account, endingBy policy.Instant, visit func(balances.Day)) error {
	var d balances.Day
	into := append([]any{&d.Tenant, &d.Limit, &d.Subject, (*int64)(&d.Window.Start), (*int64)(&d.Window.End), (*int32)(&d.Day)}, chsql.IntoTerms(&d.Terms)...)
	return t.each(ctx, "read the usage of accounts with credit", accounts, `
		SELECT `+creditWindow+`, toInt32(day), `+chsql.TermsColumns+`, sum(used), sum(approximate), sum(granted)
		FROM usage_totals WHERE NOT shadow AND window_end <= `+chsql.Instant(endingBy)+` AND `+ofCreditAccounts+` GROUP BY ALL ORDER BY ALL`,
		append(into, &d.Used, &d.Approximate, &d.Granted), func() error { visit(d); return nil })
}

// Revisions is balances.Ledger's.
func (t Credit) Revisions(ctx context.Context, accounts []ledger.Account, visit func(event.Statement)) error {
	var s event.Statement
	return t.each(ctx, "read the statements of accounts with credit", accounts, `
		SELECT `+creditWindow+`, revision, quota, granted, repaid, used, included, credited, borrowed, overage, excess, approximate,
			repay_units, toUnixTimestamp64Micro(repay_window_start)
		FROM statement_revisions FINAL WHERE `+ofCreditAccounts+` ORDER BY `+creditAccount+`, window_start, window_end, revision`,
		[]any{
			&s.Tenant, &s.Limit, &s.Subject, (*int64)(&s.WindowStart), (*int64)(&s.WindowEnd), &s.Revision, &s.Quota, &s.Granted, &s.Repaid,
			&s.Used, &s.Included, &s.Credited, &s.Borrowed, &s.Overage, &s.Excess, &s.Approximate, &s.RepayUnits, (*int64)(&s.RepayWindowStart),
		}, func() error { visit(s); return nil })
}

// Events is balances.Ledger's.
func (t Credit) Events(ctx context.Context, accounts []ledger.Account, visit func(event.Data)) error {
	var encoded string
	return t.each(ctx, "read the events about grants", accounts, `SELECT event FROM grant_event_records FINAL WHERE `+ofCreditAccounts,
		[]any{&encoded}, func() error {
			e, err := event.Decode([]byte(encoded))
			if err == nil {
				visit(e.Data)
			}
			return err
		})
}

// Expiries is balances.Ledger's.
func (t Credit) Expiries(ctx context.Context, accounts []ledger.Account, visit func(balances.Expiry)) error {
	var e balances.Expiry
	return t.each(ctx, "read expiries", accounts, `SELECT `+creditAccount+`, grant_id, revision, units FROM expiries WHERE `+ofCreditAccounts,
		[]any{&e.Tenant, &e.Limit, &e.Subject, &e.GrantID, &e.Revision, &e.Units}, func() error { visit(e); return nil })
}
