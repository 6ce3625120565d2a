package billing

import (
	"context"
	"slices"

	"quotaledger/billing/books"
	"quotaledger/internal/repayment"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// closeWindows closes or revises the windows that have ended, and raises threshold alerts.
func (p *pass) closeWindows(ctx context.Context) error {
	var page []ledger.AccountWindow
	err := p.books.ChangedWindows(ctx, p.since, p.until, func(w books.ChangedWindow) error {
		if !p.ended(w.Window) {
			alerts, err := p.alerts(ctx, w.Account, policy.Terms{Since: w.Since, PolicyVersion: w.PolicyVersion, Plan: w.Plan})
			// A window that only an import keeps open gets its alerts when it closes.
			if err != nil || len(alerts) == 0 || w.Window.End <= p.watermark {
				return err
			}
		}
		if page = append(page, w.AccountWindow); len(page) < p.config.PageSize {
			return nil
		}
		full := page
		page = nil
		return p.closeWindowPage(ctx, full)
	})
	if err != nil || len(page) == 0 {
		return err
	}
	return p.closeWindowPage(ctx, page)
}

func (p *pass) ended(w policy.Window) bool { return w.End <= p.until.Windows }

func (p *pass) closeWindowPage(ctx context.Context, page []ledger.AccountWindow) error {
	var lastEnd policy.Instant
	for _, w := range page {
		if p.ended(w.Window) {
			lastEnd = max(lastEnd, w.Window.End)
		}
	}
	if p.turn == nil && lastEnd == 0 {
		// The page can hold only alerts. Without the turn, ClickHouse may lag Kafka, which can make an
		// emitted alert look due but never hides one. So if none looks due, the turn is not needed.
		if due, err := p.windowEvents(ctx, page); err != nil || len(due) == 0 {
			return err
		}
	}
	if err := p.takeTurn(ctx); err != nil {
		return err
	}
	// A long pass may outlast windows, and none that has begun may be given a debt.
	var err error
	if p.paged, err = p.believedNow(ctx, p.watermark); err != nil {
		return err
	}
	due, err := p.windowEvents(ctx, page)
	if err != nil {
		return err
	}
	return p.emit(ctx, due, lastEnd)
}

// windowEvents returns the alerts and statements that are due.
// It needs each account's windows oldest first, because each may repay the one before.
func (p *pass) windowEvents(ctx context.Context, page []ledger.AccountWindow) ([]event.Data, error) {
	usage, err := p.ledger.Usage(ctx, page)
	if err != nil {
		return nil, err
	}
	if err := p.divideByPeriod(ctx, page, usage); err != nil {
		return nil, err
	}
	past, err := p.books.Statements(ctx, page)
	if err != nil {
		return nil, err
	}
	overtaken, err := p.overtaken(ctx, page, usage, past)
	if err != nil {
		return nil, err
	}
	var due []event.Data
	var alerted []ledger.AccountWindow
	for i, w := range page {
		if len(usage[i]) == 0 {
			continue
		}
		s := ledger.NewStatement(w, usage[i], past.Repaid[books.Opening{Account: w.Account, Start: w.Window.Start}])
		terms := s.Parts[len(s.Parts)-1].Terms
		alerts, err := p.alerts(ctx, w.Account, terms)
		if err != nil {
			return nil, err
		}
		if reached := thresholds(s, terms, alerts); len(reached) > 0 {
			due, alerted = append(due, reached...), append(alerted, w)
		}
		if p.ended(w.Window) {
			if revision := p.revise(s, past, overtaken[w]); revision != nil {
				due = append(due, revision)
			}
		}
	}
	if len(alerted) == 0 {
		return due, nil
	}
	raised, err := p.books.Thresholds(ctx, alerted)
	return slices.DeleteFunc(due, func(d event.Data) bool { return raised[d.EventID()] }), err
}

// divideByPeriod replaces the usage of each ended window that spans periods with its usage in each of them.
func (p *pass) divideByPeriod(ctx context.Context, page []ledger.AccountWindow, usage [][]ledger.Usage) error {
	history, places, span := p.config.History, map[ledger.AccountWindow]int{}, policy.Window{Start: policy.Forever}
	var tenants []string
	for i, w := range page {
		if !p.ended(w.Window) || w.Tenant == "" || w.Window.End <= history.Period(w.Tenant, w.Window.Start).End {
			continue
		}
		places[w], tenants = i, append(tenants, w.Tenant)
		span = policy.Window{Start: min(span.Start, w.Window.Start), End: max(span.End, w.Window.End)}
		// The read by day has all but the approximate units.
		for n := range usage[i] {
			usage[i][n].Used, usage[i][n].Granted = 0, 0
		}
	}
	if len(places) == 0 {
		return nil
	}
	return p.books.Usage(ctx, slices.Compact(tenants), span, func(day books.DayUsage) error {
		if i, divided := places[day.AccountWindow]; divided {
			day.Period = history.PeriodOfDay(day.Tenant, day.Day).FirstDay
			usage[i] = append(usage[i], day.Usage)
		}
		return nil
	})
}

// overtaken finds the windows that may borrow, are about to close, and got late usage once the next one was in use.
func (p *pass) overtaken(ctx context.Context, page []ledger.AccountWindow, usage [][]ledger.Usage, past books.Statements) (map[ledger.AccountWindow]bool, error) {
	var closing []ledger.AccountWindow
	for i, w := range page {
		if p.ended(w.Window) && past.Closed[w].Revision == 0 && slices.ContainsFunc(usage[i], func(u ledger.Usage) bool { return u.Terms.Repay }) {
			closing = append(closing, w)
		}
	}
	if len(closing) == 0 {
		return map[ledger.AccountWindow]bool{}, nil
	}
	return p.books.Overtaken(ctx, closing)
}

// revise returns the statement's next revision, or nil if the last one still holds.
func (p *pass) revise(s ledger.Statement, past books.Statements, overtaken bool) *event.Statement {
	last := past.Closed[s.AccountWindow]
	closes := repayment.Closes{
		Closed: last.Revision > 0, Units: last.RepayUnits, NextClosed: past.Taken[books.Opening{Account: s.Account, Start: s.Window.End}],
		Overtaken: overtaken,
	}
	debt := repayment.DebtOf(s, closes, func() policy.Instant { return p.firstUnopened(s.AccountWindow) })
	totals := event.TotalsOf(s)
	if closes.Closed && totals == last.Totals && debt.Units == 0 {
		return nil
	}
	// The window that repays may come later in the same page.
	past.Repaid[books.Opening{Account: s.Account, Start: debt.WindowStart}] += debt.Units
	return &event.Statement{
		Window: event.WindowOf(s.AccountWindow), Revision: last.Revision + 1, Totals: totals,
		RepayUnits: debt.Units, RepayWindowStart: debt.WindowStart,
	}
}

// firstUnopened returns the start of the account's first window that has not begun.
func (p *pass) firstUnopened(w ledger.AccountWindow) policy.Instant {
	now := max(p.began, p.paged, p.watermark)
	if current, ok := p.config.History.Quota(w.Tenant, w.Limit, now); ok {
		return current.Window.End
	}
	// The limit is gone. Should it come back, its windows will most likely be as long as they were.
	length := w.Window.End - w.Window.Start
	return now + length - (now-w.Window.End)%length
}
