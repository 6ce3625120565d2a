package link

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"quotaledger/policy"
)

func TestAnAbsenceRunsFromTheFirstFailedRenewalToTheFirstAnswer(t *testing.T) {
	states := map[rune]State{'.': Usable, 'x': Away, '?': Unproven}
	// A letter is the renewal of one second, counted from 1. Each is followed by a heartbeat.
	for renewals, want := range map[string]string{
		"..xx..x.":                          "[]",
		"..xxxx..":                          "[3-0 3-7]",
		"xxx":                               "[1-0]",
		".xxx???.":                          "[2-0 2-5]",
		".xxx.xxx.":                         "[2-0 2-5 6-0 6-9]",
		"." + strings.Repeat("?", 40) + ".": "[2-0 2-42]",
		"." + strings.Repeat("?", 40) + "x?xxx?.": "[2-0 2-48]",
	} {
		var a Absence
		var told []string
		for i, letter := range renewals {
			at := policy.Instant(i+1) * 1e6
			a.Observe(states[letter], at, at)
			if w := a.Unreported(); w.Start != 0 {
				told = append(told, fmt.Sprintf("%d-%d", w.Start/1e6, w.End/1e6))
			}
			a.Reported()
		}
		if got := fmt.Sprint(slices.Compact(told)); got != want {
			t.Errorf("%s: got %s, want %s", renewals, got, want)
		}
	}
}
