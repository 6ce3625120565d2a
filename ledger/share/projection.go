package share

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/recorder"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Projection fills the views `moves` and `shares`. Whether a record counts depends on all those before
// it, so the projection reads the topic itself, and takes from the recorder only where to begin.
// It also saves the snapshots from which every reader of the topic starts.
type Projection struct {
	reader *Book
	tables tables.Tables
	// from is the first offset that no recorder is known to have stored.
	from int64
	// handled is the offset after the last record that the recorder was told is stored.
	handled int64
	loans   map[counter.Ref][]loan
	// moves and shares wait for the next flush.
	moves  []tables.MoveRecord
	shares []tables.ShareRecord
	// snapshotAt is the Next of the latest snapshot, and unsaved is that snapshot until it has been saved.
	snapshotAt int64
	unsaved    *snapshot
}

// loan is a move that has not been returned.
type loan struct {
	tables.MoveRecord
	// over is the borrower's share before the loan, or its opening share if that is higher.
	// The loan is returned once the borrower's share is that low again.
	over policy.Share
}

// NewProjection does no I/O.
func NewProjection(log Log, store *clickhouse.Store) *Projection {
	p := &Projection{reader: NewBook(log), tables: tables.Of(store), loans: map[counter.Ref][]loan{}}
	p.reader.counted = p.add
	return p
}

// Handle is the recorder's handler for the shares topic.
func (p *Projection) Handle(ctx context.Context, records []*kgo.Record, setAside func(*kgo.Record, error)) error {
	p.from = records[0].Offset
	if p.from < p.handled {
		// The recorder has gone back, so the ledger may lack rows that were stored once.
		p.reader.reset()
		p.forget()
	}
	if s, err := p.reader.resume(ctx, p.from); err != nil {
		return fmt.Errorf("read the shares: %w", err)
	} else if s != nil {
		p.loans, p.snapshotAt = s.loans(), s.Next
	}
	end := records[len(records)-1].Offset + 1
	// Rows are stored before the next page is read, so neither a rebuild nor an outage gathers the whole topic's.
	for more := true; more; {
		err := p.flush(ctx)
		if err == nil {
			more, err = p.reader.readPage(ctx)
		}
		if p.reader.next == 0 {
			// The topic may have been created anew.
			p.forget()
		}
		// A later record in a newer format is reported when the recorder gets to it.
		if errors.Is(err, recorder.ErrNewerFormat) && p.reader.next >= end {
			break
		} else if err != nil {
			return err
		}
	}
	if err := p.flush(ctx); err != nil {
		return err
	}
	if err := p.keepSnapshot(ctx, end); err != nil {
		return err
	}
	// The reader passes a record in a newer format only once a person has set it aside.
	for _, r := range records {
		if record := new(ledgerv1.ShareRecord); record.UnmarshalVT(r.Value) == nil && record.GetFormat() > ledger.Format {
			setAside(r, errors.New("it claims a newer format, and was set aside"))
		}
	}
	p.handled = end
	return nil
}

// forget drops all that follows from the records which the reader had read before it was reset.
func (p *Projection) forget() {
	*p = Projection{reader: p.reader, tables: p.tables, from: p.from, loans: map[counter.Ref][]loan{}}
}

func (p *Projection) flush(ctx context.Context) error {
	if err := p.tables.InsertMoves(ctx, p.moves); err != nil {
		return err
	}
	if err := p.tables.InsertShares(ctx, p.shares); err != nil {
		return err
	}
	p.moves, p.shares = nil, nil
	return nil
}

func (p *Projection) add(d *Division) {
	ref, whole := d.Claim.Ref(), d.GetUnits()
	division := tables.Division{AccountWindow: ref.AccountWindow, Position: d.Position, Time: d.Time, Whole: whole}
	var moves []tables.MoveRecord
	var shares []tables.ShareRecord
	open := slices.DeleteFunc(p.loans[ref], func(l loan) bool {
		returned := d.GetReason() == Return || d.Of(l.Borrower).Of(whole) <= l.over.Of(whole)
		if returned {
			l.ReturnedAt = d.Time
			moves = append(moves, l.MoveRecord)
		}
		return returned
	})
	lent := make([]policy.Share, len(d.GetShares()))
	for i, s := range d.GetShares() {
		lent[i] = policy.Share(s.GetBefore() - s.GetAfter())
		shares = append(shares, tables.ShareRecord{
			Division: division, Region: s.GetRegion(), Units: policy.Share(s.GetAfter()).Of(whole), Opening: policy.Share(s.GetOpening()).Of(whole),
		})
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
			move := tables.MoveRecord{
				Division: division, Lender: lender.GetRegion(), Borrower: borrower.GetRegion(), Units: moved.Of(whole),
				Kind: kind, Reason: d.GetReason(), Priority: d.GetPriority(),
			}
			if moves = append(moves, move); kind == "loan" {
				open = append(open, loan{move, over})
			}
		}
	}
	if p.loans[ref] = open; len(open) == 0 {
		delete(p.loans, ref)
	}
	if len(p.loans) > 2*len(p.reader.divisions) {
		maps.DeleteFunc(p.loans, func(ref counter.Ref, _ []loan) bool { return p.reader.Division(ref) == nil })
	}
	if d.Position > p.from {
		p.moves, p.shares = append(p.moves, moves...), append(p.shares, shares...)
	}
}
