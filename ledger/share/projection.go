package share

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// Projection fills the views `moves` and `shares`. Only a book knows which records count, so it
// keeps one, and takes from the recorder only where to begin.
type Projection struct {
	book  *Book
	store *clickhouse.Store
	// from is the first offset that no recorder is known to have stored.
	from          int64
	loans         map[counter.Ref][]loan
	moves, shares [][]any
}

// loan is a move that has not been returned.
type loan struct {
	row      []any
	borrower string
	// over is the share that the borrower has returned it at.
	over policy.Share
}

// NewProjection does no I/O.
func NewProjection(log Log, store *clickhouse.Store) *Projection {
	p := &Projection{book: NewBook(log), store: store, loans: map[counter.Ref][]loan{}}
	p.book.counted = p.add
	return p
}

// Handle is the recorder's handler for the shares topic.
func (p *Projection) Handle(ctx context.Context, records []*kgo.Record, _ func(*kgo.Record, error)) error {
	p.from = records[0].Offset
	// Rows are stored before the next page is read, so neither a rebuild nor an outage gathers the whole topic's.
	for more := true; ; {
		err := p.flush(ctx)
		if err != nil || !more {
			return err
		}
		if more, err = p.book.readPage(ctx); err != nil {
			return err
		}
	}
}

func (p *Projection) flush(ctx context.Context) error {
	if err := p.store.Insert(ctx, "move_records", p.moves); err != nil {
		return err
	}
	if err := p.store.Insert(ctx, "share_records", p.shares); err != nil {
		return err
	}
	p.moves, p.shares = nil, nil
	return nil
}

func (p *Projection) add(d *Division) {
	ref, whole, at := d.Claim.Ref(), d.GetUnits(), d.Time.Time()
	account := []any{ref.Tenant, ref.Limit, ref.Subject, ref.Shadow, ref.Window.Start.Time(), ref.Window.End.Time(), d.Position, at, whole}
	var moves, shares [][]any
	open := slices.DeleteFunc(p.loans[ref], func(l loan) bool {
		returned := d.GetReason() == Return || d.Of(l.borrower).Of(whole) <= l.over.Of(whole)
		if returned {
			moves = append(moves, append(l.row, at))
		}
		return returned
	})
	lent := make([]policy.Share, len(d.GetShares()))
	for i, s := range d.GetShares() {
		lent[i] = policy.Share(s.GetBefore() - s.GetAfter())
		shares = append(shares, slices.Concat(account, []any{s.GetRegion(), policy.Share(s.GetAfter()).Of(whole), policy.Share(s.GetOpening()).Of(whole)}))
	}
	for to, borrower := range d.GetShares() {
		over, kind := policy.Share(max(borrower.GetBefore(), borrower.GetOpening())), "return"
		if policy.Share(borrower.GetAfter()).Of(whole) > over.Of(whole) {
			kind = "loan"
		}
		for from, lender := range d.GetShares() {
			moved := max(0, min(lent[from], -lent[to]))
			if lent[from], lent[to] = lent[from]-moved, lent[to]+moved; moved.Of(whole) == 0 {
				continue
			}
			row := slices.Clip(slices.Concat(account, []any{lender.GetRegion(), borrower.GetRegion(), moved.Of(whole), kind, d.GetReason(), d.GetPriority()}))
			if moves = append(moves, append(row, policy.Instant(0).Time())); kind == "loan" {
				open = append(open, loan{row, borrower.GetRegion(), over})
			}
		}
	}
	if p.loans[ref] = open; len(open) == 0 {
		delete(p.loans, ref)
	}
	if len(p.loans) > 2*len(p.book.divisions) {
		maps.DeleteFunc(p.loans, func(ref counter.Ref, _ []loan) bool { return p.book.Division(ref) == nil })
	}
	if d.Position > p.from {
		p.moves, p.shares = append(p.moves, moves...), append(p.shares, shares...)
	}
}
