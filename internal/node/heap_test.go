package node

import (
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"testing"
	"time"
)

func TestTheMemoryLimitLeavesRoomBesideLargeStacks(t *testing.T) {
	const live, stacks = 300_000_000, 800_000_000
	if room := memoryLimit(live, stacks) - live - stacks; room < live/3 {
		t.Errorf("the heap may grow by %d bytes", room)
	}
}

// The limit is the whole process's, so each case has a process of its own.
func TestTheMemoryLimitFollowsTheHeapUnlessTheEnvironmentTunesIt(t *testing.T) {
	if os.Getenv("MEMORY_LIMIT_TEST") == "" {
		for _, tuning := range []string{"GOGC=", "GOGC=200", "GOMEMLIMIT=4GiB"} {
			cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
			cmd.Env = append(os.Environ(), "MEMORY_LIMIT_TEST=1", "GOGC=", "GOMEMLIMIT=", tuning)
			if output, err := cmd.CombinedOutput(); err != nil {
				t.Errorf("%s: %v\n%s", tuning, err, output)
			}
		}
		return
	}
	want, tuned := debug.SetMemoryLimit(-1), os.Getenv("GOGC")+os.Getenv("GOMEMLIMIT") != ""
	if !tuned {
		want = usualMemory
	}
	if limitMemory(); debug.SetMemoryLimit(-1) != want {
		t.Fatalf("the limit is %d, want %d", debug.SetMemoryLimit(-1), want)
	}
	// It is never touched, so it takes no memory.
	large := make([]byte, usualMemory)
	for deadline := time.Now().Add(time.Minute); !tuned && debug.SetMemoryLimit(-1) < usualMemory/3*4; runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatalf("the limit is still %d", debug.SetMemoryLimit(-1))
		}
	}
	runtime.KeepAlive(large)
}
