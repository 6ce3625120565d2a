package clickhouse

import (
	"context"
	"time"

	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// RunMigration applies a script as Migrate would.
func (s *Store) RunMigration(ctx context.Context, script string) error {
	cluster, err := s.findShards(ctx)
	if err != nil {
		return err
	}
	return s.run(ctx, script, layout{shards: cluster})
}

var CheckVersion = checkVersion

// Tighten gives even the smallest account sums, rechecks at every read, and sets the other bounds.
func (r *RunningSums) Tighten(longestInsert time.Duration, bytes int) *RunningSums {
	r.bounds = sumBounds{bytes: bytes, longestInsert: longestInsert}
	return r
}

// Summed returns how many accounts have sums, and the memory of all.
func (r *RunningSums) Summed() (accounts, bytes int) {
	for _, b := range r.busy {
		if b.sums != nil {
			accounts++
		}
	}
	return accounts, r.bytes
}

// InsertTallies stores only the entries' tallies, with a stamp. It writes a receipt only if one of them is of a past day.
func (s *Store) InsertTallies(ctx context.Context, entries []*ledgerv1.Entry, stamp time.Time) error {
	var charges []chargeRow
	for _, e := range entries {
		charges = append(charges, chargeRow{entry: &Delivery{Entry: e}, Charge: e.GetCharges()[0]})
	}
	return s.insertTallies(ctx, stamped(tallyColumns, stamp), latestTallies(charges), stamp)
}
