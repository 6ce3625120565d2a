package share

import (
	"context"
	"slices"

	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const putsPerCall = 4096

// Counters is what a restore needs of a counter.Redis.
type Counters interface {
	Time(ctx context.Context) (policy.Instant, error)
	Put(ctx context.Context, puts []counter.Put, until policy.Instant) ([]counter.Holding, error)
	Restored(ctx context.Context, version int64) error
}

// Restore gives a region whose Redis is under proof its shares back.
//
// It first writes a fence, a record that voids every division whose writer had not read it. A
// rebalancer may have lowered a share in the Redis that was lost, and be about to give those units to
// another region. The restore brings the higher share back, so that division must not count.
func (b *Book) Restore(ctx context.Context, region string, counters Counters) error {
	// The last restore may have been months ago.
	b.resumed = false
	if err := b.CatchUp(ctx); err != nil {
		return err
	}
	now, err := counters.Time(ctx)
	if err != nil {
		return err
	}
	if err := b.Append(ctx, &ledgerv1.ShareRecord{TimeUs: int64(now), Body: &ledgerv1.ShareRecord_Fence{Fence: region}}); err != nil {
		return err
	}
	var puts []counter.Put
	for _, d := range b.Divisions() {
		if claim := d.Claim; claim.Kind != counter.Quota || claim.Window.End.Add(counter.Linger) > now {
			claim.Share = d.Of(region)
			puts = append(puts, b.Put(claim, region))
		}
	}
	for chunk := range slices.Chunk(puts, putsPerCall) {
		if _, err := counters.Put(ctx, chunk, now.Add(counter.PutLife)); err != nil {
			return err
		}
	}
	return counters.Restored(ctx, b.fence)
}
