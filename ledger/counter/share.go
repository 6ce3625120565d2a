package counter

import (
	"time"

	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	// PutLife is how long after its writer read the clock a Put may still arrive.
	PutLife = time.Minute
	// returnedFor is how long a share that is the opening one again keeps its version, to turn away older Puts.
	returnedFor = 10 * PutLife
	// A region keeps the latest reports of demand for a while, each of so many accounts at most.
	maxReports, demandsPerReport = 4096, 256
	reportsLife                  = time.Minute
)

// Ref names one counter.
type Ref struct {
	Kind Kind
	ledger.AccountWindow
}

// Ref returns the counter that the claim is on.
func (c *Claim) Ref() Ref { return Ref{c.Kind, c.AccountWindow} }

// Under returns the claim with the numbers of a share. A bucket that refills holds at least one unit.
// A quota's cap is divided where it is known.
func (c Claim) Under(share policy.Share) Claim {
	if c.Share = share; c.Kind == Quota {
		return c
	}
	c.Max, c.Burst = share.Of(c.Max), max(min(1, c.Burst), share.Of(c.Burst))
	if c.Max == 0 {
		c.Burst = 0
	}
	return c
}

// Put tells a region what the log gives it of one account, and may lower that. Within one version a
// share only falls, so a rebalancer may count on what it has lowered until the log moves on.
type Put struct {
	// Claim has the account, the numbers of the whole limit, and the opening share.
	Claim   Claim
	Version int64
	// Share is the region's at that version, unless Opening says that the log has none.
	Share   policy.Share
	Opening bool
	// Lowest is what to lower the share to, as far as what was used allows; Whole lowers nothing.
	// A bucket can always be lowered, since whoever gains its share gains what was used of it too.
	Lowest policy.Share
	// Fresh is the unspent units that come with a bucket's higher share: what its lenders gave up.
	Fresh int64
}

// Holding is a region's share of one account after a Put.
type Holding struct {
	// Current is false if the region has a later version, or is unproven. Then nothing was lowered.
	Current bool
	Share   policy.Share
	// Whole is the limit that the share is of: a rate's number, the slots, or a quota's cap.
	Whole, Used int64
	// Freed is the unspent units that a bucket gave up.
	Freed int64
}

// Demand is what checks asked of one account in one region, within one second.
type Demand struct {
	// Claim has the account and the numbers of the whole limit.
	Claim Claim
	Floor int64
	// Second is counted from 1970, on the clock of Redis.
	Second int64
	// Asked includes Denied. Priority is the highest of any check.
	Asked, Denied int64
	Priority      int32
	// Used, Share and Whole are as in a Holding, when the enforcer last heard of them.
	Used, Whole int64
	Share       policy.Share
}

// Cursor is a place in a region's reports of demand. The zero value is before the first.
type Cursor struct{ millis, next int64 }

// Demands is the reports that followed a cursor.
type Demands struct {
	Now     policy.Instant
	Demands []Demand
	Next    Cursor
}

// SplitAccountOf returns a claim's account and numbers as they are stored.
func SplitAccountOf(c *Claim) *ledgerv1.SplitAccount {
	return &ledgerv1.SplitAccount{
		Tenant: c.Tenant, Limit: c.Limit, Subject: c.Subject, Shadow: c.Shadow, Kind: uint32(c.Kind),
		WindowStartUs: int64(c.Window.Start), WindowEndUs: int64(c.Window.End), Max: c.Max, PeriodUs: c.Period.Microseconds(), Burst: c.Burst,
		Quota: c.Terms.Quota, BorrowMax: c.Terms.BorrowMax, Repay: c.Terms.Repay, OverageMax: c.Terms.OverageMax,
	}
}

// ClaimOf is the reverse of SplitAccountOf. It refuses what no counter could hold.
func ClaimOf(a *ledgerv1.SplitAccount) (Claim, error) {
	c := Claim{
		Kind: Kind(min(a.GetKind(), uint32(Slots)+1)), Split: true,
		Max: a.GetMax(), Period: time.Duration(a.GetPeriodUs()) * time.Microsecond, Burst: a.GetBurst(),
		Terms: policy.Terms{Quota: a.GetQuota(), BorrowMax: a.GetBorrowMax(), Repay: a.GetRepay(), OverageMax: a.GetOverageMax()},
	}
	c.Account = ledger.Account{Tenant: a.GetTenant(), Limit: a.GetLimit(), Subject: a.GetSubject(), Shadow: a.GetShadow()}
	c.Window = policy.Window{Start: policy.Instant(a.GetWindowStartUs()), End: policy.Instant(a.GetWindowEndUs())}
	return c, c.validate()
}

func (p *Put) expiry() policy.Instant {
	if p.Claim.Kind != Quota {
		return 0
	}
	return expiryOf(p.Claim.Window)
}
