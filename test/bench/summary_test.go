package main

import (
	"math"
	"slices"
	"testing"
)

func TestATargetIsMetOnlyByAFigureThatCountsAndWasCompared(t *testing.T) {
	var s summary
	s.target("within", 0.00071234, "scripts", 0.01)
	s.ratio("just over", 33.04, 100, "µs", 0.33)
	s.ratio("without a peer", 30, 0, "µs", 0.33)
	s.ratio("degraded", math.NaN(), 100, "µs", 0.33)
	s.ratioAtLeast("fast enough", 127_745, 25_000, "a second", 5)
	want := []string{
		"| within | ≤ 0.01 scripts | 0.000712 scripts |  |  | yes |",
		"| just over | ≤ 0.33 × | 33 µs | 100 µs | 0.33 | **no** |",
		"| without a peer | ≤ 0.33 × | 30 µs |  |  | not compared |",
		"| degraded | ≤ 0.33 × | NaN µs | 100 µs | NaN | **no**: the run does not count |",
		"| fast enough | ≥ 5 × | 127745 a second | 25000 a second | 5.11 | yes |",
	}
	if !slices.Equal(s.rows, want) {
		t.Errorf("got %q\nwant %q", s.rows, want)
	}
}
