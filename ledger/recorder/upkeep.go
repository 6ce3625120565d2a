package recorder

import (
	"context"
	"time"
)

// upkeepEvery is the time between folds, and how long a day must be quiet to be folded.
const upkeepEvery = time.Minute

// Upkeep folds past days into daily totals until ctx ends. It runs beside Run, in any number of recorders.
func (r *Recorder) Upkeep(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(upkeepEvery):
		}
		if _, err := r.store.Fold(ctx, upkeepEvery); err != nil && ctx.Err() == nil {
			r.log.Warn("cannot fold past days; reads are right, but slower", "error", err)
		}
	}
}
