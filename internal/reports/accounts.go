package reports

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"quotaledger/internal/api/convert"
	"quotaledger/internal/balances"
	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// ListAccounts implements quotaledgerv1.ReportsServer.
func (s *Service) ListAccounts(ctx context.Context, r *quotaledgerv1.ListAccountsRequest) (*quotaledgerv1.ListAccountsResponse, error) {
	return ofTenant(ctx, s, r.GetTenant(), func(ctx context.Context, tenant string) (*quotaledgerv1.ListAccountsResponse, error) {
		limit, err := convert.Name("limit", r.GetLimit())
		if err != nil {
			return nil, err
		}
		size, err := convert.PageSize(r.GetPageSize())
		if err != nil {
			return nil, err
		}
		after, err := convert.After(r.GetAfter())
		if err != nil {
			return nil, err
		}
		now := s.Now()
		quota, found := s.History.Quota(tenant, limit, now)
		switch {
		case !found || quota.Limit.Mode == policy.Shadow:
			return nil, convert.Invalid("limit", "tenant %q has no quota %q now", tenant, limit)
		case len(quota.Limit.Per) == 0:
			return nil, convert.Invalid("limit", "%q has no `per` keys, and so only the one account that GET /v1/usage shows", limit)
		}
		complete, err := s.Store.CompleteUpTo(ctx)
		if err != nil {
			return nil, err
		}
		statements, err := tables.Of(s.Store).SubjectStatements(ctx, ledger.Account{Tenant: tenant, Limit: limit}, quota.Window, after, size+1)
		if err != nil {
			return nil, err
		}
		list := accountList{tenant: tenant, limit: limit, now: now, bySubject: map[string]tables.Statement{}, overrides: map[string]string{}}
		list.addUnused(s.History)
		for _, statement := range statements {
			list.bySubject[statement.Subject] = statement
		}
		subjects := slices.DeleteFunc(slices.Sorted(maps.Keys(list.bySubject)), func(subject string) bool { return subject <= after })
		answer := &quotaledgerv1.ListAccountsResponse{CompleteUntil: convert.Timestamp(complete)}
		if len(subjects) > size {
			subjects, answer.Next = subjects[:size], convert.Next(subjects[size-1])
		}
		answer.Accounts, err = list.accounts(ctx, s.balances(), subjects)
		return answer, err
	})
}

// accountList is some accounts of one quota, in the window that holds now.
type accountList struct {
	tenant, limit string
	now           policy.Instant
	bySubject     map[string]tables.Statement
	// overrides has the id of each one that is in force, by its subject. The empty subject's is for all accounts.
	overrides map[string]string
}

// addUnused adds the accounts with an override, a budget or a grant, which are listed before they have any usage.
func (l *accountList) addUnused(h *policy.History) {
	for _, c := range h.Controls(l.tenant) {
		if c.Kind == policy.Override && c.Limit == l.limit && c.InForce(l.now) {
			l.overrides[c.Subject], l.bySubject[c.Subject] = c.ID, tables.Statement{}
		} else if c.Kind == policy.Budget && c.Limit == l.limit && c.InForce(l.now) {
			l.bySubject[c.Subject] = tables.Statement{}
		}
	}
	for _, g := range h.Grants(l.tenant) {
		if g.Limit == l.limit && !g.Voided && g.At <= l.now && l.now < g.Expires {
			l.bySubject[g.Subject] = tables.Statement{}
		}
	}
}

func (l *accountList) accounts(ctx context.Context, reader balances.Reader, subjects []string) ([]*quotaledgerv1.Account, error) {
	applied := make([]policy.Applied, len(subjects))
	var withCredit []ledger.Account
	for i, subject := range subjects {
		if applied[i], _ = reader.History.Account(l.tenant, l.limit, subject, l.now); applied[i].Credit.History != nil {
			withCredit = append(withCredit, ledger.Account{Tenant: l.tenant, Limit: l.limit, Subject: subject})
		}
	}
	found, err := reader.Read(ctx, withCredit, l.now)
	if err != nil {
		return nil, err
	}
	// credit is what grants have covered in this window, and what they have left.
	credit := map[string]int64{}
	for _, balance := range found {
		credit[balance.Subject] = balance.Statement(applied[0].Window).Credited
		for _, g := range balance.Grants {
			credit[balance.Subject] += g.Left
		}
	}
	accounts := make([]*quotaledgerv1.Account, 0, len(subjects))
	for _, a := range applied {
		if a.Limit == nil {
			continue // A record that arrived meanwhile has taken the quota away.
		}
		s, currency := l.bySubject[a.Subject], a.Limit.Currency
		account := &quotaledgerv1.Account{
			Subject: convert.SubjectMap(a.Subject), WindowStart: convert.Timestamp(a.Window.Start), WindowEnd: convert.Timestamp(a.Window.End),
			Currency: currency, Used: convert.Amount(s.Used, currency),
		}
		if a.Ceiling.Set || !a.Terms.UnboundedOverage() {
			most := a.Ceiling.Over(a.Terms.Cap(s.Granted, s.Repaid) + credit[a.Subject])
			account.Cap, account.Remaining = convert.Amount(most, currency), convert.Amount(max(0, most-s.Used), currency)
		}
		if a.Ceiling.Set {
			account.OverrideId = cmp.Or(l.overrides[a.Subject], l.overrides[""])
		}
		accounts = append(accounts, account)
	}
	return accounts, nil
}
