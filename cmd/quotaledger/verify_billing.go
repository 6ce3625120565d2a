package main

import (
	"context"
	"fmt"
	"slices"

	"quotaledger/billing"
	"quotaledger/internal/balances"
	"quotaledger/internal/node"
	"quotaledger/internal/tables"
	"quotaledger/internal/verify"
	"quotaledger/ledger/clickhouse"
)

// billingCheck checks what was posted, and looks for what never was or what a restatement would change.
// The last two need the releases, and so Kafka and the trusted keys.
func billingCheck(stores *node.Stores) verify.Check {
	return func(ctx context.Context, store *clickhouse.Store) ([]string, error) {
		differences, err := billing.Verify(ctx, store)
		if err != nil {
			return nil, err
		}
		overdrawn, err := tables.Of(store).OverdrawnWindows(ctx)
		if err != nil {
			return nil, err
		}
		for _, o := range overdrawn {
			differences = append(differences, fmt.Sprintf(
				"%s: corrections take back %s than were used, which would be free; `adjust --usage %s`, with an --at in that window, mends it",
				o.AccountWindow, balances.More(o.Units, o.Currency), balances.Amount(o.Units, o.Currency)))
		}
		overearned, err := tables.Of(store).OverearnedGrants(ctx)
		if err != nil {
			return nil, err
		}
		for _, o := range overearned {
			differences = append(differences, fmt.Sprintf("tenant %q, grant %q: its lines have earned %s %s, and %s was paid; a rebuild restores an edited row",
				o.Tenant, o.GrantID, o.Earned, o.Currency, o.Paid))
		}
		if len(stores.Config.Kafka) == 0 || len(stores.Config.Keys.Trusted) == 0 {
			stores.Logger.Warn("verify: without `kafka` and `keys.trusted` in the config, it cannot look for what was never posted")
			return differences, nil
		}
		if history, _, err := stores.History(ctx); err != nil {
			return nil, err
		} else if history.Latest() == nil {
			stores.Logger.Warn("verify: no release is signed by `keys.trusted`, so it cannot look for what was never posted")
			return differences, nil
		}
		biller, err := stores.Biller(ctx)
		if err != nil {
			return nil, err
		}
		unposted, err := biller.Unposted(ctx)
		if err != nil {
			return nil, err
		}
		outdated, err := biller.Outdated(ctx)
		return slices.Concat(differences, unposted, outdated), err
	}
}
