package replay

import (
	"context"

	"quotaledger/billing"
	"quotaledger/internal/credit"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// limitsWithCredit returns the names of the quotas that have rollover in any release, or a lasting grant of any tenant.
func limitsWithCredit(history *policy.History) map[string]bool {
	names := map[string]bool{}
	if !history.HasCredit() {
		return names
	}
	for _, name := range credit.RolloverLimits(history) {
		names[name] = true
	}
	for _, tenant := range history.Grantees() {
		for _, g := range history.Grants(tenant) {
			names[g.Limit] = true
		}
	}
	return names
}

func creditWindows(used ...*billing.UsedWindow) []credit.Window {
	windows := make([]credit.Window, len(used))
	for i, w := range used {
		windows[i] = credit.Window{Window: w.Days[0].Window, Repaid: w.Repaid}
		for _, day := range w.Days {
			windows[i].Usage = append(windows[i].Usage, day.Usage)
		}
	}
	return windows
}

// setCredit does what a reconciler would for usage that no replayed call made: it tells the counter what the account's grants have left.
func (p *player) setCredit(ctx context.Context, account ledger.Account) error {
	history, windows := p.usage.history, p.usage.drawing[account]
	if len(windows) == 0 {
		return nil
	}
	current, found := history.Account(account.Tenant, account.Limit, account.Subject, p.now)
	quota := credit.Quota{
		AccountWindow: ledger.AccountWindow{Account: account, Window: current.Window}, Terms: current.Terms,
		Credit: current.Credit,
	}
	if !found || quota.History == nil {
		return nil
	}
	stored, err := p.counters.ReadPositions(ctx, []ledger.Account{account})
	// Since the latest boundary, the counter alone says what is spent.
	if err != nil || stored[0].Stamp != 0 && stored[0].Window == quota.Window && stored[0].Since() == quota.Since() {
		return err
	}
	recorded := credit.Recorded{Repaid: map[policy.Instant]int64{}}
	for _, w := range windows {
		recorded.Repaid[w.Days[0].Window.Start] = w.Repaid
		for _, day := range w.Days {
			recorded.Days = append(recorded.Days, credit.Day{Window: day.Window, Day: day.Day, Usage: day.Usage})
		}
	}
	_, err = p.counters.PutPositions(ctx, []counter.PositionPut{{Read: stored[0], Next: recorded.Position(&quota)}})
	return err
}
