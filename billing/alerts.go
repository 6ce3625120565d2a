package billing

import (
	"context"
	"slices"
	"time"

	"quotaledger/billing/books"
	"quotaledger/internal/alert"
	"quotaledger/internal/balances"
	"quotaledger/internal/credit"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// topUpsSettle is how long after a top-up the usage before it is taken to be complete, and so worth remembering.
const topUpsSettle = time.Minute

func hasAlerts(l *policy.Limit) bool { return l != nil && len(l.Alerts)+len(l.AlertsBelow) > 0 }

// mayAlert reports whether a changed window's limit has alerts. A window that only an import keeps open gets them when it closes.
func (p *pass) mayAlert(ctx context.Context, w books.ChangedWindow) (bool, error) {
	if _, err := p.release(ctx, w.PolicyVersion); err != nil {
		return false, err
	}
	return p.mayAlertUnder(w.AccountWindow, policy.Terms{Since: w.Since, PolicyVersion: w.PolicyVersion, Plan: w.Plan}), nil
}

func (p *pass) mayAlertUnder(w ledger.AccountWindow, terms policy.Terms) bool {
	return hasAlerts(credit.LimitUnder(p.config.History, w.Account, terms)) && (p.ended(w.Window) || w.Window.End > p.watermark)
}

// raiseAlerts emits the alerts that the windows have earned and not had. It must come before their statements.
// closing are the statements about to be emitted, whose debts lower later windows' allowances.
func (p *pass) raiseAlerts(ctx context.Context, windows []ledger.AccountWindow, closing []event.Data) error {
	owed := map[books.Opening]int64{}
	for _, data := range closing {
		if s, ok := data.(*event.Statement); ok && s.RepayUnits != 0 {
			owed[books.Opening{Account: s.AccountWindow().Account, Start: s.RepayWindowStart}] += s.RepayUnits
		}
	}
	var accounts []ledger.Account
	for _, w := range windows {
		if credit.Applies(p.config.History, w.Account) {
			accounts = append(accounts, w.Account)
		}
	}
	drawn, err := balances.Reader{History: p.config.History, Ledger: p.credit}.Read(ctx, slices.Compact(accounts), p.began)
	if err != nil {
		return err
	}
	earned, err := p.earnedAlerts(ctx, windows, drawn, owed, map[ledger.AccountWindow][]alert.TopUp{})
	if err != nil {
		return err
	}
	// Without the turn, ClickHouse may lag Kafka, which can make an emitted alert look due but never
	// hides one. So if none looks due, the turn is not needed.
	if due, err := p.unraised(ctx, earned); err != nil || len(due) == 0 {
		return err
	}
	if err := p.takeTurn(ctx); err != nil {
		return err
	}
	return p.emitAlerts(ctx, earned)
}

// raiseCreditAlerts is raiseAlerts for the accounts' windows that have not closed. Credit is part of their allowance,
// so a grant, a void, an expiry or an earlier window's usage can earn them an alert with no usage of their own.
// The pass must have the turn.
func (p *pass) raiseCreditAlerts(ctx context.Context, accounts []*creditAccount) error {
	var windows []ledger.AccountWindow
	var drawn []credit.Balance
	for _, a := range accounts {
		first := len(windows)
		for _, d := range a.Days {
			if a.past.Closed[d.AccountWindow].Revision > 0 || slices.Contains(windows[first:], d.AccountWindow) {
				continue
			}
			if p.mayAlertUnder(d.AccountWindow, d.Terms) {
				windows = append(windows, d.AccountWindow)
			}
		}
		if len(windows) > first {
			drawn = append(drawn, a.Live(p.config.History, p.began))
		}
	}
	earned, err := p.earnedAlerts(ctx, windows, drawn, nil, map[ledger.AccountWindow][]alert.TopUp{})
	if err != nil {
		return err
	}
	return p.emitAlerts(ctx, earned)
}

// emitAlerts emits those of the alerts that have not been. The pass must have the turn.
func (p *pass) emitAlerts(ctx context.Context, earned []event.Data) error {
	p.alerting.Lock()
	defer p.alerting.Unlock()
	due, err := p.unraised(ctx, earned)
	if err != nil {
		return err
	}
	return p.emit(ctx, due, 0)
}

// unraised takes alerts and grantChanges, and returns those that have not been emitted.
func (b *Biller) unraised(ctx context.Context, earned []event.Data) ([]event.Data, error) {
	var changes, alerts []event.Data
	var windows []ledger.AccountWindow
	for _, data := range earned {
		if of, ok := data.(interface{ AccountWindow() ledger.AccountWindow }); ok {
			alerts, windows = append(alerts, data), append(windows, of.AccountWindow())
		} else {
			changes = append(changes, data)
		}
	}
	due, err := b.unannounced(ctx, changes)
	if err != nil || len(alerts) == 0 {
		return due, err
	}
	raised, err := b.books.Alerts(ctx, slices.Compact(windows))
	if err != nil {
		return nil, err
	}
	return append(due, alert.Unraised(alerts, raised)...), nil
}

// earnedAlerts returns all the alerts of the windows so far. drawn has the balances of those accounts that have credit.
// owed is what no closed statement asks them to repay yet. It reads and adds to known, the top-ups that earlier calls found.
func (p *pass) earnedAlerts(ctx context.Context, windows []ledger.AccountWindow, drawn []credit.Balance,
	owed map[books.Opening]int64, known map[ledger.AccountWindow][]alert.TopUp,
) ([]event.Data, error) {
	if len(windows) == 0 {
		return nil, nil
	}
	usage, err := p.ledger.Usage(ctx, windows)
	if err != nil {
		return nil, err
	}
	past, err := p.books.Statements(ctx, windows)
	if err != nil {
		return nil, err
	}
	withCredit := make(map[ledger.Account][]credit.Window, len(drawn))
	for _, balance := range drawn {
		withCredit[balance.Account] = balance.Windows
	}
	var all []alert.Facts
	var toppedUp []ledger.AccountWindow
	for i, w := range windows {
		opening := books.Opening{Account: w.Account, Start: w.Window.Start}
		own := credit.Window{Window: w.Window, Usage: usage[i], Repaid: past.Repaid[opening] + owed[opening]}
		s := ledger.NewStatement(w, own.Usage, own.Repaid)
		// A closed window has had its alerts, unless it has changed since.
		if c := past.Closed[w]; c.Revision > 0 && c.Used == s.Used && c.Granted == s.Granted && c.Repaid == s.Repaid && c.Quota == s.Quota {
			continue
		}
		for _, u := range own.Usage {
			if _, err := p.release(ctx, u.Terms.PolicyVersion); err != nil {
				return nil, err
			}
		}
		facts := alert.Facts{History: p.config.History, AccountWindow: w, Windows: withCredit[w.Account], TopUps: known[w], Now: p.began}
		if facts.Windows == nil {
			facts.Windows = []credit.Window{own}
		}
		if all = append(all, facts); !facts.HasItsTopUps() {
			toppedUp = append(toppedUp, w)
		}
	}
	var read map[ledger.AccountWindow][]alert.TopUp
	if len(toppedUp) > 0 {
		if read, err = p.books.TopUps(ctx, toppedUp); err != nil {
			return nil, err
		}
	}
	var earned []event.Data
	for _, facts := range all {
		if topUps := read[facts.AccountWindow]; len(topUps) > 0 {
			if facts.TopUps = topUps; p.began.Sub(topUps[len(topUps)-1].At) > topUpsSettle {
				known[facts.AccountWindow] = topUps
			}
		}
		earned = append(earned, facts.Earned()...)
	}
	return earned, nil
}
