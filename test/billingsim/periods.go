package billingsim

import (
	"fmt"
	"maps"
	"slices"

	"quotaledger/ledger/event"
	"quotaledger/policy"
	"quotaledger/test/billingsim/memory"
	"quotaledger/test/billingsim/model"
)

// giveDiscount gives a tenant a discount that its plan allows, or ends one.
func (w *world) giveDiscount() {
	t := pick(w, w.tenants...)
	r := policy.TenantRecord{At: w.recordTime(t)}
	terms := w.books(t).TermsAt(model.Time(r.At))
	if terms.Plan.Negotiable == 0 {
		return
	}
	r.Discount = policy.Discount{ID: fmt.Sprint("deal-", w.step), Percent: onePercent * policy.Percent(pick(w, 0, w.upTo(terms.Plan.Negotiable), terms.Plan.Negotiable))}
	if r.Discount.Percent > 0 && w.chance(0.5) {
		r.Discount.Expires = w.between(r.At+second, r.At+pick(w, hour, 3*day, 60*day))
	}
	if w.isClosed(t.name, r.At) {
		w.happened("discount dated into a closed period")
	}
	w.setTenantByCommand(t, r)
}

const onePercent policy.Percent = 10_000

// closedPeriods returns a tenant's closed periods in order. They must not overlap, and must be made of whole months.
func (w *world) closedPeriods(t *tenant, books *model.Books) []model.Span {
	closed := map[model.Span]bool{}
	for _, p := range memory.Emitted[*event.Posting](w.tables) {
		if p.Tenant == t.name {
			closed[spanOf(p.PeriodStart, p.PeriodEnd)] = true
		}
	}
	periods := slices.SortedFunc(maps.Keys(closed), func(a, b model.Span) int { return int(a.Start - b.Start) })
	for i, p := range periods {
		if months := (model.Span{Start: books.MonthAt(p.Start).Start, End: books.MonthAt(p.End - 1).End}); months != p || i > 0 && periods[i-1].End > p.Start {
			w.fail("A closed period never moves", "%s closed %s, after %s; the model's months are %s", t.name, spelled(p), spelled(periods[max(0, i-1)]), spelled(months))
		}
	}
	return periods
}

// checkPeriod demands that a close be for the model's period, less what had closed before.
func (p *process) checkPeriod(posting *event.Posting) {
	// A biller that waited may have decided by what it knew earlier.
	if posting.Revision > 1 || p.disturbed {
		return
	}
	t := p.tenant(posting.Tenant)
	books, got := p.books(t), spanOf(posting.PeriodStart, posting.PeriodEnd)
	want := books.PeriodAt(got.Start).Span
	for _, closed := range p.closedPeriods(t, books) {
		if closed.End <= got.Start {
			want.Start = max(want.Start, closed.End)
		} else if closed.Start > got.Start {
			want.End = min(want.End, closed.Start)
		}
	}
	if got != want {
		p.fail("A closed period never moves", "%s closed %s; the model has %s", t.name, spelled(got), spelled(want))
	}
}

// joinAcross joins the bills that a closed period overlaps, since only their sum can be compared with what was posted.
func joinAcross(closed []model.Span, bills []model.Bill) (joined []model.Bill) {
	for _, bill := range bills {
		if !slices.ContainsFunc(closed, func(p model.Span) bool { return p.Start < bill.Start && bill.Start < p.End }) {
			joined = append(joined, bill)
			continue
		}
		last := &joined[len(joined)-1]
		last.End, last.Due, last.Rules = bill.End, last.Due || bill.Due, append(append(last.Rules, bill.Rules...), "a closed period that was split")
		for item, line := range bill.Lines {
			last.Lines.Add(item, line.Units, line.Amount)
		}
	}
	return joined
}

// postedWithin adds up the lines of the closed periods in a span. It is nil if there are none.
func (w *world) postedWithin(span model.Span, posted map[model.Span]model.Lines) (sum model.Lines) {
	for period, lines := range posted {
		if !span.Holds(period.Start) {
			continue
		}
		if sum == nil {
			sum = model.Lines{}
		}
		if period != span {
			w.happened("closed period that became part of a longer one")
		}
		for item, line := range lines {
			sum.Add(item, line.Units, line.Amount)
		}
	}
	return sum
}

// byTenant nets a command's amounts for each tenant. A change of period moves days from one bill to another.
func byTenant(amounts map[tenantPeriod][2]int64) map[tenantPeriod][2]int64 {
	net := map[tenantPeriod][2]int64{}
	for period, a := range amounts {
		period.start = 0
		if net[period] = [2]int64{0, net[period][1] + a[1] - a[0]}; net[period][1] == 0 {
			delete(net, period)
		}
	}
	return net
}
