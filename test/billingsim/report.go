package billingsim

import (
	"fmt"
	"strings"

	"quotaledger/ledger/event"
)

// Kinds are the kinds of event that a run counts. Enough seeds must have each of them.
var Kinds = []string{
	"call", "retry", "settlement", "import", "usage that arrives for a closed period", "usage that arrives under stale terms",
	"release", "plan changed by a release", "plan dated into a closed period", "plan dated into the future", "tenant closed",
	"bill with a fee for a quarter", "bill with a fee for a year", "bill with a discount", "discount dated into a closed period",
	"bill with a closed period that was split", "closed period that became part of a longer one",
	"new time zone with usage", "new billing day with usage",
	"top-up", "negative top-up", "added units", "units taken back", "credit or debit", "adjustment refused",
	"call refused for want of a price", "row without a price", "window past 2^53", "bill with money price",
	"grant", "grant dated into a closed period", "grant dated into the future", "grant voided", "amounts shown by grant", "amounts shown by void of a grant",
	"grant used up", "grant partly used that expired", "grant past 2^53", "expiry corrected", "rollover used", "bill with a purchase", "bill that earns of a grant's price",
	"override", "override refused", "override ended", "reset",
	"restatement", "price correction", "row voided", "row voided with its import",
	"amounts shown by adjust", "amounts shown by restate", "amounts shown by tenant set", "amounts shown by void",
	"prorated window", "window that outlasts its quota's shape", "bill with a dated change",
	"repayment from the next window", "repayment from a window that has not begun",
	"two billers at once", "biller fenced by another",
	"crash between two entries", "crash with entries unrecorded", "crash after a price correction",
	"crash before events", "crash after events", "crash before progress is saved",
	string(event.ThresholdReached), string(event.StatementClosed), string(event.StatementRevised), string(event.PeriodClosed), string(event.PeriodAdjusted),
	"bill with unit price", "bill with package price", "bill with graduated price", "bill with volume price", "bill with tiers by units used",
	"bill with borrowed", "bill with overage", "bill with excess", "bill with minimum", "bill with credit", "bill with debit",
	"bill with fee for a plan of a few hours", "bill with fee before the first record", "bill with refund of an earlier period",
}

// Report says what one or more seeds did.
type Report struct {
	// Happened counts events by kind. A bill or a window counts each time that it is compared.
	Happened map[string]int
	// Digest covers the order and the times of one seed's events.
	Digest uint64
}

// Add adds another's counts.
func (r *Report) Add(other Report) {
	if r.Happened == nil {
		r.Happened = map[string]int{}
	}
	for kind, count := range other.Happened {
		r.Happened[kind] += count
	}
}

func (r Report) String() string {
	var text strings.Builder
	for _, kind := range Kinds {
		fmt.Fprintf(&text, "%9d  %s\n", r.Happened[kind], kind)
	}
	return text.String()
}
