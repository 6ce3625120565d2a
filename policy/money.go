package policy

// A money meter counts billionths of its currency's unit, and so needs higher bounds than other meters.
// A quota, its grants, its borrowing and its overage still add up within an int64.
const (
	// Billionths is how many units of a money meter make one unit of its currency.
	Billionths int64 = 1_000_000_000
	// MaxMoneyAmount is the most that one check, settlement or imported row may cost.
	MaxMoneyAmount int64 = 1_000_000 * Billionths
	// MaxMoney is the largest number that a limit on a money meter may have, and the most that one account may be granted.
	MaxMoney int64 = 1_000_000_000 * Billionths
	// UnboundedMoney is the OverageMax of a money meter's overage without a max, and the highest cap of any quota.
	UnboundedMoney int64 = 4 * MaxMoney
)

// UnboundedOverage reports whether the overage has no max, so that the quota denies nothing.
func (t Terms) UnboundedOverage() bool {
	return t.OverageMax == Unbounded || t.OverageMax == UnboundedMoney
}
