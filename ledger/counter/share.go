package counter

import (
	"time"

	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	// PutLife is how long a Put stays valid, counted from when its writer read Redis's clock.
	PutLife = time.Minute
	// returnedFor is how long the version of a share is kept after it has returned to the opening
	// share. It exceeds PutLife, so that a delayed Put with an older version is still refused.
	returnedFor = 10 * PutLife
	// maxReports is how many of the latest reports of demand a region keeps.
	maxReports = 4096
	// demandsPerReport is the most accounts in one report.
	demandsPerReport = 256
	// reportsLife is how long the reports are kept after the last one was made.
	reportsLife = time.Minute
)

// Ref names one counter.
type Ref struct {
	Kind Kind
	ledger.AccountWindow
}

// Ref returns the counter that the claim is on.
func (c *Claim) Ref() Ref { return Ref{c.Kind, c.AccountWindow} }

// Under returns the claim with its Max and Burst cut down to a share. A token bucket that refills at
// all keeps room for one unit. A quota only notes the share: its cap is divided once the counter has
// been read.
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

// Put sets a region's share of one account to what the shares topic gives it, and may lower it from
// there. Within one version a share only falls, so a rebalancer may count on what it has lowered until
// the topic has a later division.
type Put struct {
	// Claim has the account, the numbers of the whole limit, and the opening share.
	Claim Claim
	// Version is the account's version in the shares topic. A Put with a lower one than the region
	// holds does nothing.
	Version int64
	// Share is the region's share at that version.
	Share policy.Share
	// Opening says that the topic has no division of the account. Claim.Share then applies in place of Share.
	Opening bool
	// Lowest is the share to lower to, though never below what the region has used; policy.Whole lowers
	// nothing. A token bucket can always be lowered, since the region that gains the share gains its
	// used part too.
	Lowest policy.Share
	// Fresh is the unspent units that a token bucket gains with a higher share: what its lenders gave up.
	Fresh int64
}

// Holding is a region's share of one account after a Put.
type Holding struct {
	// Current is false if the region has a later version, or is unproven. Then nothing was lowered.
	Current bool
	Share   policy.Share
	// Whole is the limit across all regions: a rate's number, the slots, or a quota's cap.
	Whole int64
	// Used is what this region's counter holds.
	Used int64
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
	// Asked is the units that checks asked for, including those Denied.
	Asked, Denied int64
	// Priority is the highest priority of any of those checks.
	Priority int32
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
	a := &ledgerv1.SplitAccount{
		Tenant: c.Tenant, Limit: c.Limit, Subject: c.Subject, Shadow: c.Shadow, Kind: uint32(c.Kind),
		WindowStartUs: int64(c.Window.Start), WindowEndUs: int64(c.Window.End), Max: c.Max, PeriodUs: c.Period.Microseconds(), Burst: c.Burst,
		Quota: c.Terms.Quota, BorrowMax: c.Terms.BorrowMax, Repay: c.Terms.Repay, OverageMax: c.Terms.OverageMax,
	}
	if c.Ceiling.Set {
		a.Ceiling = new(c.Ceiling.Units)
	}
	return a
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
	c.Ceiling = policy.Ceiling{Units: a.GetCeiling(), Set: a != nil && a.Ceiling != nil}
	return c, c.validate()
}

func (p *Put) expiry() policy.Instant {
	if p.Claim.Kind != Quota {
		return 0
	}
	return expiryOf(p.Claim.Window)
}
