package billing

import (
	"quotaledger/billing/books"
	"quotaledger/billing/rating"
	"quotaledger/policy"
)

// UsedWindow is what one account used in one window, by day and terms. It has at least one day.
type UsedWindow struct {
	Days   []books.DayUsage
	Repaid int64
}

// Estimate rates each of a tenant's periods that overlaps a span, from the given usage alone and
// with the whole of its fee. It does no I/O, and knows of no close, credit or debit. The history's lasting
// grants are drawn by that usage, which may begin before the span.
func Estimate(history *policy.History, tenant string, span policy.Window, windows []UsedWindow) []Preview {
	b := &bill{tenant: tenant, history: history}
	b.listPeriods(history.Period(tenant, span.Start), history.Period(tenant, span.End-1).End)
	for _, w := range windows {
		b.addWindow(w.Days, w.Repaid)
	}
	b.drawCredit()
	previews := make([]Preview, len(b.periods))
	for i, p := range b.periods {
		in, currency := b.input(p)
		previews[i] = Preview{Tenant: tenant, PeriodStart: p.Start, PeriodEnd: p.End, Currency: currency, Lines: rating.Rate(in)}
		previews[i].Total = rating.Total(previews[i].Lines, currency)
	}
	return previews
}
