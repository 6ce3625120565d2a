package billingtest

import (
	"context"

	"quotaledger/internal/grants"
	"quotaledger/internal/tables"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

// Grants returns a service that adds its grants to the history and to ClickHouse. Their expiries need KeepRecording.
func (l *Ledger) Grants() *grants.Service {
	return &grants.Service{
		Biller: l.NewBiller(), History: l.History, CatchUp: l.Config.CatchUp, Log: l.Log,
		Now: func() policy.Instant { return policy.InstantOf(l.Now()) },
		Publish: func(ctx context.Context, made ...policy.Grant) error {
			for _, g := range made {
				Must(l.t, l.History.AddGrant(g))
			}
			l.records++
			l.recent.Store(true)
			return tables.Of(l.Store).InsertGrants(ctx, release.TenantBatch{Grants: made}, l.records)
		},
	}
}

// Grant makes a lasting grant.
func (l *Ledger) Grant(r grants.Request) grants.Done {
	l.t.Helper()
	r.Actor, r.Reason = "finance", "bought credit"
	done, err := l.Grants().Make(l.t.Context(), r)
	Must(l.t, err)
	return done
}
