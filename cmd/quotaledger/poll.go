package main

import (
	"context"
	"time"

	"quotaledger/internal/node"
	"quotaledger/policy"
)

// pollEvery is the pause between polls that each cost one small query.
const pollEvery = 100 * time.Millisecond

// pollFor reports whether a condition came to hold within the wait. It looks at least once.
func pollFor(ctx context.Context, wait, every time.Duration, holds func() (bool, error)) (bool, error) {
	for deadline := time.Now().Add(wait); ; {
		if ok, err := holds(); ok || err != nil || !time.Now().Before(deadline) {
			return ok, err
		}
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(every):
		}
	}
}

// awaitComplete returns the watermark once it has reached an instant, or as it is after the wait.
func awaitComplete(ctx context.Context, stores *node.Stores, until policy.Instant, wait time.Duration) (complete policy.Instant, err error) {
	store, err := stores.ClickHouse(ctx)
	if err != nil {
		return 0, err
	}
	defer stores.KeepAwake(ctx)()
	_, err = pollFor(ctx, wait, pollEvery, func() (bool, error) {
		complete, err = store.CompleteUpTo(ctx)
		return complete >= until, err
	})
	return complete, err
}
