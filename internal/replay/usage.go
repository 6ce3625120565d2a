package replay

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"quotaledger/billing"
	"quotaledger/billing/books"
	"quotaledger/internal/credit"
	"quotaledger/internal/repayment"
	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// maxWindows bounds a pricedUsage at about half a gigabyte.
const maxWindows = 1 << 20

// pricedUsage is the usage of the quotas that can cost money, borrow or have credit.
type pricedUsage struct {
	history *policy.History
	// limits are the names of those quotas, and withCredit of those that have rollover or a lasting grant.
	limits, withCredit map[string]bool
	windows            map[ledger.AccountWindow]*billing.UsedWindow
	// ending has the windows by their ends, which is how the next ones find them.
	ending map[windowEnd]*billing.UsedWindow
	// drawing has the windows of each account with credit once more.
	drawing map[ledger.Account][]*billing.UsedWindow
}

type windowEnd struct {
	ledger.Account
	end policy.Instant
}

func newPricedUsage(history *policy.History, policies []*policy.Policy) *pricedUsage {
	p := &pricedUsage{
		history: history, withCredit: limitsWithCredit(history),
		windows: map[ledger.AccountWindow]*billing.UsedWindow{}, ending: map[windowEnd]*billing.UsedWindow{},
		drawing: map[ledger.Account][]*billing.UsedWindow{},
	}
	p.limits = maps.Clone(p.withCredit)
	for _, of := range policies {
		for _, l := range of.AllLimits() {
			if l.BorrowMax > 0 || l.OveragePrice != nil {
				p.limits[l.Name] = true
			}
		}
	}
	return p
}

// add returns the usage's window if it is the window's first usage.
func (p *pricedUsage) add(u books.DayUsage) (*billing.UsedWindow, error) {
	if !p.limits[u.Limit] {
		return nil, nil
	}
	w := p.windows[u.AccountWindow]
	if w == nil {
		if len(p.windows) == maxWindows {
			return nil, fmt.Errorf("%w: over %d windows have a price", ErrTooLarge, maxWindows)
		}
		w = &billing.UsedWindow{Days: []books.DayUsage{u}}
		p.windows[u.AccountWindow], p.ending[windowEnd{u.Account, u.Window.End}] = w, w
		if credit.Applies(p.history, u.Account) {
			p.drawing[u.Account] = append(p.drawing[u.Account], w)
		}
		return w, nil
	}
	for i := range slices.Backward(w.Days) {
		if day := &w.Days[i]; day.Day == u.Day && day.Terms == u.Terms {
			day.Used, day.Granted = day.Used+u.Used, day.Granted+u.Granted
			return nil, nil
		}
	}
	w.Days = append(w.Days, u)
	return nil, nil
}

// owedBy returns what a window must repay of what the one before it borrowed.
func (p *pricedUsage) owedBy(of ledger.AccountWindow) int64 {
	previous := p.ending[windowEnd{of.Account, of.Window.Start}]
	if previous == nil {
		return 0
	}
	if windows := p.drawing[of.Account]; len(windows) > 0 {
		balance := credit.Draw(p.history, of.Account, creditWindows(windows...), of.Window.Start)
		return repayment.DebtOf(balance.Statement(previous.Days[0].Window), repayment.Closes{}, nil).Units
	}
	return repayment.OnTime(creditWindows(previous)[0].Usage, previous.Repaid)
}

func (p *pricedUsage) byTenant() map[string][]billing.UsedWindow {
	tenants := map[string][]billing.UsedWindow{}
	for key, w := range p.windows {
		if key.Tenant != "" && !key.Shadow {
			tenants[key.Tenant] = append(tenants[key.Tenant], *w)
		}
	}
	return tenants
}

// charge notes what the player's own decisions have taken from its counters.
func (p *player) charge(ctx context.Context, charges []*ledgerv1.Charge) error {
	for _, c := range charges {
		if !p.usage.limits[c.GetLimit()] {
			continue
		}
		u := books.DayUsage{AccountWindow: ledger.AccountWindowOf(c), Day: policy.Day(c.GetDay())}
		u.Terms, u.Used = ledger.TermsOf(c), c.GetUnits()
		if err := p.addUsage(ctx, u); err != nil {
			return err
		}
	}
	return nil
}

