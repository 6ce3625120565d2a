package release

import (
	"context"
	"slices"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// AskingOfUsage returns a log that gives a tenant the time zone and billing day of a release at once, if it has
// no usage. ask is called for each release that needs it, and returns what reports whether the ledger is known
// to have no usage and no close of a tenant. Any other log assumes usage wherever a default plan allowed some.
func (l *Log) AskingOfUsage(ask func(context.Context) (unused func(tenant string) bool)) *Log {
	return &Log{kafka: l.kafka, trust: l.trust, replaced: l.replaced, askOfUsage: &ask}
}

// unusedTenants returns, sorted, the tenants without usage to which a proposal gives a time zone or billing day.
// It does not hold up a rollback or a verdict, and returns none for a policy that does not parse.
func (l *Log) unusedTenants(ctx context.Context, p *Proposal, latest *Release) (names []string) {
	if l.askOfUsage == nil || latest == nil || p.Restores != 0 || p.Trial != nil || p.TryAs != nil {
		return nil
	}
	next, err := p.Policy()
	if err != nil || len(policy.CalendarRecords(nil, policy.Release{Policy: next})) == 0 {
		return nil
	}
	var previous policy.Release
	if latest.Trial == nil {
		if previous, err = latest.Compile(); err != nil {
			return nil
		}
	}
	unused := (*l.askOfUsage)(ctx)
	for _, r := range policy.CalendarRecords(previous.Policy, policy.Release{Policy: next}) {
		if unused(r.Tenant) {
			names = append(names, r.Tenant)
		}
	}
	return names
}

// mayHaveUsage is the argument of History.AddReleaseKeepingCalendars for a publication.
func mayHaveUsage(p *ledgerv1.Publication) func(tenant string) bool {
	return func(tenant string) bool {
		_, unused := slices.BinarySearch(p.GetUnusedTenants(), tenant)
		return p.GetKeepsCalendars() && !unused
	}
}
