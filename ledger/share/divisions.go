// Package share keeps the log of how each global limit is divided among the regions.
//
// No region's Redis ever holds a greater share than the log gives it. Any number of writers may append,
// because every reader applies the same rule to the same order: a division counts only if nothing has
// happened to its account since its writer read the log.
package share

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Log is the shares topic. A Topic is one.
type Log interface {
	// Append may have appended even if it fails.
	Append(ctx context.Context, records ...*ledgerv1.ShareRecord) error
	// Read returns the records from an offset on, and whether more were in the log at the call. A corrupt one is nil.
	Read(ctx context.Context, from int64) (records []*ledgerv1.ShareRecord, more bool, err error)
}

// Why shares moved.
const (
	// Demand means that a region is going to need more.
	Demand = "demand"
	// Dry means that a region has used up its share and refused a call.
	Dry = "dry"
	// Return gives every region its opening share again.
	Return = "return"
)

const (
	// Every sweepEvery records, the divisions of quota windows that ended more than keptFor ago are dropped.
	sweepEvery = 4096
	keptFor    = time.Hour
)

// Division is an account's shares, as the latest record that counted gave them.
type Division struct {
	// Claim has the account, and the numbers of the whole limit at the time.
	Claim counter.Claim
	// ID is the record's id, by which its writer can tell that it counted.
	ID uint64
	// Position is the record's offset plus one. It becomes the account's version.
	Position int64
	Time     policy.Instant
	*ledgerv1.Division
}

// Of returns a region's share, which is 0 for one that the division does not name.
func (d *Division) Of(region string) policy.Share {
	for _, s := range d.GetShares() {
		if s.GetRegion() == region {
			return policy.Share(s.GetAfter())
		}
	}
	return 0
}

// Book is the current state of the shares topic, as one reader has replayed it: the latest division of
// every account that is not on its opening split, and every account's version. Despite the name, it has
// nothing to do with billing's books. It is for one goroutine.
type Book struct {
	log Log
	// counted, if set, is told of each division that counts.
	counted func(*Division)
	// next is the offset of the first record that has not been applied.
	next int64
	// last is the record before next. It is nil if that was corrupt, or not read.
	last *ledgerv1.ShareRecord
	// resumed says that the Book has looked for a snapshot to start from.
	resumed bool
	// fence is the position of the latest fence, which a restore writes. No account's version is below
	// it, so a division whose writer had not yet read the fence does not count.
	fence     int64
	divisions map[counter.Ref]*Division
	// returned holds the versions of the accounts that went back to their opening split. It is indexed
	// by a hash of the account, so that its size is fixed. Accounts that collide only make each other's
	// writers try again.
	returned [1 << 14]int64
}

// NewBook returns a Book that has read nothing.
func NewBook(log Log) *Book { return &Book{log: log, divisions: map[counter.Ref]*Division{}} }

// CatchUp reads all that the log held at the call. On a Topic that has a store, the first call starts from the
// latest snapshot that a Projection has saved there.
func (b *Book) CatchUp(ctx context.Context) error {
	if _, err := b.resume(ctx, math.MaxInt64); err != nil {
		return fmt.Errorf("read the shares: %w", err)
	}
	for {
		if more, err := b.readPage(ctx); err != nil || !more {
			return err
		}
	}
}

func (b *Book) readPage(ctx context.Context) (more bool, err error) {
	records, more, err := b.log.Read(ctx, b.next)
	if errors.Is(err, errNewTopic) {
		b.reset()
		b.resumed = true
		return true, nil
	} else if err != nil {
		return false, fmt.Errorf("read the shares: %w", err)
	}
	for _, record := range records {
		b.apply(record)
	}
	return more, nil
}

// reset makes the Book one that has read nothing.
func (b *Book) reset() {
	*b = Book{log: b.log, counted: b.counted, divisions: map[counter.Ref]*Division{}}
}

// Append writes records, and reads on until it knows which of them count.
func (b *Book) Append(ctx context.Context, records ...*ledgerv1.ShareRecord) error {
	if err := b.log.Append(ctx, records...); err != nil {
		return fmt.Errorf("log the shares: %w", err)
	}
	return b.CatchUp(ctx)
}

func (b *Book) apply(record *ledgerv1.ShareRecord) {
	b.next, b.last = b.next+1, record
	at := policy.Instant(record.GetTimeUs())
	if b.next%sweepEvery == 0 {
		maps.DeleteFunc(b.divisions, func(ref counter.Ref, _ *Division) bool { return ended(ref, at) })
	}
	if _, fence := record.GetBody().(*ledgerv1.ShareRecord_Fence); fence {
		b.fence = b.next
		return
	}
	division := record.GetDivision()
	claim, err := counter.ClaimOf(division.GetAccount())
	ref := claim.Ref()
	if division == nil || err != nil || !isValid(record) || division.GetPrior() != b.Version(ref) {
		return
	}
	d := &Division{Claim: claim, ID: record.GetId(), Position: b.next, Time: at, Division: division}
	if division.GetReason() == Return {
		delete(b.divisions, ref)
		*b.slot(ref) = b.next
	} else {
		b.divisions[ref] = d
	}
	if b.counted != nil {
		b.counted(d)
	}
}

func ended(ref counter.Ref, at policy.Instant) bool {
	return ref.Kind == counter.Quota && ref.Window.End < at.Add(-keptFor)
}

func isValid(record *ledgerv1.ShareRecord) bool {
	left, account := policy.Whole, record.GetDivision().GetAccount()
	for _, s := range record.GetDivision().GetShares() {
		if left -= policy.Share(s.GetAfter()); s.GetAfter() < 0 || left < 0 {
			return false
		}
	}
	return ledger.Storable(record.GetTimeUs(), account.GetWindowStartUs(), account.GetWindowEndUs())
}

func (b *Book) slot(ref counter.Ref) *int64 {
	return &b.returned[xxhash.Sum64String(ref.Tenant+"\n"+ref.Limit+"\n"+ref.Subject)%uint64(len(b.returned))]
}

// Version is what the account's next division must name as its prior. It never falls while the account's window is open.
func (b *Book) Version(ref counter.Ref) int64 {
	if d := b.divisions[ref]; d != nil {
		return max(b.fence, d.Position)
	}
	return max(b.fence, *b.slot(ref))
}

// Division returns nil for an account that is on its opening split.
func (b *Book) Division(ref counter.Ref) *Division { return b.divisions[ref] }

// Divisions returns them all, oldest first.
func (b *Book) Divisions() []*Division {
	return slices.SortedFunc(maps.Values(b.divisions), func(x, y *Division) int { return cmp.Compare(x.Position, y.Position) })
}

// Put returns what to tell a region of an account. The claim's Share must be that region's opening one.
func (b *Book) Put(claim counter.Claim, region string) counter.Put {
	put := counter.Put{Claim: claim, Version: b.Version(claim.Ref()), Opening: true, Share: claim.Share, Lowest: policy.Whole}
	if d := b.divisions[claim.Ref()]; d != nil {
		put.Opening, put.Share = false, d.Of(region)
	}
	return put
}
