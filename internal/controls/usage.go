package controls

import (
	"context"
	"fmt"

	"quotaledger/internal/balances"
	"quotaledger/internal/credit"
	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// busiestAccounts bounds how many of a limit's accounts a new value is compared with.
const busiestAccounts = 100

// balance returns an account's credit as the ledger has it, without waiting for a biller.
func (s *Service) balance(ctx context.Context, account ledger.Account, at policy.Instant) (credit.Balance, error) {
	reader := balances.Reader{History: s.History, Ledger: tables.Credit(tables.Of(s.Ledger))}
	found, err := reader.Read(ctx, []ledger.Account{account}, at)
	if err != nil {
		return credit.Balance{}, err
	}
	return found[0], nil
}

// warnOfUsage compares a checked override or budget of a quota with the ledger. It says nothing if the ledger is away,
// since a limit must be lowered even in an outage.
func (s *Service) warnOfUsage(ctx context.Context, d *draft) {
	a, isQuota := s.History.Quota(d.Tenant, d.Limit, d.At)
	if s.Ledger == nil || !isQuota || a.Limit.Mode == policy.Soft || a.Limit.Scope == policy.ScopeLocal {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerWait)
	defer cancel()
	account := ledger.Account{Tenant: d.Tenant, Limit: d.Limit, Subject: d.Subject}
	s.warnOfSpentCredit(ctx, d, account, a)
	s.warnOfStop(ctx, d, account, a)
}

// warnOfSpentCredit says so if a value was allowed for grants that earlier windows have used.
func (s *Service) warnOfSpentCredit(ctx context.Context, d *draft, account ledger.Account, a policy.Applied) {
	most := max(a.Limit.Adjustable, a.Terms.Cap(0, 0))
	if d.Units <= most {
		return
	}
	balance, err := s.balance(ctx, account, d.At)
	if err != nil {
		return
	}
	window := balance.Statement(a.Window)
	if most += window.Granted + window.Credited + balance.Left(a.Limit); most < d.Units {
		d.warn("the plan and the credit that is left admit only %s in this window, and an override adds no credit; grant credit to admit more", amountText(most, d.Currency))
	}
}

// warnOfStop names the accounts that have used all that a value admits.
func (s *Service) warnOfStop(ctx context.Context, d *draft, account ledger.Account, a policy.Applied) {
	statements, err := tables.Of(s.Ledger).TenantStatements(ctx, account, d.At, tables.Page{Rows: busiestAccounts})
	if err != nil {
		return
	}
	own := s.bySubject(d.Tenant, d.Kind, d.Limit)
	var stopped []string
	for _, statement := range statements {
		if _, hasOwn := own[statement.Subject]; hasOwn && statement.Subject != d.Subject || policy.InstantOf(statement.End) != a.Window.End || statement.Currency != d.Currency {
			continue
		}
		if of, _ := s.History.Account(d.Tenant, d.Limit, statement.Subject, d.At); d.Units > 0 && statement.Used < d.Units+of.Room {
			continue
		}
		text := amountText(statement.Used, d.Currency)
		if statement.Subject != "" {
			text += fmt.Sprintf(" by %q", statement.Subject)
		}
		stopped = append(stopped, text)
	}
	if len(stopped) > 0 {
		d.warn("usage in this window is already %s, so further calls are refused at once", nameSome(stopped))
	}
}
