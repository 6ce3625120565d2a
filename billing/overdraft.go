package billing

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"quotaledger/billing/books"
	"quotaledger/internal/balances"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// undoTheCorrection is the way out of an overdraft.
const undoTheCorrection = "the view adjustments has the correction, and `adjust` with its opposite and the same --at undoes it"

// overdraft is what a window's corrections take back beyond what there was. Later calls or top-ups would
// go to make it up, and so be free or be lost.
type overdraft struct {
	// units are those that found no usage before them, and allowance is how far the quota and the top-ups are below 0.
	units, allowance int64
	// currency is empty unless the quota counts money.
	currency string
}

// overdraftOf takes a window's days, each with its Period.
func overdraftOf(days []books.DayUsage) overdraft {
	if !slices.ContainsFunc(days, func(d books.DayUsage) bool { return d.Used < 0 || d.Granted < 0 }) {
		return overdraft{}
	}
	var net int64
	usage := make([]ledger.Usage, len(days))
	for i, day := range days {
		usage[i], net = day.Usage, net+day.Used
	}
	s := ledger.NewStatement(days[0].AccountWindow, usage, 0)
	return overdraft{units: s.Used - net, allowance: max(0, -s.Quota-s.Granted)}
}

// overdrafts are those of some tenants' windows.
type overdrafts map[ledger.AccountWindow]overdraft

// deeperThan describes those that have grown, in order. It names the corrections that are known.
func (o overdrafts) deeperThan(before overdrafts, known corrections) (descriptions []string) {
	for _, w := range slices.SortedFunc(maps.Keys(o), compareWindows) {
		if o[w].units > before[w].units {
			text := fmt.Sprintf("%s: corrections would take back %s than were used, so later calls would be free", describeWindow(w), balances.More(o[w].units, o[w].currency))
			if len(known[w]) > 0 {
				text += ". They are " + known.describe(w, o[w].currency)
			}
			descriptions = append(descriptions, text)
		}
		if o[w].allowance > before[w].allowance {
			descriptions = append(descriptions, fmt.Sprintf("%s: grants would take away %s than the quota and its top-ups have", describeWindow(w), balances.More(o[w].allowance, o[w].currency)))
		}
	}
	return descriptions
}

func compareWindows(a, b ledger.AccountWindow) int {
	return cmp.Or(balances.Compare(a.Account, b.Account), cmp.Compare(a.Window.Start, b.Window.Start))
}

func describeWindow(w ledger.AccountWindow) string {
	text := fmt.Sprintf("tenant %q, quota %q", w.Tenant, w.Limit)
	if w.Subject != "" {
		text += fmt.Sprintf(", subject %q", w.Subject)
	}
	if w.Window.Start != 0 {
		text += fmt.Sprintf(", window from %s", w.Window.Start)
	}
	return text
}

// currencyAt returns "" unless the account's quota counts money at that time.
func currencyAt(history *policy.History, account ledger.Account, at policy.Instant) string {
	if quota, found := history.Quota(account.Tenant, account.Limit, at); found {
		return quota.Limit.Currency
	}
	return ""
}
