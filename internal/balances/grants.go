package balances

import (
	"context"
	"slices"

	"quotaledger/internal/credit"
	"quotaledger/policy"
)

// accountsPerRead bounds the memory of a read of many accounts.
const accountsPerRead = 1000

// Status is where a grant stands.
type Status string

// The statuses. A grant that is Future or Voided has nothing used, expired or left.
const (
	Future  Status = "future"
	Live    Status = "live"
	UsedUp  Status = "used"
	Expired Status = "expired"
	Voided  Status = "voided"
)

// Grants visits each of a tenant's grants as it stands at an instant: by account, and then in the order in which they are drawn.
func (r Reader) Grants(ctx context.Context, tenant string, at policy.Instant, visit func(credit.Grant, Status)) error {
	accounts, err := r.Accounts(ctx, []string{tenant}, policy.Forever)
	if err != nil {
		return err
	}
	for page := range slices.Chunk(accounts, accountsPerRead) {
		found, err := r.Read(ctx, page, at)
		if err != nil {
			return err
		}
		for _, balance := range found {
			drawn := map[string]bool{}
			for _, g := range balance.Grants {
				drawn[g.ID] = true
				visit(g, statusOf(g))
			}
			for _, g := range r.History.Grants(tenant) {
				switch {
				case g.Limit != balance.Limit || g.Subject != balance.Subject || drawn[g.ID]:
				case g.Voided:
					visit(credit.Grant{Grant: g}, Voided)
				default:
					visit(credit.Grant{Grant: g}, Future)
				}
			}
		}
	}
	return nil
}

func statusOf(g credit.Grant) Status {
	switch {
	case g.Left > 0:
		return Live
	case g.Expired > 0:
		return Expired
	}
	return UsedUp
}
