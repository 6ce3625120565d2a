package node

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// usualMemory is the soft limit of a process whose live heap fits well within it. Go lets a heap double between two
// collections, which would take an enforcer with a million tenants past 1 GB.
const usualMemory = 850_000_000

// memoryLimit always lets the heap grow by a third, since the collector would run without a pause at a limit that is
// too low. other is what the runtime counts against the limit besides objects, such as stacks and half-empty spans.
func memoryLimit(live, other uint64) int64 { return int64(max(usualMemory, live+live/3+other)) }

// limitMemory keeps the runtime's soft limit at memoryLimit for the life of the process, unless the environment tunes the collector.
var limitMemory = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		setMemoryLimit(struct{}{})
	}
})

// setMemoryLimit runs again after each collection, as the cleanup of an object that nothing holds.
func setMemoryLimit(struct{}) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
	}
	metrics.Read(samples)
	other := samples[1].Value.Uint64()
	for _, heap := range samples[2:] {
		other -= heap.Value.Uint64()
	}
	debug.SetMemoryLimit(memoryLimit(samples[0].Value.Uint64(), other))
	runtime.AddCleanup(new([32]byte), setMemoryLimit, struct{}{})
}
