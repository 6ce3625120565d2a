package billing

import (
	"context"
	"slices"

	"quotaledger/internal/balances"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// grantChanges returns an event for each of the accounts' grants, and another for each that is voided.
// Like alerts, they are raised by the watcher or else by a close.
func grantChanges(history *policy.History, accounts ...ledger.Account) (changes []event.Data) {
	for _, a := range accounts {
		for _, g := range history.Grants(a.Tenant) {
			if g.Limit != a.Limit || g.Subject != a.Subject {
				continue
			}
			made := event.GrantChange{
				GrantName: event.GrantName{Tenant: a.Tenant, Limit: a.Limit, Subject: a.Subject, GrantID: g.ID},
				Granted:   balances.Amount(g.Units, g.Currency), Currency: g.Currency, StartsAt: g.At, Paid: priceOf(g), PaidCurrency: g.PaidCurrency,
			}
			if g.Expires != policy.Forever {
				made.ExpiresAt = &g.Expires
			}
			if changes = append(changes, &made); g.Voided {
				voided := made
				voided.Voided, changes = true, append(changes, &voided)
			}
		}
	}
	return changes
}

// unannounced returns those of the grants' changes that have not been emitted.
func (b *Biller) unannounced(ctx context.Context, changes []event.Data) ([]event.Data, error) {
	if len(changes) == 0 {
		return nil, nil
	}
	accounts, emitted := make([]ledger.Account, len(changes)), map[string]bool{}
	for i, change := range changes {
		accounts[i] = change.(*event.GrantChange).Account()
	}
	err := b.credit.Events(ctx, slices.Compact(accounts), func(data event.Data) { emitted[data.EventID()] = true })
	return slices.DeleteFunc(changes, func(change event.Data) bool { return emitted[change.EventID()] }), err
}
