package sim_test

import (
	"strings"
	"testing"

	"quotaledger/test/sim"
	"quotaledger/test/simtest"
)

// enoughSeeds reach every interleaving, wherever they start.
const enoughSeeds = 1000

func TestSeeds(t *testing.T) {
	var total sim.Report
	passed := simtest.Seeds(t, 100, sim.Run, total.Add)
	if passed == 0 {
		return
	}
	t.Logf("%d seeds passed\n%s", passed, &total)
	for _, name := range sim.Interleavings() {
		if total.Reached[name] == 0 && passed >= enoughSeeds {
			t.Errorf("no seed reached %q", name)
		}
	}
}

func TestGuards(t *testing.T) {
	stepOf := func(guard string) int {
		// Every eighth seed has regions.
		if strings.HasPrefix(guard, "share-") {
			return 8
		}
		if strings.HasPrefix(guard, "credit-shared-") {
			return 40
		}
		// Every fifth has credit.
		if strings.HasPrefix(guard, "credit-") {
			return 5
		}
		return 1
	}
	simtest.Guards(t, stepOf, func(seed uint64) error {
		_, err := sim.Run(seed, nil)
		return err
	})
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
