// Package balances reads all that accounts with credit have used, and draws their grants down with package credit.
// It reaches the stores only through Ledger.
package balances

import (
	"cmp"
	"context"
	"slices"

	"quotaledger/internal/credit"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// Ledger reads what has been recorded. It leaves out shadow accounts.
type Ledger interface {
	// Accounts visits the tenants' accounts that have a statement with credit or an event about a grant, and those
	// of the named limits that have usage in a window which ends by an instant. One may come more than once.
	Accounts(ctx context.Context, tenants, limits []string, endingBy policy.Instant, visit func(Listed)) error
	// Days visits the accounts' usage in the windows that end by an instant, each window's together and oldest first.
	Days(ctx context.Context, accounts []ledger.Account, endingBy policy.Instant, visit func(Day)) error
	// Revisions visits the accounts' closed statements, each window's in the order of their numbers.
	Revisions(ctx context.Context, accounts []ledger.Account, visit func(event.Statement)) error
	// Events visits the events about the accounts' grants, in any order.
	Events(ctx context.Context, accounts []ledger.Account, visit func(event.Data)) error
	// Expiries visits the accounts' expiry entries, and leaves out their repeats.
	Expiries(ctx context.Context, accounts []ledger.Account, visit func(Expiry)) error
}

// Listed is an account that Ledger.Accounts found.
type Listed struct {
	ledger.Account
	// Billed is set if it was found by what a biller emitted, and not by its usage.
	Billed bool
}

// Day is what an account used in one window, on one day, under one set of terms.
type Day struct {
	ledger.AccountWindow
	Day policy.Day
	ledger.Usage
}

// Expiry is an entry that adds units to what a grant had left when it expired.
type Expiry struct {
	event.GrantName
	Revision uint32
	Units    int64
}

// Reader reads balances under one history. Its memory grows with the accounts that it is asked for and their days.
type Reader struct {
	History *policy.History
	Ledger  Ledger
}

// Known returns those of a tenant's accounts with credit that the history alone names: all but the subjects of a
// quota with `rollover`. One may come more than once.
func Known(h *policy.History, tenant string) (accounts []ledger.Account) {
	for _, g := range h.Grants(tenant) {
		accounts = append(accounts, ledger.Account{Tenant: tenant, Limit: g.Limit, Subject: g.Subject})
	}
	for _, l := range h.Rollovers(tenant) {
		if len(l.Per) == 0 {
			accounts = append(accounts, ledger.Account{Tenant: tenant, Limit: l.Name})
		}
	}
	return accounts
}

// Accounts returns, sorted, the tenants' accounts that have or have had credit. A subject of a quota with
// `rollover` is among them once it has usage in a window that ends by an instant.
func (r Reader) Accounts(ctx context.Context, tenants []string, endingBy policy.Instant) (accounts []ledger.Account, err error) {
	if !r.History.HasCredit() || len(tenants) == 0 {
		return nil, nil
	}
	var limits []string
	rolls := map[ledger.Account]bool{}
	for _, tenant := range tenants {
		accounts = append(accounts, Known(r.History, tenant)...)
		for _, l := range r.History.Rollovers(tenant) {
			if rolls[ledger.Account{Tenant: tenant, Limit: l.Name}] = true; len(l.Per) > 0 && !slices.Contains(limits, l.Name) {
				limits = append(limits, l.Name)
			}
		}
	}
	err = r.Ledger.Accounts(ctx, tenants, limits, endingBy, func(a Listed) {
		if a.Billed || rolls[ledger.Account{Tenant: a.Tenant, Limit: a.Limit}] {
			accounts = append(accounts, a.Account)
		}
	})
	slices.SortFunc(accounts, Compare)
	return slices.Compact(accounts), err
}

// Compare orders accounts by tenant, limit and subject.
func Compare(a, b ledger.Account) int {
	return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Limit, b.Limit), cmp.Compare(a.Subject, b.Subject))
}

// Read returns each account's balance at an instant, in order. An account may be named only once.
func (r Reader) Read(ctx context.Context, accounts []ledger.Account, at policy.Instant) ([]credit.Balance, error) {
	recorded, err := r.Recorded(ctx, accounts, policy.Forever)
	found := make([]credit.Balance, len(recorded))
	for i := range recorded {
		found[i] = recorded[i].Live(r.History, at)
	}
	return found, err
}

// Recorded returns what the ledger has of each account, in order. It has only the usage of the windows that end by an instant.
func (r Reader) Recorded(ctx context.Context, accounts []ledger.Account, endingBy policy.Instant) ([]Recorded, error) {
	if len(accounts) == 0 {
		return nil, nil
	}
	recorded, byAccount := make([]Recorded, len(accounts)), make(map[ledger.Account]*Recorded, len(accounts))
	for i, a := range accounts {
		recorded[i].Account, byAccount[a] = a, &recorded[i]
	}
	err := r.Ledger.Days(ctx, accounts, endingBy, func(d Day) {
		of := byAccount[d.Account]
		of.Days = append(of.Days, d)
	})
	if err == nil {
		err = r.Ledger.Revisions(ctx, accounts, func(s event.Statement) {
			of := byAccount[s.AccountWindow().Account]
			of.Revisions = append(of.Revisions, s)
		})
	}
	if err != nil {
		return nil, err
	}
	return recorded, nil
}
