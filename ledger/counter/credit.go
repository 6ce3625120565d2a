package counter

import (
	"context"
	"errors"
	"slices"

	"quotaledger/internal/credit"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// An account with lasting grants has a credit.Position, in a key of its own. The counter of the position's
// window carries the few numbers that a take needs, and is kept for as long as the position.
//
// A take that finds those numbers out of date spends nothing. Its caller advances the position, and takes
// again. That seals the counter, so that a lease or a reservation from before the boundary cannot give back
// credit that has expired since. The true up that follows writes the ledger's position over the estimate.

const (
	positionLetter = "c"
	// positionsName marks a bucket whose positions a reconciler has restored. Only there does an account
	// without one have all of its grants left.
	positionsName = "#positions"
	// maxAdvances bounds how often one take advances positions, each time to find that another came first.
	maxAdvances = 4
)

// Credit is the part of an account's position that its counter carries. The zero value is none.
type Credit struct {
	// The numbers hold from the boundary Since until the next expiry, for a caller that knows of no later Version.
	Since, Until policy.Instant
	Version      uint32
	// Granted, Units and Offset are the position's Granted, Credit and Offset.
	Granted, Units, Offset int64
}

func creditOf(p *credit.Position) Credit {
	return Credit{Since: p.Since(), Until: p.Until(), Version: p.Version, Granted: p.Granted, Units: p.Credit, Offset: p.Offset}
}

func (c *Claim) hasCredit() bool { return c.Kind == Quota && c.Credit.History != nil }

// since is the claim's latest boundary.
func (c *Claim) since() policy.Instant { return max(c.Window.Start, c.Terms.Since) }

func (c *Claim) quota() credit.Quota {
	// Of a quota with unbounded overage, only a ceiling is split.
	return credit.Quota{AccountWindow: c.AccountWindow, Terms: c.Terms, Credit: c.Credit, Split: c.Split && !c.Terms.UnboundedOverage()}
}

// outdated reports whether a boundary has passed, as far as a claim knows.
func (held *Credit) outdated(c *Claim, now policy.Instant) bool {
	return c.hasCredit() && (now >= held.Until || c.since() > held.Since || c.Credit.Version > held.Version)
}

// unitsFor leaves out the grants that a claim does not know of. Its entry would have terms that they do not cover.
func (held *Credit) unitsFor(c *Claim) int64 {
	return held.Units - max(0, held.Granted-c.Credit.Granted)
}

// StoredPosition is an account's position as it was read.
type StoredPosition struct {
	ledger.Account
	// Position is the zero value if there is none.
	credit.Position
	// Stamp changes with every write, and is 0 if there is no position.
	Stamp ledger.Epoch
	// Restored says that the account's bucket has every position.
	Restored bool
}

// PositionPut replaces a position, unless it has changed since it was read.
type PositionPut struct {
	Read StoredPosition
	Next credit.Position
	// Seal seals the counter of Next's window.
	Seal bool
	// Used, if set, is what the counter of Read's window must still hold.
	Used *int64
}

// keepUntil returns when a position and its counter go, or 0 for never.
func (p *PositionPut) keepUntil() policy.Instant { return expiryOf(policy.Window{End: p.Next.Keep}) }

func (p *PositionPut) counters() (next, previous ledger.AccountWindow) {
	next = ledger.AccountWindow{Account: p.Read.Account, Window: p.Next.Window}
	if previous = next; p.Read.Stamp != 0 {
		previous.Window = p.Read.Window
	}
	return next, previous
}

// outdatedError lists the claims of a take that spent nothing, because their credit is out of date.
type outdatedError []int

func (outdatedError) Error() string { return "an account's credit kept changing while a take was made" }

// creditStore is a Redis or a Memory.
type creditStore interface {
	takeOnce(ctx context.Context, take Take) (Outcome, error)
	ReadPositions(ctx context.Context, accounts []ledger.Account) ([]StoredPosition, error)
	PutPositions(ctx context.Context, puts []PositionPut) ([]bool, error)
}

// takeAdvancing makes a take, and first advances the positions that it finds out of date.
func takeAdvancing(ctx context.Context, s creditStore, take Take) (Outcome, error) {
	for advances := 0; ; advances++ {
		o, err := s.takeOnce(ctx, take)
		if err == nil && take.Balances {
			err = readBalances(ctx, s, &take, &o)
		}
		outdated, is := errors.AsType[outdatedError](err)
		if !is || advances == maxAdvances {
			return o, err
		}
		take.Claims = slices.Clone(take.Claims)
		for _, i := range outdated {
			if err := advance(ctx, s, &take.Claims[i], o.Now, advances > 0); err != nil {
				return Outcome{}, err
			}
		}
	}
}

// advance moves a claim's position to the claim's boundary. It takes the credit off a claim that can have none.
// If it is called again for one take, it writes even a position that looks current, in case the counter has lost its part.
func advance(ctx context.Context, s creditStore, c *Claim, now policy.Instant, again bool) error {
	stored, err := s.ReadPositions(ctx, []ledger.Account{c.Account})
	if err != nil {
		return err
	}
	put := PositionPut{Read: stored[0], Seal: true}
	from, look := &put.Read, Claim{Kind: Quota, AccountWindow: c.AccountWindow, Terms: c.Terms, Split: c.Split, Share: c.Share}
	switch held := creditOf(&from.Position); {
	case from.Stamp == 0 && !from.Restored, c.Window.End <= from.Window.Start, c.since() > now.Add(GrantLife):
		// Nothing is known of what was drawn, the credit has gone on to a later window, or the caller's clock is ahead.
		c.Credit = policy.Credit{}
		return nil
	case from.Window == c.Window && !held.outdated(c, now) && !again:
		return nil // Another take came first.
	case from.Stamp != 0:
		look.Window, look.Terms = from.Window, from.Terms
	}
	o, err := s.takeOnce(ctx, Take{Look: true, Claims: []Claim{look}})
	if err != nil || o.Unproven {
		return err
	}
	r := &o.Results[0]
	count := credit.Count{Used: r.Used, Granted: r.Granted, Repaid: r.Repaid}
	// A share that was lowered is forgotten soon after its window.
	if o.Now < look.Window.End.Add(PreviousFor) {
		count.Share = r.Share
	}
	// Within a window, units that are taken meanwhile count on either side of a boundary, unless it is an expiry.
	if look.Window != c.Window || from.Until() <= max(now, c.since()) {
		put.Used = &r.Used
	}
	put.Next = put.Read.Advance(c.quota(), count, now)
	_, err = s.PutPositions(ctx, []PositionPut{put})
	return err
}

// readBalances sets the Balance of each result whose claim has credit.
func readBalances(ctx context.Context, s creditStore, take *Take, o *Outcome) error {
	for i := range take.Claims {
		c, r := &take.Claims[i], &o.Results[i]
		if !c.hasCredit() || r.Unproven {
			continue
		}
		stored, err := s.ReadPositions(ctx, []ledger.Account{c.Account})
		if err != nil {
			return err
		}
		if p := &stored[0]; p.Window == c.Window {
			r.Balance = &Balance{Position: p.Position, Granted: r.Granted, Repaid: r.Repaid}
		}
	}
	return nil
}

// Balance is an account's position, with what its counter says of the window's allowance.
type Balance struct {
	Position        credit.Position
	Granted, Repaid int64
}

// Fill returns how so much usage of the window is split, and what the account's grants then have left.
func (b *Balance) Fill(used int64) (split policy.Split, left int64) {
	s, left := b.Position.Fill(credit.Count{Used: used, Granted: b.Granted, Repaid: b.Repaid})
	return s.Split, left
}
