package recorder

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/encoding/protowire"

	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// highestFormat is the highest format number that is taken to come from a later release, which holds
// its partition. A record with a higher one is taken to be corrupt, and is set aside.
const highestFormat = 100

// checkFormat reads the format number that opens every protobuf record. It does so before decoding,
// because a newer format need not decode.
func checkFormat(record *kgo.Record) error {
	number, kind, n := protowire.ConsumeTag(record.Value)
	if n < 0 || number != 1 || kind != protowire.VarintType {
		return nil
	}
	if format, _ := protowire.ConsumeVarint(record.Value[n:]); format > ledger.Format && format <= highestFormat {
		return fmt.Errorf("%s has format %d, and this release reads up to %d: %w", place(record), format, ledger.Format, ErrNewerFormat)
	}
	return nil
}

func place(r *kgo.Record) string {
	return fmt.Sprintf("the record at offset %d of %s, partition %d,", r.Offset, r.Topic, r.Partition)
}

type message interface {
	UnmarshalVT([]byte) error
	GetFormat() uint32
}

// decodeAll calls keep for each record that decodes and passes the check, and sets the others aside.
func decodeAll[M any, P interface {
	*M
	message
}](records []*kgo.Record, setAside func(*kgo.Record, error), check func(P) error, keep func(P, *kgo.Record)) error {
	messages := make([]M, len(records))
	for i, record := range records {
		if err := checkFormat(record); err != nil {
			return err
		}
		m := P(&messages[i])
		err := m.UnmarshalVT(record.Value)
		if err == nil && m.GetFormat() != ledger.Format {
			err = fmt.Errorf("its format number is %d", m.GetFormat())
		}
		if err == nil {
			err = check(m)
		}
		if err != nil {
			setAside(record, err)
			continue
		}
		keep(m, record)
	}
	return nil
}

func (r *Recorder) recordEntries(ctx context.Context, records []*kgo.Record, setAside func(*kgo.Record, error)) error {
	deliveries := make([]clickhouse.Delivery, 0, len(records))
	err := decodeAll(records, setAside, ledger.CheckEntry, func(e *ledgerv1.Entry, record *kgo.Record) {
		deliveries = append(deliveries, clickhouse.Delivery{Entry: e, SentAt: record.Timestamp})
	})
	if err != nil {
		return err
	}
	if slices.ContainsFunc(deliveries, func(d clickhouse.Delivery) bool {
		return d.GetMarker().GetKind() != ledgerv1.MarkerKind_MARKER_KIND_HEARTBEAT
	}) {
		r.news.Add(1)
	}
	return r.store.Record(ctx, deliveries)
}

func (r *Recorder) recordOperations(ctx context.Context, records []*kgo.Record, setAside func(*kgo.Record, error)) error {
	var operations []*ledgerv1.Operation
	err := decodeAll(records, setAside, checkOperation, func(op *ledgerv1.Operation, _ *kgo.Record) {
		operations = append(operations, op)
	})
	if err != nil {
		return err
	}
	return r.store.RecordOperations(ctx, operations)
}

func checkOperation(op *ledgerv1.Operation) error {
	repair := op.GetRepair()
	switch {
	case op.GetId() == "" || op.GetBody() == nil:
		return errors.New("it has no id or no body")
	case !ledger.Storable(op.GetTimeUs(), repair.GetWindowStartUs(), repair.GetWindowEndUs(), repair.GetWatermarkUs(),
		op.GetAbandonment().GetLastTimeUs(), op.GetProof().GetStartedUs()):
		return errors.New("a time is not between 1970 and 2200")
	}
	return nil
}
