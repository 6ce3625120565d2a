package share

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"time"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/proto"

	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/recorder"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	// snapshotFormat must rise with any change to the snapshot's fields, or to the rules of Book.apply or of loans.
	snapshotFormat = 1
	// snapshotEvery is the least number of records between two snapshots.
	snapshotEvery = 4096
	// snapshotWait bounds the wait for ClickHouse, after which a reader does without.
	snapshotWait = 3 * time.Second
)

// snapshot is what a Projection has made of the records before Next. It is stored as a gob, under zstd and its checksum.
type snapshot struct {
	TopicID string
	Next    int64
	// Last is the record before Next. A topic that was restored from a backup keeps its id, and may have another there.
	Last      []byte
	Fence     int64
	Returned  []int64
	Divisions []storedDivision
	Loans     []storedLoan
}

type storedDivision struct {
	ID             uint64
	Position, Time int64
	// Division is an encoded ledgerv1.Division.
	Division []byte
}

type storedLoan struct {
	Kind                               counter.Kind
	Account                            ledger.AccountWindow
	Position, Time, Whole, Units, Over int64
	Lender, Borrower, Reason           string
	Priority                           int32
}

// snapshot needs the reader's last record to be sound.
func (p *Projection) snapshot(topicID string) *snapshot {
	b := p.reader
	last, _ := b.last.MarshalVT() // Encoding into memory never fails.
	s := &snapshot{TopicID: topicID, Next: b.next, Last: last, Fence: b.fence, Returned: append([]int64{}, b.returned[:]...)}
	for _, d := range b.divisions {
		division, _ := d.MarshalVT()
		s.Divisions = append(s.Divisions, storedDivision{d.ID, d.Position, int64(d.Time), division})
	}
	for ref, loans := range p.loans {
		for _, l := range loans {
			s.Loans = append(s.Loans, storedLoan{
				ref.Kind, ref.AccountWindow, l.Position, int64(l.Time), l.Whole, l.Units, int64(l.over), l.Lender, l.Borrower, l.Reason, l.Priority,
			})
		}
	}
	return s
}

func (s *snapshot) divisions() (map[counter.Ref]*Division, error) {
	divisions := make(map[counter.Ref]*Division, len(s.Divisions))
	for _, stored := range s.Divisions {
		d := &Division{ID: stored.ID, Position: stored.Position, Time: policy.Instant(stored.Time), Division: new(ledgerv1.Division)}
		err := d.UnmarshalVT(stored.Division)
		if err == nil {
			d.Claim, err = counter.ClaimOf(d.GetAccount())
		}
		if err != nil {
			return nil, err
		}
		divisions[d.Claim.Ref()] = d
	}
	return divisions, nil
}

func (s *snapshot) loans() map[counter.Ref][]loan {
	loans := map[counter.Ref][]loan{}
	for _, l := range s.Loans {
		ref := counter.Ref{Kind: l.Kind, AccountWindow: l.Account}
		loans[ref] = append(loans[ref], loan{over: policy.Share(l.Over), MoveRecord: tables.MoveRecord{
			Division: tables.Division{AccountWindow: l.Account, Position: l.Position, Time: policy.Instant(l.Time), Whole: l.Whole},
			Lender:   l.Lender, Borrower: l.Borrower, Units: l.Units, Kind: "loan", Reason: l.Reason, Priority: l.Priority,
		}})
	}
	return loans
}

func (s *snapshot) save(ctx context.Context, to tables.Tables) error {
	var packed bytes.Buffer
	packer, err := zstd.NewWriter(&packed, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err == nil {
		err = errors.Join(gob.NewEncoder(packer).Encode(s), packer.Close())
	}
	if err != nil {
		return err
	}
	return to.SaveShareSnapshot(ctx, snapshotFormat, packed.Bytes())
}

func loadSnapshot(ctx context.Context, from tables.Tables) (*snapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, snapshotWait)
	defer cancel()
	packed, err := from.ShareSnapshot(ctx, snapshotFormat)
	if err != nil {
		return nil, err
	}
	plain, err := zstd.DecodeTo(nil, packed)
	if err != nil {
		return nil, err
	}
	s := new(snapshot)
	return s, gob.NewDecoder(bytes.NewReader(plain)).Decode(s)
}

// provenSnapshot returns the latest snapshot, if it is of this topic as it now stands and ends after one offset and by
// another. Otherwise, and if there is little to read between them, it returns nil. A failure of ClickHouse is no error.
func (t *Topic) provenSnapshot(ctx context.Context, after, by int64) (*snapshot, error) {
	asking, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	end, err := t.log.End(asking, kafka.Shares)
	if by = min(by, end); err != nil || by-after < snapshotEvery {
		return nil, err
	}
	s, err := loadSnapshot(ctx, tables.Of(t.store))
	if err != nil || s.Next <= after || s.Next > by {
		return nil, nil //nolint:nilerr // The topic has all that a snapshot has.
	}
	records, _, err := t.Read(ctx, s.Next-1)
	if errors.Is(err, recorder.ErrNewerFormat) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	last := new(ledgerv1.ShareRecord)
	if t.id != s.TopicID || len(records) == 0 || last.UnmarshalVT(s.Last) != nil || !proto.Equal(last, records[0]) {
		return nil, nil
	}
	return s, nil
}

// resume moves a Book forward to the end of a snapshot, and returns that. It returns nil if there is none
// that ends by the given offset.
func (b *Book) resume(ctx context.Context, by int64) (*snapshot, error) {
	topic, isTopic := b.log.(*Topic)
	if b.resumed || !isTopic || topic.store == nil {
		return nil, nil
	}
	s, err := topic.provenSnapshot(ctx, b.next, by)
	if errors.Is(err, errNewTopic) {
		b.reset()
		err = nil
	}
	if b.resumed = err == nil; s == nil {
		return nil, err
	}
	divisions, err := s.divisions()
	if err != nil || len(s.Returned) != len(b.returned) {
		return nil, nil //nolint:nilerr // The topic has all that a snapshot has.
	}
	b.next, b.last, b.fence, b.divisions = s.Next, nil, s.Fence, divisions
	copy(b.returned[:], s.Returned)
	return s, nil
}

// keepSnapshot saves a snapshot whenever the topic has grown by as many records as one has divisions. The rows of all
// that the reader has read must be stored. end is the offset from which the recorder will go on.
func (p *Projection) keepSnapshot(ctx context.Context, end int64) error {
	b := p.reader
	topic, isTopic := b.log.(*Topic)
	if isTopic && p.unsaved == nil && b.last != nil && b.next-p.snapshotAt >= int64(max(snapshotEvery, len(b.divisions))) {
		p.unsaved, p.snapshotAt = p.snapshot(topic.id), b.next
	}
	// The reader may be ahead, and a recorder cannot start from a snapshot that is past its offset.
	if p.unsaved == nil || p.unsaved.Next > end {
		return nil
	}
	if err := p.unsaved.save(ctx, p.tables); err != nil {
		return err
	}
	p.unsaved = nil
	return nil
}
