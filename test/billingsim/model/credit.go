package model

import (
	"cmp"
	"fmt"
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

func (g *Balance) covers(p place) bool { return g.Meter == p.Meter && g.Holds(p.at) }

// Balances returns each grant that is not void, and each that a window has passed on or will.
func (b *Books) Balances() []Balance {
	_, balances := b.draw(len(b.Periods))
	return balances
}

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
func (b *Books) draw(lastPeriod int) (statements map[Window]Statement, balances []Balance) {
	statements = map[Window]Statement{}
	windows := map[Account][]Window{}
	for _, g := range b.Grants {
		windows[g.Account] = nil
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
		for _, w := range b.withUnused(account, windows[account]) {
			slices.SortStableFunc(grants, func(a, b *Balance) int {
				return cmp.Or(cmp.Compare(a.End, b.End), cmp.Compare(a.Start, b.Start), cmp.Compare(a.ID, b.ID))
			})
			s := b.statement(w, lastPeriod, grants)
			if b.windows[w] != nil {
				statements[w] = s
			}
			if rolled := b.passOn(w, s); rolled.Units > 0 {
				grants = append(grants, &Balance{Grant: rolled, Rolled: true})
			}
		}
		for _, g := range grants {
			balances = append(balances, *g)
		}
	}
	return statements, balances
}

// withUnused adds to an account's windows those without usage that roll over.
func (b *Books) withUnused(account Account, windows []Window) []Window {
	for _, p := range b.rolling[account.Quota] {
		if w := (Window{account, p.window}); b.windows[w] == nil && p.PerApp == (account.App != "") {
			windows = append(windows, w)
		}
	}
	slices.SortFunc(windows, Window.Compare)
	return windows
}

// listRolling finds the windows that end after the tenant's first record under a quota with a rollover.
func (b *Books) listRolling() {
	b.rolling = map[string][]place{}
	horizon := b.days[len(b.days)-1].Start
	for _, t := range b.terms {
		for _, q := range t.Plan.Quotas {
			for at := max(t.Start, b.firstRecord()); b.mayRoll(q.Name) && at < min(t.End, horizon); {
				p, _ := b.placeOf(q.Name, at)
				if at = p.window.End; at <= min(t.End, horizon) && p.RolloverMax > 0 {
					b.rolling[q.Name] = append(b.rolling[q.Name], p)
				}
			}
		}
	}
}

// mayRoll reports whether any of the tenant's plans gives a quota a rollover.
func (b *Books) mayRoll(quota string) bool {
	return slices.ContainsFunc(b.terms, func(t *Terms) bool {
		q, _ := t.Plan.quota(quota)
		return q.RolloverMax > 0
	})
}

// passOn returns the grant that a window makes of its unused allowance, by the quota in force at its end. It may have no units.
func (b *Books) passOn(w Window, s Statement) Grant {
	if w.End >= b.days[len(b.days)-1].Start || !b.mayRoll(w.Quota) {
		return Grant{}
	}
	p, found := b.placeOf(w.Quota, w.End-1)
	if !found || p.window != w.Span || p.RolloverMax == 0 {
		return Grant{}
	}
	unused := p.Units + s.Granted - s.Repaid - (s.Included - s.Credited)
	g := Grant{ID: fmt.Sprint("rolled at ", w.End), Account: w.Account, Meter: p.Meter, Span: Span{w.End, w.End}, Units: min(unused, p.RolloverMax)}
	for range p.RolloverWindows {
		if g.End < b.days[len(b.days)-1].Start {
			g.End = b.wholeWindow(p.Window, g.End).End
		}
	}
	return g
}
