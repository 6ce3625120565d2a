package billingsim_test

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"quotaledger/ledger/event"
	"quotaledger/test/billingsim"
	"quotaledger/test/ledgertest"
	"quotaledger/test/simtest"
)

const (
	usualSeeds = 200
	// enoughSeeds have every kind of event, wherever they start.
	enoughSeeds = 2000
)

func TestSeeds(t *testing.T) {
	var total billingsim.Report
	passed := simtest.Seeds(t, usualSeeds, func(seed uint64, trace io.Writer) (billingsim.Report, error) {
		return billingsim.Run(t.Context(), seed, billingsim.Options{Trace: trace})
	}, total.Add)
	if passed == 0 {
		return
	}
	t.Logf("%d seeds passed\n%s", passed, total)
	for _, kind := range billingsim.Kinds {
		if total.Happened[kind] == 0 && passed >= enoughSeeds {
			t.Errorf("no seed had a %q", kind)
		}
	}
}

// TestSeedsThatFoundFaults runs those that are past the usual ones.
func TestSeedsThatFoundFaults(t *testing.T) {
	for _, seed := range []uint64{303, 381, 620, 755, 794, 1079, 1193, 1336, 1368, 1460, 1872} {
		if _, err := billingsim.Run(t.Context(), seed, billingsim.Options{}); err != nil {
			t.Error(err)
		}
	}
}

// seedsOnClickHouse are other ones under the tag `real`.
var seedsOnClickHouse = []uint64{1, 2}

func TestSeedsOnClickHouse(t *testing.T) {
	for _, seed := range seedsOnClickHouse {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			store := ledgertest.Store(t)
			var trace strings.Builder
			report, err := billingsim.Run(t.Context(), seed, billingsim.Options{ClickHouse: store, Trace: &trace})
			if err != nil {
				t.Fatalf("%s\non ClickHouse, %v", &trace, err)
			}
			if report.Happened[string(event.StatementClosed)]+report.Happened[string(event.PeriodClosed)] == 0 {
				t.Errorf("nothing closed:\n%s", report)
			}
		})
	}
}

func TestGuards(t *testing.T) {
	simtest.Guards(t, func(string) int { return 1 }, func(seed uint64) error {
		_, err := billingsim.Run(t.Context(), seed, billingsim.Options{})
		return err
	})
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := range uint64(10) {
		once, _ := billingsim.Run(t.Context(), seed, billingsim.Options{})
		again, _ := billingsim.Run(t.Context(), seed, billingsim.Options{Trace: io.Discard})
		if once.Digest == 0 || once.Digest != again.Digest || once.String() != again.String() {
			t.Errorf("seed %d ran differently:\n%s\n%s", seed, once, again)
		}
	}
}
