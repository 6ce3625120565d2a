package billing

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"quotaledger/internal/balances"
	"quotaledger/internal/restate"
	"quotaledger/ledger"
)

// corrections are the usage corrections of some windows, oldest first.
type corrections map[ledger.AccountWindow][]restate.Correction

// describe gives what it takes to undo the first few of a window's.
func (c corrections) describe(w ledger.AccountWindow, currency string) string {
	var texts []string
	for _, one := range c[w][:min(len(c[w]), maxRefusals)] {
		texts = append(texts, fmt.Sprintf("%q (%s, at %s)", one.ID, balances.Words(one.Units, currency), one.At))
	}
	if more := len(c[w]) - len(texts); more > 0 {
		texts = append(texts, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(texts, ", ")
}

// unrepriced warns of the corrections in each window whose calls the change prices or weighs otherwise. Those that cancel out need no warning.
func (c *Change) unrepriced() (warnings []string) {
	for _, w := range slices.SortedFunc(maps.Keys(c.corrections), compareWindows) {
		var corrected, restated int64
		for _, one := range c.corrections[w] {
			corrected += one.Units
		}
		for _, day := range c.usage[w.Tenant][w] {
			restated += day.Used
		}
		if corrected == 0 || restated == 0 {
			continue
		}
		if len(warnings) == maxRefusals {
			return append(warnings, "more windows have corrections that are not repriced; the view adjustments lists them all")
		}
		warnings = append(warnings, fmt.Sprintf("%s: the calls are repriced, and these corrections are not: %s. If one was worked out from the old prices, `adjust` the difference",
			describeWindow(w), c.corrections.describe(w, currencyAt(c.history, w.Account, c.corrections[w][0].At))))
	}
	return warnings
}
