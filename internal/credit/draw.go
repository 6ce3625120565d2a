// Package credit draws an account's lasting grants down. It does no I/O and reads no clock, so a statement,
// a counter's repair and a balance that a user reads all get the same answer from the same usage.
//
// Usage fills its window's allowance, then the grants that are live, soonest to expire first, and only then
// borrowing, overage and excess. A grant's start and its expiry change the tenant's terms, so all the usage
// of one window and one set of terms lies on the same side of each.
package credit

import (
	"cmp"
	"slices"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// Window is what an account used in one window.
type Window struct {
	policy.Window
	// Usage is empty for a window that only repays.
	Usage  []ledger.Usage
	Repaid int64
}

// Windows returns an account's windows with usage, and those without any that repay something by an instant.
// repaid is by the start of the window that repays.
func Windows(h *policy.History, a ledger.Account, used map[policy.Window][]ledger.Usage, repaid map[policy.Instant]int64, at policy.Instant) []Window {
	windows := make([]Window, 0, len(used))
	for w, usage := range used {
		windows = append(windows, Window{Window: w, Usage: usage, Repaid: repaid[w.Start]})
	}
	for start, units := range repaid {
		if units == 0 || start > at {
			continue
		}
		// A window that a restatement has emptied may have the same start and another end.
		if quota, found := firstQuota(h, a, start, at); found && quota.Window.Start == start && len(used[quota.Window]) == 0 {
			windows = append(windows, Window{Window: quota.Window, Repaid: units})
		}
	}
	return windows
}

// firstQuota returns the account's quota as it first is from one instant up to another. A tenant may get a
// quota in the middle of a window, which then starts before the quota does.
func firstQuota(h *policy.History, a ledger.Account, from, to policy.Instant) (policy.Applied, bool) {
	for at := from; at <= to && at < policy.Forever; at = h.NextChange(a.Tenant, at) {
		if quota, found := h.Quota(a.Tenant, a.Limit, at); found {
			return quota, true
		}
	}
	return policy.Applied{}, false
}

// Grant is a lasting grant and what became of it. Units = Used + Expired + Left.
type Grant struct {
	policy.Grant
	// Rollover marks what a window passed on. Its ID is "rollover:" and that window's end, and it has no actor.
	Rollover            bool
	Used, Expired, Left int64
	// Draws add up to Used, and are in the order of their time.
	Draws []Drawn
}

// Drawn is what a grant covered of one part of a statement.
type Drawn struct {
	Window policy.Window
	Terms  policy.Terms
	Period policy.Day
	Units  int64
}

// Balance is an account's credit at an instant.
type Balance struct {
	ledger.Account
	// Grants are those that have begun and are not voided, in the order in which they are drawn.
	Grants []Grant
	// Windows are those that Draw was given, oldest first, with the Credit of their usage set.
	Windows []Window
}

// Applies reports whether an account has or may get any credit. For any other, Draw changes nothing.
func Applies(h *policy.History, a ledger.Account) bool {
	return h.HasCredit() && !a.Shadow && (len(grantsOf(h, a, policy.Forever)) > 0 || h.RollsOver(a.Tenant, a.Limit))
}

// Draw fills an account's windows in the order of their time, and returns its balance at an instant.
// It needs every window with usage before that instant, and leaves its arguments as they are.
func Draw(h *policy.History, account ledger.Account, windows []Window, at policy.Instant) Balance {
	b := Balance{Account: account, Windows: slices.Clone(windows)}
	slices.SortFunc(b.Windows, func(x, y Window) int { return cmp.Or(cmp.Compare(x.Start, y.Start), cmp.Compare(x.End, y.End)) })
	statements := make([]ledger.Statement, len(b.Windows))
	for i := range b.Windows {
		w := &b.Windows[i]
		w.Usage = slices.Clone(w.Usage)
		for n := range w.Usage {
			w.Usage[n].Credit = 0
			if u := w.Usage[n]; u.Used != 0 {
				at = max(at, timeOf(w.Window, u.Terms)) // The caller's clock may be behind the ledger's.
			}
		}
		statements[i] = b.statement(w)
	}
	for _, g := range grantsOf(h, account, at) {
		if !g.Voided {
			b.Grants = append(b.Grants, Grant{Grant: g, Left: g.Units})
		}
	}
	b.Grants = append(b.Grants, rollovers(h, account, statements, at)...)
	slices.SortStableFunc(b.Grants, func(x, y Grant) int { return cmp.Or(cmp.Compare(x.Expires, y.Expires), cmp.Compare(x.At, y.At)) })
	for i, s := range statements {
		for _, part := range s.Parts {
			b.cover(h, &b.Windows[i], part)
		}
	}
	for i := range b.Grants {
		if g := &b.Grants[i]; g.Expires <= at {
			g.Expired, g.Left = g.Left, 0
		}
	}
	return b
}

// cover draws what the allowance left of a part, which was filled without credit.
func (b *Balance) cover(h *policy.History, w *Window, part ledger.Part) {
	at, counts := timeOf(w.Window, part.Terms), unitUnder(h, b.Account, part.Terms)
	wanted, available := part.Borrowed+part.Overage+part.Excess, int64(0)
	unexpired, _ := slices.BinarySearchFunc(b.Grants, at+1, func(g Grant, at policy.Instant) int { return cmp.Compare(g.Expires, at) })
	for i := unexpired; i < len(b.Grants); i++ {
		g := &b.Grants[i]
		if g.Left == 0 || g.At > at || g.unit() != counts {
			continue
		}
		available += g.Left
		if units := min(wanted, g.Left); units > 0 {
			wanted, g.Left, g.Used = wanted-units, g.Left-units, g.Used+units
			g.Draws = append(g.Draws, Drawn{w.Window, part.Terms, part.Period, units})
		}
	}
	for i := range w.Usage {
		if u := &w.Usage[i]; u.Terms == part.Terms && u.Period == part.Period {
			u.Credit = available
		}
	}
}

// Statement returns one window's statement, with its credit. That of a window which Draw was not given is empty.
func (b *Balance) Statement(of policy.Window) ledger.Statement {
	if i := slices.IndexFunc(b.Windows, func(w Window) bool { return w.Window == of }); i >= 0 {
		return b.statement(&b.Windows[i])
	}
	return b.statement(&Window{Window: of})
}

func (b *Balance) statement(w *Window) ledger.Statement {
	return ledger.NewStatement(ledger.AccountWindow{Account: b.Account, Window: w.Window}, w.Usage, w.Repaid)
}

// Left is what a limit can still draw.
func (b *Balance) Left(l *policy.Limit) (units int64) {
	for i := range b.Grants {
		if g := &b.Grants[i]; g.unit() == unitOf(l) {
			units += g.Left
		}
	}
	return units
}

// timeOf is the earliest time that usage of a window can have under some terms.
func timeOf(w policy.Window, terms policy.Terms) policy.Instant { return max(w.Start, terms.Since) }

// grantsOf returns the account's grants that have begun by an instant, voided ones too.
func grantsOf(h *policy.History, a ledger.Account, at policy.Instant) (grants []policy.Grant) {
	for _, g := range h.Grants(a.Tenant) {
		if g.Limit == a.Limit && g.Subject == a.Subject && g.At <= at {
			grants = append(grants, g)
		}
	}
	return grants
}

// Unit is what a limit or a grant counts. A grant covers a limit only while both have the same.
type Unit struct {
	Meter    string `json:"meter"`
	Currency string `json:"currency,omitempty"`
}

func unitOf(l *policy.Limit) Unit { return Unit{l.Meter, l.Currency} }

func (g *Grant) unit() Unit { return Unit{g.Meter, g.Currency} }

// unitUnder returns the zero Unit, which no grant has, for terms whose release the history lacks.
func unitUnder(h *policy.History, a ledger.Account, terms policy.Terms) Unit {
	if l := LimitUnder(h, a, terms); l != nil {
		return unitOf(l)
	}
	return Unit{}
}

// LimitUnder returns an account's limit under some terms, or nil if the history lacks it.
func LimitUnder(h *policy.History, a ledger.Account, terms policy.Terms) *policy.Limit {
	if p := h.PolicyOf(a.Tenant, h.Pricing(a.Tenant, a.Limit, terms)); p != nil {
		return p.Limit(terms.Plan, a.Tenant, a.Limit)
	}
	return nil
}
