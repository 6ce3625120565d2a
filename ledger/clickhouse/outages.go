package clickhouse

import (
	"context"
	"time"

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
}

// Outages lists the outages that ended at or after an instant, oldest first.
func (s *Store) Outages(ctx context.Context, since policy.Instant) ([]Outage, error) {
	var outages []Outage
	err := s.conn.Select(ctx, &outages, `SELECT * FROM outages WHERE ended_at >= `+instant(since)+` ORDER BY started_at, region`)
	return outages, s.failed("read outages", err)
}
