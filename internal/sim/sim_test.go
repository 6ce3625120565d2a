package sim_test

import (
	"errors"
	"flag"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"quotaledger/internal/sim"
)

var (
	seeds = flag.Uint64("seeds", 200, "how many seeds to run")
	first = flag.Uint64("first", 1, "the first seed")
	seed  = flag.Uint64("seed", 0, "replay this seed alone, and print every event")
)

// shownFailures is how many failures are printed in full.
const shownFailures = 5

func TestSeeds(t *testing.T) {
	if *seed != 0 {
		if _, err := sim.Run(*seed, os.Stdout); err != nil {
			t.Fatal(err)
		}
		return
	}
	var (
		next     atomic.Uint64
		workers  sync.WaitGroup
		mu       sync.Mutex
		total    sim.Report
		failures int
		broken   = map[string]int{}
	)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := next.Add(1); n <= *seeds; n = next.Add(1) {
				report, err := sim.Run(*first+n-1, nil)
				mu.Lock()
				total.Add(report)
				if err != nil {
					if failures++; failures <= shownFailures {
						t.Error(err)
					}
					if failure, ok := errors.AsType[*sim.Failure](err); ok {
						broken[failure.Promise]++
					}
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	t.Logf("%d seeds, %d failed %v\n%s", *seeds, failures, broken, &total)
	for _, name := range sim.Interleavings() {
		if total.Reached[name] == 0 && *seeds >= 200 {
			t.Errorf("no seed reached %q", name)
		}
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := range uint64(10) {
		once, _ := sim.Run(seed, nil)
		again, _ := sim.Run(seed, nil)
		if once.Digest == 0 || once.Digest != again.Digest || once.String() != again.String() {
			t.Errorf("seed %d ran differently:\n%s\n%s", seed, &once, &again)
		}
	}
}
