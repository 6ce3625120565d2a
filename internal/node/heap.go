package node

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// usualMemory is the soft limit of a process whose live heap fits well within it. Go lets a heap double between two
// collections, which would take an enforcer with a million tenants past 1 GB.
const usualMemory = 850_000_000

// memoryLimit stays a third above the live heap, since the collector would run without a pause at a limit that is too low.
func memoryLimit(live uint64) int64 { return int64(max(usualMemory, live+live/3)) }

// limitMemory keeps the runtime's soft limit at memoryLimit until ctx ends, unless the environment tunes the collector.
func limitMemory(ctx context.Context) error {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return nil
	}
	live, set := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, int64(0)
	for tick := time.Tick(time.Second); ; {
		metrics.Read(live)
		if limit := memoryLimit(live[0].Value.Uint64()); limit != set {
			debug.SetMemoryLimit(limit)
			set = limit
		}
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
	}
}
