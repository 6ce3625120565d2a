package counter

import (
	"time"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// Linger is how long a quota counter outlives its window, for checks that straddle the end.
const Linger = time.Minute

// maxQueue bounds a bucket's queue of active counters, which nothing empties while no reconciler
// runs. Past it the bucket drops the queue and its marker, and the next proof visits every counter.
const maxQueue = 1 << 20

// Stage is where a quota counter is in its cycle of seal and true up.
type Stage byte

// The stages, as Redis stores them.
const (
	// Idle is trued up, and has not been used since its last seal.
	Idle Stage = 'i'
	// Active waits for a seal.
	Active Stage = 'a'
	// Sealed waits for its true up.
	Sealed Stage = 's'
	// Resumed is Sealed, and has been used since: it is Active again after its true up.
	Resumed Stage = 'r'
)

// State is a quota counter as it was read.
type State struct {
	ledger.AccountWindow
	// Exists is false for a missing counter, whose other fields are zero.
	Exists bool
	Stage  Stage
	// Since is when the counter became active or was last sealed.
	Since policy.Instant
	// Epoch is drawn at random when the counter is created, sealed or restored.
	Epoch ledger.Epoch
	// Version rises with every repair, and with nothing else. A repair that read an older one does nothing.
	Version int64
	// Live is the units granted in this epoch, less those given back. Refunds can make it negative.
	Live int64
	// Base is the units used outside this epoch. Only repairs change it, and settlements above an earlier epoch's estimate.
	Base int64
	// Written is the part of Base that no enforcer charged: imports, events, corrections, voids and restatements.
	// The ledger has all of those before Redis does, so a raise can follow any change in them, up or down.
	Written int64
	// WrittenUnknown is set, and Written is 0, after a repair by the first release. A true up or a proof clears it.
	WrittenUnknown bool
	// TruedUp is the watermark of the last true up.
	TruedUp policy.Instant
	// Granted is the window's top-ups, as of the last repair.
	Granted int64
	// Repaid is what the window repays of an earlier one's borrowing. It is 0 unless RepaidKnown.
	Repaid int64
	// RepaidKnown is false until a repair has found the earlier window complete.
	RepaidKnown bool
	// Credit is set while the account's position is in this window.
	Credit Credit
}

// Used is what the counter holds against the cap.
func (s *State) Used() int64 { return max(0, s.Base+s.Live) }

// Pending reports whether the counter is sealed and not yet trued up.
func (s *State) Pending() bool { return s.Stage == Sealed || s.Stage == Resumed }

// assumedRepaid is the most that a window could have to repay. It is the last resort; see debt.go.
func assumedRepaid(terms policy.Terms) int64 {
	if terms.Repay {
		return terms.BorrowMax
	}
	return 0
}

// result returns the counter's usage and cap under a claim's terms. inherited stands in for Repaid until that is known.
func (s *State) result(c *Claim, inherited int64) Result {
	r := Result{
		Used: s.Used(), Reset: c.Window.End, Epoch: s.Epoch, TruedUp: s.TruedUp,
		Granted: s.Granted, Repaid: s.Repaid, RepaidKnown: s.RepaidKnown,
	}
	if !s.RepaidKnown {
		r.Repaid = inherited
	}
	if s.TruedUp <= c.OwedAt {
		r.Used += c.Owed
	}
	if c.hasCredit() && !c.Terms.UnboundedOverage() {
		r.Credit, r.Offset = s.Credit.unitsFor(c), s.Credit.Offset
	}
	if r.Cap = max(0, c.Terms.Cap(r.Granted, r.Repaid)+r.Credit); c.Split {
		r.Cap = c.Share.Of(r.Cap)
	}
	ceiling := c.Ceiling
	if c.Split {
		ceiling.Units = c.Share.Of(ceiling.Units)
	}
	r.Cap = ceiling.Over(r.Cap + r.Offset)
	return r
}

// add changes what the counter holds by units, or by as many as it can refund.
func (s *State) add(units int64) int64 {
	units = max(units, -s.Used())
	s.Live = min(s.Live+units, policy.UnboundedMoney)
	return units
}

// expiryOf returns when a window's counter goes, or 0 for never.
func expiryOf(w policy.Window) policy.Instant {
	if w.End >= policy.Forever {
		return 0
	}
	return w.End.Add(Linger)
}

// lingering returns an expiry, or Linger from now if that has passed.
func lingering(expires, now policy.Instant) policy.Instant {
	if expires != 0 && expiryMillis(expires) <= expiryMillis(now) {
		return now.Add(Linger)
	}
	return expires
}

// RepairKind is a step of healing.
type RepairKind uint8

// The steps of healing.
const (
	// Raise moves the base by the change in Written, and then lifts it to Total. It creates a missing counter, and makes the counter active.
	Raise RepairKind = iota
	// Seal adds an active counter's live units to its base, and starts a new epoch.
	Seal
	// TrueUp sets a sealed counter's base to Total.
	TrueUp
	// Restore is a seal and true up in one, for a bucket under proof, where nothing is granted.
	Restore
)

// Repair changes a quota counter, unless its epoch or version has changed since it was read.
type Repair struct {
	Kind RepairKind
	// Read is the counter as it was before the ledger was read.
	Read State
	// Total is the ledger's total outside the counter's epoch; for Restore, in every epoch.
	Total           int64
	Granted, Repaid int64
	RepaidKnown     bool
	// Written is the part of Total that no enforcer charged, and must come from the same read of the ledger.
	// Unless WrittenKnown, the counter forgets its own. A seal ignores both.
	Written      int64
	WrittenKnown bool
	// Watermark must have been read before Total, so that Total holds everything up to it.
	Watermark policy.Instant
	// Token is the proof that a Restore belongs to. It does nothing unless the bucket still holds it.
	Token string
}

// WrittenChange is what writes have added to the counter's usage since its last repair, or 0 if that is not known.
func (r *Repair) WrittenChange() int64 {
	if r.Kind == Seal || !r.WrittenKnown || r.Read.WrittenUnknown {
		return 0
	}
	return r.Written - r.Read.Written
}

// writtenAfter returns the counter's Written after the repair. A raise cannot make it known: a base that is
// above Total may hold usage that the ledger lacks, in the place of writes that the ledger has.
func (r *Repair) writtenAfter() (units int64, known bool) {
	switch {
	case r.Kind == Seal:
		return r.Read.Written, !r.Read.WrittenUnknown
	case !r.WrittenKnown, r.Kind == Raise && r.Read.WrittenUnknown:
		return 0, false
	}
	return r.Written, true
}

// Repaired is what a repair did.
type Repaired struct {
	// Applied is false if the counter, or the proof, was no longer as it had been read.
	Applied bool
	// UsedBefore is what the counter held just before the repair.
	UsedBefore int64
	// After is the counter just after it.
	After State
}

// Due selects the counters whose next step has come, oldest first in each bucket.
type Due struct {
	// ActiveBefore selects active counters, and SealedBefore sealed ones, by their Since.
	ActiveBefore, SealedBefore policy.Instant
	// Limit bounds the work of one script. A Cluster runs one for each bucket, with a part of it.
	Limit int
	// Except holds the buckets to leave out.
	Except BucketSet
	// Sealed, if set, has the store seal the active counters itself, in place of returning them, and add their number to it.
	// That costs Redis half as much as a Repair. Those seals have a Limit of their own.
	Sealed *int
}

// buckets lists those to ask. The first varies from call to call, so that the Limit does not always cut off the same ones.
func (d *Due) buckets() (asked []int) {
	first := int((d.ActiveBefore%Buckets + Buckets) % Buckets)
	for i := range Buckets {
		if bucket := (first + i) % Buckets; !d.Except[bucket] {
			asked = append(asked, bucket)
		}
	}
	return asked
}

// Marker says whether a bucket is proven: whether its counters can be trusted on this server.
type Marker struct {
	Proven bool
	// Token and Started belong to a proof that began on this server and has not finished.
	Token   string
	Started policy.Instant
}

// Markers is every bucket's marker.
type Markers [Buckets]Marker

// Proven reports whether every bucket is proven.
func (m *Markers) Proven() bool {
	for _, marker := range m {
		if !marker.Proven {
			return false
		}
	}
	return true
}
