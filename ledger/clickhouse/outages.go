package clickhouse

import (
	"context"
	"time"

	"quotaledger/internal/tables/chsql"
	"quotaledger/policy"
)

// Outage is a row of the view `outages`.
type Outage struct {
	StartedAt         time.Time `ch:"started_at"`
	EndedAt           time.Time `ch:"ended_at"`
	Region            string    `ch:"region"`
	Enforcers         []string  `ch:"enforcers"`
	Tenants           []string  `ch:"tenants"`
	DegradedDecisions uint64    `ch:"degraded_decisions"`
	Admitted          uint64    `ch:"admitted"`
	Refused           uint64    `ch:"refused"`
	Approximate       int64     `ch:"approximate"`
	Excess            int64     `ch:"excess"`
	// RepairedAt is nil until the counters have been repaired.
	RepairedAt *time.Time `ch:"repaired_at"`
	// ExcessAmounts has the excess of money limits, as a decimal for each currency. Approximate and Excess leave those limits out.
	ExcessAmounts map[string]string `ch:"excess_amounts"`
	// Ongoing says that nothing shows Redis to be back. EndedAt is then when it was last known to be away.
	Ongoing bool `ch:"ongoing"`
}

// Outages lists the outages that are ongoing, or ended at or after an instant, oldest first.
func (s *Store) Outages(ctx context.Context, since policy.Instant) ([]Outage, error) {
	return chsql.All(ctx, s.db(), "read outages", `
		SELECT started_at, ended_at, region, enforcers, tenants, degraded_decisions, admitted, refused, approximate, excess, repaired_at,
			CAST(excess_amounts, 'Map(String, String)'), ongoing
		FROM outages WHERE (ongoing OR ended_at >= `+chsql.Instant(since)+`) ORDER BY started_at, region`, nil, func(o *Outage) []any {
		return []any{&o.StartedAt, &o.EndedAt, &o.Region, &o.Enforcers, &o.Tenants, &o.DegradedDecisions, &o.Admitted, &o.Refused, &o.Approximate, &o.Excess, &o.RepairedAt, &o.ExcessAmounts, &o.Ongoing}
	})
}
