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
	c.history, c.laterStarts = c.history.Clone(), map[ledger.Account][]policy.Instant{}
	records := make([]restate.Record, len(grants))
	for i, g := range grants {
		if err := c.history.AddGrant(g); err != nil {
			return err
		}
		records[i] = restate.Record{Tenant: policy.Normalize(g.Tenant), At: g.At, Signed: c.biller.now(), Grant: g.ID}
		c.touch(records[i].Tenant, g.At)
		if account := (ledger.Account{Tenant: records[i].Tenant, Limit: g.Limit, Subject: g.Subject}); g.At > c.biller.now() {
			c.laterStarts[account] = append(c.laterStarts[account], g.At)
		}
	}
	return c.addRestatementsFor(ctx, records)
}

func (b *Biller) balances() balances.Reader {
	return balances.Reader{History: b.config.History, Ledger: b.credit}
}
