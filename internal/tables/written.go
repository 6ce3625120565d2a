package tables

import (
	"context"
	"time"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
)

// Written lists the account windows, open or not, that got a write within the given time: an import, an event, an
// adjustment, a void or a restatement. Given tenants, it lists only theirs.
func (t Tables) Written(ctx context.Context, within time.Duration, tenants []string) ([]ledger.AccountWindow, error) {
	now, err := t.Now(ctx)
	if err != nil {
		return nil, err
	}
	ctx, wanted, err := ofTenants(ctx, tenants)
	if err != nil {
		return nil, err
	}
	return chsql.All(ctx, t.db, "list the accounts that were written to", `
		SELECT DISTINCT `+chsql.AccountColumns+` FROM tallies
		WHERE `+chsql.NewSince(chsql.Cursor(now.Add(-within)))+` AND `+wanted+`
			AND name != '' AND NOT startsWith(name, 'ticket:') AND NOT startsWith(name, 'key:') ORDER BY ALL`, nil, chsql.IntoAccount)
}
