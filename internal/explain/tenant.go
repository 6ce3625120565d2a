package explain

import (
	"context"
	"slices"

	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
)

// TenantStory is a Story that may be shown to the decision's tenant. It has nothing of staff, of shadow limits or of
// other tenants, whose usage a shared limit's statement holds.
type TenantStory struct{ Story }

// ReadForTenant is Read for a tenant, to whom another's decision is one that the ledger lacks.
func ReadForTenant(ctx context.Context, store *clickhouse.Store, id ledger.EntryID, tenant string) (TenantStory, error) {
	s, err := Read(ctx, store, id)
	if err != nil {
		return TenantStory{}, err
	}
	if s.Tenant != tenant {
		return TenantStory{}, clickhouse.ErrNotRecorded
	}
	s.Charges = slices.DeleteFunc(s.Charges, func(c clickhouse.Charge) bool { return c.Tenant != tenant })
	if s.Refusal != nil && s.Refusal.Tenant != tenant {
		s.Refusal = nil
	}
	s.Release, s.ShadowDeniedBy, s.Controls = nil, nil, s.Controls.ForTenant()
	return TenantStory{s}, nil
}

// Lines leaves out those about the enforcer and its counters.
func (s TenantStory) Lines() []Line {
	return slices.DeleteFunc(s.Story.Lines(), func(l Line) bool { return l.Topic == "Decision" || l.Topic == "Counts" || l.Topic == "Degraded" })
}
