package main

import (
	"context"
	"time"
)

// pollFor reports whether a condition came to hold within the wait. It looks at least once.
func pollFor(ctx context.Context, wait time.Duration, holds func() (bool, error)) (bool, error) {
	for deadline := time.Now().Add(wait); ; {
		if ok, err := holds(); ok || err != nil || !time.Now().Before(deadline) {
			return ok, err
		}
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
	}
}
