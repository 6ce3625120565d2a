package entry

import (
	"context"
	"errors"
	"sync"
	"time"

	"quotaledger/enforcer/internal/account"
	"quotaledger/enforcer/internal/claim"
	"quotaledger/enforcer/internal/clock"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// ErrStale refuses an entry whose grants no longer hold at its stamp. The check may be decided again.
var ErrStale = errors.New("the enforcer is too slow to record a grant before it expires")

// Journal is what a Writer needs of a *journal.Journal, which documents it.
type Journal interface {
	Append(now policy.Instant, build func(seq uint64, at policy.Instant) (*ledgerv1.Entry, error)) (uint64, error)
	AppendBatch(now policy.Instant, n int, build func(i int, seq uint64, at policy.Instant) *ledgerv1.Entry) (done int, last uint64, err error)
	Wait(ctx context.Context, seq uint64) error
	NearFull() bool
	Err() error
}

// Writer records decisions in one stream. It is safe for concurrent use.
type Writer struct {
	Journal Journal
	History *policy.History
	Time    *clock.Stream

	merger  merger
	batches sync.Pool
}

// Batch is the entries that share one write to the journal. It is for one goroutine.
type Batch struct {
	writer *Writer
	// drafts is all that were added, and unwritten is those of them that need an entry of their own.
	drafts, unwritten []*Draft
	// These are the methods of the same names, bound once so that a write allocates nothing.
	stampOnlyFunc func(seq uint64, at policy.Instant) (*ledgerv1.Entry, error)
	stampFunc     func(i int, seq uint64, at policy.Instant) *ledgerv1.Entry
}

// Begin returns an empty batch, which must be committed.
func (w *Writer) Begin() *Batch {
	b, pooled := w.batches.Get().(*Batch)
	if !pooled {
		b = &Batch{writer: w}
		b.stampOnlyFunc, b.stampFunc = b.stampOnly, b.stamp
	}
	return b
}

// Add composes a decided check's entry in d. Neither may change until Commit returns.
func (b *Batch) Add(d *Draft, s *claim.Set) {
	d.compose(s)
	b.drafts = append(b.drafts, d)
	if !b.writer.mergeDenial(d) {
		b.unwritten = append(b.unwritten, d)
	}
}

// Commit writes the entries, waits until they are as durable as the journal is set to make them, and
// sets each draft's Seq and Err. The batch must not be used again.
func (b *Batch) Commit(ctx context.Context) {
	w := b.writer
	done, refused := b.append()
	for i, d := range b.unwritten {
		if i >= done {
			d.Seq, d.Err = 0, refused
		} else if d.Seq != 0 {
			w.startMerging(d)
		}
	}
	var last uint64
	for _, d := range b.drafts {
		last = max(last, d.Seq)
	}
	if last != 0 {
		late := w.Journal.Wait(ctx, last)
		for _, d := range b.drafts {
			if d.Seq != 0 {
				d.Err = late
			}
		}
	}
	b.drafts, b.unwritten = b.drafts[:0], b.unwritten[:0]
	w.batches.Put(b)
}

// append returns how many of the unwritten drafts the journal dealt with, and why it refused the others.
func (b *Batch) append() (done int, err error) {
	w := b.writer
	switch len(b.unwritten) {
	case 0:
	case 1:
		if _, err = w.Journal.Append(w.Time.Now(), b.stampOnlyFunc); err == nil {
			done = 1
		}
	default:
		done, _, err = w.Journal.AppendBatch(w.Time.Now(), len(b.unwritten), b.stampFunc)
	}
	return done, err
}

func (b *Batch) stampOnly(seq uint64, at policy.Instant) (*ledgerv1.Entry, error) {
	entry := b.stamp(0, seq, at)
	return entry, b.unwritten[0].Err
}

// stamp runs in the stream's order, and returns no entry for a draft that is stale. Nothing can fail
// after it, so the tallies are safe to count.
func (b *Batch) stamp(i int, seq uint64, at policy.Instant) *ledgerv1.Entry {
	d := b.unwritten[i]
	if d.Decision.Allowed && !b.writer.spendable(d.set, at) || pastCredit(d.set, at) {
		d.Err = ErrStale
		b.writer.Time.Reached(at)
		return nil
	}
	d.Seq = seq
	d.countTallies(seq)
	return &d.Entry
}

// spendable reports whether an entry with this stamp may spend a check's grants: before they expire, and
// within their window and day. A true up depends on that, to know when an epoch's entries are all in.
func (w *Writer) spendable(s *claim.Set, at policy.Instant) bool {
	const minute = policy.Instant(time.Minute / time.Microsecond)
	for i := range s.Claims {
		c := &s.Claims[i]
		if !c.Decided() || c.Grant.Units > 0 && at > c.Grant.Expires && expires(s, c) {
			return false
		}
		// Windows and days begin on whole minutes.
		if c.Kind == counter.Quota && at/minute != s.Now/minute {
			if day, _ := w.History.Day(c.Tenant, at); day != c.Applied.Day || !c.Window.Contains(at) {
				return false
			}
		}
	}
	return true
}

// pastCredit reports whether a stamp is past the next boundary of an account's credit. The check must then be
// decided again: if it was allowed it may have spent what has expired, and if not it may lack what has begun.
func pastCredit(s *claim.Set, at policy.Instant) bool {
	for i := range s.Claims {
		if c := &s.Claims[i]; c.Credit.History != nil && at >= min(c.Credit.Until, c.Window.End) {
			return true
		}
	}
	return false
}

// expires reports whether a claim's grant is void after its time. It is not if the usage has happened
// and Redis granted none of it: no true up waits for those units, and to refuse them would lose them.
func expires(s *claim.Set, c *claim.Claim) bool {
	return !s.Options.Happened || c.Source != account.FromAllowance && c.Source != account.FromLocal
}
