package credit

import (
	"cmp"
	"slices"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// Position is an account's credit at its latest boundary: the start of a window, or a change of terms.
// Until the next one, the window's counter alone says how much of it is spent. Redis keeps it, in JSON.
type Position struct {
	// Window and Terms have held since the boundary, and Unit is what the quota counts under them.
	Window policy.Window `json:"window"`
	Terms  policy.Terms  `json:"terms"`
	Unit   Unit          `json:"unit"`
	// At is when the position was worked out. Grants that had expired by then are gone from it.
	At policy.Instant `json:"at"`
	// Version and Granted are those of the policy.Credit that knew of the most grants.
	Version uint32 `json:"version"`
	Granted int64  `json:"granted"`
	// Before is the window's usage before the boundary, and Credited is what grants covered of it.
	Before   policy.Split `json:"before"`
	Credited int64        `json:"credited"`
	// Grants are those that have not expired, spent ones too, in the order in which they are drawn.
	Grants []Remainder `json:"grants"`
	// Credit is added to the quota's cap. It makes up for Before too, which the counter still holds.
	Credit int64 `json:"credit"`
	// Split says that regions share the quota. A region then adds Offset to its part of the cap: what it had
	// used when a grant last expired. All regions' usage until then is taken off Credit, which may be negative.
	Split  bool  `json:"split"`
	Offset int64 `json:"offset"`
	// Keep is when the account's past stops mattering, so that the position and its counter may go.
	Keep policy.Instant `json:"keep"`
}

// Remainder is what a grant had left at a position's boundary.
type Remainder struct {
	ID      string         `json:"id"`
	Unit    Unit           `json:"unit"`
	Expires policy.Instant `json:"expires"`
	Left    int64          `json:"left"`
}

// Quota is an account under its present window and terms.
type Quota struct {
	ledger.AccountWindow
	Terms policy.Terms
	policy.Credit
	// Split says that regions share the quota, so that a counter holds only one region's usage.
	Split bool
}

// Since is the quota's latest boundary.
func (q *Quota) Since() policy.Instant { return timeOf(q.Window, q.Terms) }

// Since is the position's boundary.
func (p *Position) Since() policy.Instant { return timeOf(p.Window, p.Terms) }

// Until is when the next of the position's grants expires, or Forever.
func (p *Position) Until() policy.Instant {
	if len(p.Grants) == 0 {
		return policy.Forever
	}
	return p.Grants[0].Expires
}

// Count is the counter of a position's window.
type Count struct {
	Used, Granted, Repaid int64
	// Share is the region's part of a split quota. It may be too low, and never too high.
	Share policy.Share
}

// Fill returns the window's statement and what its grants have left, when its counter has come to a count.
func (p *Position) Fill(c Count) (s ledger.Statement, left int64) {
	s = ledger.Statement{Granted: c.Granted, Repaid: c.Repaid, Used: c.Used, Split: p.Before, Credited: p.Credited}
	left = p.left()
	part := s.Fill(ledger.Usage{Terms: p.Terms, Used: max(0, c.Used-p.UsedBefore()), Credit: left}, c.Granted)
	return s, left - part.Credited
}

// UsedBefore is the sum of Before.
func (p *Position) UsedBefore() int64 {
	return p.Before.Included + p.Before.Borrowed + p.Before.Overage + p.Before.Excess
}

func (p *Position) left() (units int64) {
	for _, g := range p.Grants {
		if g.Unit == p.Unit {
			units += g.Left
		}
	}
	return units
}

// start returns a position at the quota's boundary, with no grants and nothing used.
func (q *Quota) start(at policy.Instant) Position {
	return Position{
		Window: q.Window, Terms: q.Terms, Unit: unitUnder(q.History, q.Account, q.Terms), At: at,
		Version: q.Version, Granted: q.Granted, Split: q.Split, Keep: q.Window.End,
	}
}

// add gives the position a grant, unless that has expired.
func (p *Position) add(g Remainder) {
	if g.Expires > p.At {
		p.Grants, p.Keep = append(p.Grants, g), max(p.Keep, g.Expires)
	}
}

func (g *Grant) remainder() Remainder { return Remainder{g.ID, g.unit(), g.Expires, g.Left} }

// finish sets what follows from the position's grants and from Before.
func (p *Position) finish(q *Quota, granted, repaid int64) {
	slices.SortStableFunc(p.Grants, func(x, y Remainder) int { return cmp.Compare(x.Expires, y.Expires) })
	uncredited := p.Before
	uncredited.Included -= p.Credited
	p.Credit = p.left() + p.Credited + Outside(p.Terms, uncredited, granted, repaid)
	if quota, found := q.History.Quota(q.Tenant, q.Limit, p.Since()); found {
		// Without the position, this window would be taken for an unused one while its rollover lasts.
		p.Keep = max(p.Keep, windowsLater(q.History, q.Account, p.Window, quota.Limit.RolloverWindows))
	}
}

// Outside returns how much of a window's earlier usage lies outside the allowance, borrowing and overage of new terms.
// It takes no room from them or from credit. before leaves out what grants covered.
func Outside(t policy.Terms, before policy.Split, granted, repaid int64) int64 {
	return before.Excess + max(0, before.Included-t.Allowance(granted, repaid)) + max(0, before.Borrowed-t.BorrowMax) + max(0, before.Overage-t.OverageMax)
}