// addUsage notes usage for the bill. If that opens a window, it does what a reconciler would: it tells
// the counter what the window must repay.
func (p *player) addUsage(ctx context.Context, u books.DayUsage) error {
	opened, err := p.usage.add(u)
	if opened == nil {
		return err
	}
	opened.Repaid = p.usage.owedBy(u.AccountWindow)
	return p.raise(ctx, u.AccountWindow, func(r *counter.Repair) { r.Repaid, r.RepaidKnown = opened.Repaid, true })
}

// addStored takes in usage and top-ups that the ledger has, and that no replayed call makes.
func (p *player) addStored(ctx context.Context, stored tables.Usage) error {
	// What has all been restated or voided opens no window.
	if stored.Used == 0 && stored.Granted == 0 {
		return nil
	}
	u := books.DayUsage{AccountWindow: stored.AccountWindow, Day: stored.Day, Usage: stored.Usage}
	if u.Window.End <= p.now {
		_, err := p.usage.add(u)
		return err
	}
	// A raise cannot lower a counter, so a negative correction is a refund.
	if u.Used < 0 {
		take := counter.Take{Claims: []counter.Claim{{Mode: counter.Force, AccountWindow: u.AccountWindow, Need: u.Used, Terms: u.Terms}}}
		if _, err := p.counters.Take(ctx, take); err != nil {
			return fmt.Errorf("%w: %w", ErrTooLarge, err)
		}
	}
	err := p.raise(ctx, u.AccountWindow, func(r *counter.Repair) { r.Total, r.Granted = r.Total+max(0, u.Used), r.Granted+u.Granted })
	if err != nil {
		return err
	}
	return p.addUsage(ctx, u)
}

// raise applies a repair that, but for the change, leaves the counter as it is.
func (p *player) raise(ctx context.Context, of ledger.AccountWindow, change func(*counter.Repair)) error {
	if of.Window.End <= p.now {
		return nil
	}
	states, err := p.counters.Read(ctx, []ledger.AccountWindow{of})
	if err != nil {
		return err
	}
	s := states[0]
	repair := counter.Repair{Kind: counter.Raise, Read: s, Total: s.Base, Granted: s.Granted, Repaid: s.Repaid, RepaidKnown: s.RepaidKnown}
	change(&repair)
	_, err = p.counters.Repair(ctx, []counter.Repair{repair})
	return err
}

// load gives players what the ledger had before their present instant, back to the windows that end after since.
func (s *source) load(ctx context.Context, since policy.Instant, players ...*player) error {
	if err := s.loadUsage(ctx, since, players); err != nil {
		return err
	}
	for _, p := range players {
		for account := range p.usage.drawing {
			if err := p.setCredit(ctx, account); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *source) loadUsage(ctx context.Context, since policy.Instant, players []*player) error {
	first, windows := players[0], 0
	var limits, withCredit []string
	for _, p := range players {
		limits, withCredit = slices.AppendSeq(limits, maps.Keys(p.usage.limits)), slices.AppendSeq(withCredit, maps.Keys(p.usage.withCredit))
	}
	add := func(u tables.Usage) error {
		if windows++; windows > 2*maxWindows {
			return fmt.Errorf("%w: over %d windows are open", ErrTooLarge, 2*maxWindows)
		}
		for _, p := range players {
			if err := p.addStored(ctx, u); err != nil {
				return err
			}
		}
		return nil
	}
	overstated, err := s.overstatedAt(ctx, first.now)
	if err != nil {
		return err
	}
	err = tables.Of(s.store).UsageBefore(ctx, s.filter.Tenants, first.now, since, limits, withCredit, func(u tables.Usage) error {
		overstated.moveInto(&u)
		return add(u)
	})
	if err != nil {
		return err
	}
	for _, u := range overstated.inOrder() {
		if err := add(u); err != nil {
			return err
		}
	}
	var repaying []ledger.AccountWindow
	for _, w := range first.usage.windows {
		if slices.ContainsFunc(w.Days, func(u books.DayUsage) bool { return u.Terms.Repay && u.Terms.BorrowMax > 0 }) {
			repaying = append(repaying, w.Days[0].AccountWindow)
		}
	}
	if len(repaying) == 0 {
		return nil
	}
	repayments, err := s.store.Repaid(ctx, repaying)
	if err != nil {
		return err
	}
	for i, of := range repaying {
		for _, p := range players {
			if w := p.usage.windows[of]; w != nil {
				w.Repaid = repayments[i].Units
			}
			if err := p.raise(ctx, of, func(r *counter.Repair) { r.Repaid, r.RepaidKnown = repayments[i].Units, true }); err != nil {
				return err
			}
		}
	}
	return nil
}
