package billing

import (
	"context"
	"fmt"

	"quotaledger/internal/balances"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
)

// creditFault is something wrong with an account's credit, in words.
type creditFault struct {
	account ledger.Account
	message string
}

func unpostedFault(account ledger.Account, data event.Data) creditFault {
	e := event.Event{Data: data}
	return creditFault{account, fmt.Sprintf("tenant %q, %s: %s was never posted"+postsIt, account.Tenant, e.Summary(), e.Type())}
}

// checkCredit returns the statements that closeCredit would emit, and all else that is due or does not add up.
func (p *pass) checkCredit(ctx context.Context) (statements []*event.Statement, faults []creditFault, err error) {
	due, err := p.dueCredit(ctx)
	if err != nil {
		return nil, nil, err
	}
	for page := range p.creditPages(due) {
		accounts, err := p.readCredit(ctx, page)
		if err != nil {
			return nil, nil, err
		}
		changes, err := p.unannounced(ctx, grantChanges(p.config.History, page...))
		if err != nil {
			return nil, nil, err
		}
		for _, change := range changes {
			faults = append(faults, unpostedFault(change.(*event.GrantChange).Account(), change))
		}
		for _, a := range accounts {
			if sum := p.imbalance(a); sum != "" {
				faults = append(faults, creditFault{a.Account, fmt.Sprintf("%s: %s", a.Account, sum)})
			}
			for _, data := range p.creditEvents(a) {
				if s, ok := data.(*event.Statement); ok {
					statements = append(statements, s)
				} else {
					faults = append(faults, unpostedFault(a.Account, data))
				}
			}
		}
		if len(statements)+len(faults) >= maxUnposted {
			break
		}
	}
	return statements, faults, nil
}

// imbalance says how an account's grants fail to add up, if they do. What was used comes from its closed statements,
// and what expired from the entries. Only the open windows and what is left are worked out afresh.
func (p *pass) imbalance(a *creditAccount) string {
	balance := a.Live(p.config.History, p.until.Windows)
	latest := a.latestExpiries()
	reached := p.expiredGrants(balance, latest)
	var granted, used, expired, left int64
	var currency string
	for _, g := range balance.Grants {
		if granted, currency = granted+g.Units, g.Currency; reached[g.ID] == nil {
			left += g.Left + g.Expired
		}
	}
	for _, w := range balance.Windows {
		if p.ended(w.Window) {
			used += a.past.Closed[ledger.AccountWindow{Account: a.Account, Window: w.Window}].Credited
		} else {
			used += balance.Statement(w.Window).Credited
		}
	}
	for _, e := range a.entries {
		// A biller may be further on than the progress that it has stored.
		if reached[e.GrantID] != nil || latest[e.GrantID].ExpiredAt <= p.until.Windows {
			expired += e.Units
		}
	}
	if granted == used+expired+left {
		return ""
	}
	return fmt.Sprintf("%s were granted, but its statements have used %s, its entries have expired %s, and %s are left; "+
		"`billing close --all` posts what is missing, and a rebuild restores an edited row", balances.Words(granted, currency),
		balances.Amount(used, currency), balances.Amount(expired, currency), balances.Amount(left, currency))
}
