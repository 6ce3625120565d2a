package node

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// heapSlack is how much garbage may gather between two collections. Go's default is as much as is live, which
	// would double the memory of a million tenants.
	heapSlack = 300 << 20
	// leastGCPercent bounds what collecting costs a heap that is larger still.
	leastGCPercent = 33
)

// gcPercent is the GOGC for a heap with so many live bytes.
func gcPercent(live uint64) int {
	return int(max(leastGCPercent, 100*heapSlack/max(live, heapSlack)))
}

// boundGarbage keeps GOGC at gcPercent until ctx ends, unless the environment sets it.
func boundGarbage(ctx context.Context) error {
	live, set := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, 100
	for tick := time.Tick(2 * time.Second); os.Getenv("GOGC") == ""; {
		metrics.Read(live)
		if percent := gcPercent(live[0].Value.Uint64()); percent != set {
			debug.SetGCPercent(percent)
			set = percent
		}
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
	}
	return nil
}
