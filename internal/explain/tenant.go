package explain

import (
	"context"
	"slices"

	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

// TenantStory is a Story that may be shown to the decision's tenant. It has nothing of staff, of shadow limits or of
// other tenants, whose usage a shared limit's numbers hold.
type TenantStory struct{ Story }

// ReadForTenant is Read for a tenant, to whom another's decision is one that the ledger lacks. The history may be nil.
func ReadForTenant(ctx context.Context, store *clickhouse.Store, h *policy.History, id ledger.EntryID, tenant string) (TenantStory, error) {
	s, err := Read(ctx, store, id)
	if err != nil {
		return TenantStory{}, err
	}
	if s.Tenant != tenant {
		return TenantStory{}, clickhouse.ErrNotRecorded
	}
	return s.forTenant(h), nil
}

func (s Story) forTenant(h *policy.History) TenantStory {
	// An entry does not say which of its limits were shadows, so only those that are known not to be are kept.
	s.Limits = slices.DeleteFunc(s.Limits, func(name string) bool {
		l := s.Limit(h, name)
		return name != s.DeniedBy && (l == nil || l.Mode == policy.Shadow)
	})
	s.Controls = slices.DeleteFunc(s.Controls.forTenant(), func(c tables.Control) bool {
		l := s.Limit(h, c.Limit)
		return l != nil && l.Mode == policy.Shadow
	})
	s.Charges = slices.DeleteFunc(s.Charges, func(c clickhouse.Charge) bool { return c.Tenant != s.Tenant })
	if s.sharedDenial = s.Denial != nil && s.Denial.Shared || s.Refusal != nil && s.Refusal.Tenant != s.Tenant; s.sharedDenial {
		s.Denial, s.Refusal = nil, nil
	}
	if s.Settlement != nil {
		s.Settlement.Actor, s.Settlement.Reason = "", ""
	}
	s.Release, s.ShadowDeniedBy = nil, nil
	return TenantStory{s}
}

// Lines leaves out those about the enforcer and its counters.
func (s TenantStory) Lines() []Line {
	lines := slices.DeleteFunc(s.Story.Lines(), func(l Line) bool { return l.Topic == "Decision" || l.Topic == "Counts" || l.Topic == "Degraded" })
	if i := slices.Index(lines, chargedNothing); i >= 0 && s.Allowed {
		lines[i].Text = "nothing to the tenant's own quotas"
	}
	return lines
}
