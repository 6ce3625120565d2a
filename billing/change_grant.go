package billing

import (
	"context"

	"quotaledger/internal/balances"
	"quotaledger/internal/restate"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// AddGrants adds lasting grants or their voids, with the restatements that a biller would make for them. Call it
// at most once, and not beside AddRecords or AddRelease.
func (c *Change) AddGrants(ctx context.Context, grants ...policy.Grant) error {
	c.history = c.history.Clone()
	records := make([]restate.Record, len(grants))
	for i, g := range grants {
		if err := c.history.AddGrant(g); err != nil {
			return err
		}
		records[i] = restate.Record{Tenant: policy.Normalize(g.Tenant), At: g.At, Signed: c.biller.now(), Grant: g.ID}
		c.touch(records[i].Tenant, g.At)
	}
	return c.addRestatementsFor(ctx, records)
}

// CreditLeft returns what a grant's account has left of all that it was granted in that grant's meter and currency,
// without the change and with it. Both are as of now or, if that is later, of the grant's start.
func (c *Change) CreditLeft(ctx context.Context, of policy.Grant) (before, after int64, err error) {
	account := ledger.Account{Tenant: of.Tenant, Limit: of.Limit, Subject: of.Subject}
	recorded, err := c.biller.balances().Recorded(ctx, []ledger.Account{account}, policy.Forever)
	if err != nil {
		return 0, 0, err
	}
	left := func(h *policy.History) (units int64) {
		for _, g := range recorded[0].Live(h, max(of.At, c.biller.now())).Grants {
			if g.Meter == of.Meter && g.Currency == of.Currency {
				units += g.Left
			}
		}
		return units
	}
	before = left(c.biller.config.History)
	for w, days := range c.usage[account.Tenant] {
		for i := 0; i < len(days) && w.Account == account; i++ {
			recorded[0].Days = append(recorded[0].Days, balances.Day{AccountWindow: w, Day: days[i].Day, Usage: days[i].Usage})
		}
	}
	return before, left(c.history), nil
}

func (b *Biller) balances() balances.Reader {
	return balances.Reader{History: b.config.History, Ledger: b.credit}
}
