package model

import (
	"cmp"
	"maps"
	"slices"
)

// Balance is a lasting grant, and how much of it was used. The rest has expired if its End has passed, and is otherwise left.
type Balance struct {
	Grant
	Used int64
	// Rolled marks one that a window passed on.
	Rolled bool
}

func (g *Balance) covers(p place) bool { return g.Meter == p.Meter && g.Holds(p.drawsAt) }

// Balances returns each grant that is not void, and each that a window has passed on by a time.
func (b *Books) Balances(at Time) []Balance {
	_, balances := b.draw(len(b.Periods), at)
	return balances
}

// Earned returns, for each period, how much of each grant's price it turns into revenue, in the currency's minor unit.
func (b *Books) Earned() map[Span]map[string]int64 {
	earned, before := map[Span]map[string]int64{}, map[string]int64{}
	for n, period := range b.Periods {
		if !slices.ContainsFunc(b.Grants, func(g Grant) bool { return g.Paid != "" && g.Start < period.End }) {
			continue
		}
		earned[period.Span] = map[string]int64{}
		_, balances := b.draw(n, Beginning)
		for _, g := range balances {
			share := openLine{owes: map[cost]int64{{g.Paid, g.Units}: g.Used}}
			if g.End <= period.End {
				share.owes[cost{g.Paid, g.Units}] = g.Units
			}
			if soFar := share.rounded(b.Policy.Digits); soFar != before[g.ID] {
				earned[period.Span][g.ID], before[g.ID] = soFar-before[g.ID], soFar
			}
		}
	}
	return earned
}

// HasUsage reports whether any window of an account counted anything.
func (b *Books) HasUsage(a Account) bool {
	return slices.ContainsFunc(b.order, func(w Window) bool { return w.Account == a })
}

// IsMidnight reports whether one of the tenant's days starts at a time.
func (b *Books) IsMidnight(at Time) bool { return b.dayAt(at).Start == at }

// grantChanges counts the starts and ends of grants up to a time.
func (b *Books) grantChanges(at Time) (count int) {
	for _, g := range b.Grants {
		if g.Start <= at {
			count++
		}
		if g.End <= at {
			count++
		}
	}
	return count
}

// draw fills each account's windows in the order of time, with the usage of the periods up to and including one.
// Windows without usage take part up to the last with some or, if that is later, up to a time.
func (b *Books) draw(lastPeriod int, until Time) (statements map[Window]Statement, balances []Balance) {
	statements = map[Window]Statement{}
	windows := map[Account][]Window{}
	for _, g := range b.Grants {
		windows[g.Account] = nil
	}
	for _, t := range b.terms {
		for _, q := range t.Plan.Quotas {
			windows[Account{Quota: q.Name}] = nil
		}
	}
	for _, w := range b.order {
		windows[w.Account] = append(windows[w.Account], w)
	}
	for _, account := range slices.SortedFunc(maps.Keys(windows), Account.compare) {
		var grants []*Balance
		for _, g := range b.Grants {
			if g.Account == account && !g.Void {
				grants = append(grants, &Balance{Grant: g})
			}
		}
		// live leaves out the grants that have ended, for speed alone.
		live := slices.Clone(grants)
		for _, w := range b.withUnused(account, windows[account], until) {
			live = slices.DeleteFunc(live, func(g *Balance) bool { return g.End <= w.Start })
			slices.SortStableFunc(live, func(a, b *Balance) int {
				return cmp.Or(cmp.Compare(a.End, b.End), cmp.Compare(a.Start, b.Start), cmp.Compare(a.ID, b.ID))
			})
			s := b.statement(w, lastPeriod, live)
			if b.windows[w] != nil {
				statements[w] = s
			}
			if rolled := b.passOn(w, s); rolled.Units > 0 {
				next := &Balance{Grant: rolled, Rolled: true}
				grants, live = append(grants, next), append(live, next)
			}
		}
		for _, g := range grants {
			balances = append(balances, *g)
		}
	}
	return statements, balances
}

// withUnused adds to an account's windows those without usage that roll over.
func (b *Books) withUnused(account Account, windows []Window, until Time) []Window {
	if len(windows) > 0 {
		until = max(until, windows[len(windows)-1].Start)
	}
	for _, r := range b.rollovers(account.Quota) {
		if w := (Window{account, r.window}); b.windows[w] == nil && r.PerApp == (account.App != "") && w.End > b.firstRecord() && w.End <= until {
			windows = append(windows, w)
		}
	}
	slices.SortFunc(windows, Window.Compare)
	return windows
}

// rollover is a window whose quota, as it is at its end, passes on what is unused until some time.
type rollover struct {
	place
	expires Time
}

// rollovers returns a quota's, by their windows.
func (b *Books) rollovers(quota string) map[Span]rollover {
	if found, known := b.rolling[quota]; known {
		return found
	}
	b.rolling[quota] = map[Span]rollover{}
	rolls := func(t *Terms) bool { q, _ := t.Plan.quota(quota); return q.RolloverMax > 0 }
	first, last := b.firstRecord(), b.days[len(b.days)-1].Start
	for _, w := range b.order {
		first = min(first, max(w.Start, b.days[0].End))
	}
	for at := first; at < last && slices.ContainsFunc(b.terms, rolls); {
		p, found := b.placeOf(quota, at)
		if end := b.TermsAt(at).End; !found || p.window.End > end {
			at = end
			continue
		}
		if at = p.window.End; p.RolloverMax == 0 || at >= last || b.TermsAt(at-1).closed {
			continue
		}
		lasts := p.window
		for n := 0; n < p.RolloverWindows && lasts.End < last; n++ {
			// Where the quota is gone, or has become a lifetime, a window is as long as the one before.
			if next, exists := b.placeOf(quota, lasts.End); exists && next.Window != "lifetime" {
				lasts = Span{lasts.End, next.window.End}
			} else {
				lasts = Span{lasts.End, 2*lasts.End - lasts.Start}
			}
		}
		// It does not end within a window of a quota that has come back.
		if lasts.End < last {
			if then, exists := b.placeOf(quota, lasts.End-1); exists && then.Window != "lifetime" {
				lasts.End = max(lasts.End, then.window.End)
			}
		}
		b.rolling[quota][p.window] = rollover{p, lasts.End}
	}
	return b.rolling[quota]
}

// passOn returns the grant that a window makes of its unused allowance. It may have no units.
func (b *Books) passOn(w Window, s Statement) Grant {
	if s.Split == (Split{}) && w.End <= b.firstRecord() {
		return Grant{}
	}
	r := b.rollovers(w.Quota)[w.Span]
	unused := r.Units + s.Granted - s.Repaid - (s.Included - s.Credited)
	return Grant{ID: "rollover", Account: w.Account, Meter: r.Meter, Span: Span{w.End, r.expires}, Units: min(unused, r.RolloverMax)}
}
