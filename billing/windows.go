package billing

import (
	"context"
	"slices"

	"quotaledger/billing/books"
	"quotaledger/internal/credit"
	"quotaledger/internal/repayment"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// closeWindows raises the alerts that are due, and closes or revises the windows that have ended.
// It leaves those of accounts with credit to closeCredit.
func (p *pass) closeWindows(ctx context.Context) error {
	var alerting, ended []ledger.AccountWindow
	flush := func() error {
		defer func() { alerting, ended = nil, nil }()
		if len(ended) == 0 {
			return p.raiseAlerts(ctx, alerting, nil)
		}
		return p.closeWindowPage(ctx, ended, alerting)
	}
	err := p.books.ChangedWindows(ctx, p.since, p.until, func(w books.ChangedWindow) error {
		if may, err := p.mayAlert(ctx, w); err != nil {
			return err
		} else if may {
			alerting = append(alerting, w.AccountWindow)
		}
		if !p.leftToCredit(w.AccountWindow) && p.ended(w.Window) {
			ended = append(ended, w.AccountWindow)
		}
		if max(len(alerting), len(ended)) < p.config.PageSize {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

func (p *pass) ended(w policy.Window) bool { return w.End <= p.until.Windows }

func (p *pass) closeWindowPage(ctx context.Context, page, alerting []ledger.AccountWindow) error {
	var lastEnd policy.Instant
	for _, w := range page {
		lastEnd = max(lastEnd, w.Window.End)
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
	if err := p.raiseAlerts(ctx, alerting, due); err != nil {
		return err
	}
	return p.emit(ctx, due, lastEnd)
}

// windowEvents returns the statements that are due, of windows that have ended.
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
	for i, w := range page {
		// The history may have got the account's first grant when the pass took the turn.
		if len(usage[i]) == 0 || p.leftToCredit(w) {
			continue
		}
		s := ledger.NewStatement(w, usage[i], past.Repaid[books.Opening{Account: w.Account, Start: w.Window.Start}])
		if _, err := p.release(ctx, s.Parts[len(s.Parts)-1].Terms.PolicyVersion); err != nil {
			return nil, err
		}
		if revision := p.revise(s, past, overtaken[w]); revision != nil {
			due = append(due, revision)
		}
	}
	return due, nil
}

// divideByPeriod replaces the usage of each window that spans periods with its usage in each of them.
func (p *pass) divideByPeriod(ctx context.Context, page []ledger.AccountWindow, usage [][]ledger.Usage) error {
	history, places, span := p.config.History, map[ledger.AccountWindow]int{}, policy.Window{Start: policy.Forever}
	var tenants []string
	for i, w := range page {
		if w.Tenant == "" || w.Window.End <= history.Period(w.Tenant, w.Window.Start).End {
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
		if past.Closed[w].Revision == 0 && slices.ContainsFunc(usage[i], func(u ledger.Usage) bool { return u.Terms.Repay }) {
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
		RepayUnits: debt.Units, RepayWindowStart: debt.WindowStart, Currency: p.currencyOf(s),
	}
}

// currencyOf is empty unless the statement is that of a money limit.
func (p *pass) currencyOf(s ledger.Statement) string {
	if len(s.Parts) == 0 {
		return ""
	}
	if l := credit.LimitUnder(p.config.History, s.Account, s.Parts[len(s.Parts)-1].Terms); l != nil {
		return l.Currency
	}
	return ""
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
