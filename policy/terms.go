package policy

import "cmp"

// The bounds keep every count below 2^53, up to which Lua's numbers are exact. Money has bounds of its own.
const (
	// MaxAmount is the most units of one meter in one check, settlement or imported row.
	MaxAmount int64 = 1_000_000_000_000
	// MaxUnits is the largest number that a policy may give a limit.
	MaxUnits int64 = 1_000_000_000_000_000
	// Unbounded is the OverageMax of an overage without a max, and that quota's cap.
	Unbounded int64 = 1 << 52
)

// Terms are a quota account's numbers under one release and one tenant record.
// The prices that go with them are those of the release PolicyVersion.
type Terms struct {
	// Since is when the later of the release and the tenant record took effect, or a lasting grant last started or expired,
	// or an override, a budget or a reset of the account last began or ended within the window.
	Since         Instant
	PolicyVersion uint32
	Plan          string
	Quota         int64
	BorrowMax     int64
	// Repay takes borrowed units out of the next window's allowance; otherwise they are billed.
	Repay      bool
	OverageMax int64
}

// Compare orders terms by when they took effect.
func (t Terms) Compare(other Terms) int {
	return cmp.Or(
		cmp.Compare(t.Since, other.Since),
		cmp.Compare(t.PolicyVersion, other.PolicyVersion),
		cmp.Compare(t.Plan, other.Plan),
	)
}

// Allowance is how many units of a window are included.
func (t Terms) Allowance(granted, repaid int64) int64 { return max(0, t.Quota+granted-repaid) }

// Cap is how many units of a window an enforcer admits. Whatever is used beyond it is excess.
func (t Terms) Cap(granted, repaid int64) int64 {
	if t.UnboundedOverage() {
		return t.OverageMax
	}
	return min(UnboundedMoney, t.Allowance(granted, repaid)+t.BorrowMax+t.OverageMax)
}

// Split is an amount of usage, divided by what allowed it.
type Split struct {
	Included int64 `json:"included"`
	Borrowed int64 `json:"borrowed"`
	Overage  int64 `json:"overage"`
	Excess   int64 `json:"excess"`
}

// Add returns the sum of two splits.
func (s Split) Add(other Split) Split {
	return Split{s.Included + other.Included, s.Borrowed + other.Borrowed, s.Overage + other.Overage, s.Excess + other.Excess}
}

// Split divides further usage among the room that these terms leave after what the window
// already holds. Earlier units stay where they are, whatever terms they were used under.
func (t Terms) Split(used int64, before Split, granted, repaid int64) Split {
	var s Split
	s.Included, used = fill(used, t.Allowance(granted, repaid)-before.Included)
	s.Borrowed, used = fill(used, t.BorrowMax-before.Borrowed)
	s.Overage, s.Excess = fill(used, t.OverageMax-before.Overage)
	return s
}

func fill(units, room int64) (held, left int64) {
	held = max(0, min(units, room))
	return held, units - held
}
