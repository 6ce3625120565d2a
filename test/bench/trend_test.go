package main

import (
	"fmt"
	"testing"
)

func TestTheSoakFailsOnGrowthAndNotOnNoise(t *testing.T) {
	var all trends
	for name, values := range map[string][]float64{
		"flat":       {163, 164, 163, 163, 164, 163, 163, 163, 164, 163},
		"noisy":      {100, 170, 150, 146, 300, 149, 150, 148, 150, 290},
		"warming up": {10, 20, 150, 150, 150, 150, 150, 150, 150, 150},
		"small":      {4, 4, 4, 5, 6, 6, 7, 7, 8, 8},
		"leaking":    {100, 110, 120, 130, 140, 150, 160, 170, 180, 190},
	} {
		for _, value := range values {
			all.add(name, value, countBound)
		}
	}
	if got, want := all.check(), "leaking grew from 120 to 170, and may be at most 158"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}
