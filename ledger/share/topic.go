package share

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/recorder"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// kafkaTimeout bounds each call to Kafka, so that a region that is cut off finds out.
const kafkaTimeout = 5 * time.Second

// Topic reads and writes the shares topic. It is for one goroutine, and must be closed.
type Topic struct {
	log    *kafka.Log
	client *kgo.Client
	// next is the offset that the client will deliver.
	next int64
	// id is that of the topic that was read last.
	id string
	// store, if set, knows which records have been set aside, and has the latest snapshot.
	store *clickhouse.Store
}

// errNewTopic tells a reader that its offset belongs to a topic that is gone.
var errNewTopic = errors.New("the topic was created anew")

// NewTopic does no I/O.
func NewTopic(log *kafka.Log) *Topic { return &Topic{log: log} }

// SkipSetAside makes Read treat as corrupt a record in a newer format that a person has set aside.
// It also lets a Book on this Topic start from the store's snapshot.
func (t *Topic) SkipSetAside(store *clickhouse.Store) { t.store = store }

// Close drops the reader's connections.
func (t *Topic) Close() {
	if t.client != nil {
		t.client.Close()
		t.client = nil
	}
}

// Append sets the records' format and writes them in order.
func (t *Topic) Append(ctx context.Context, records ...*ledgerv1.ShareRecord) error {
	values := make([][]byte, len(records))
	for i, record := range records {
		record.Format = ledger.Format
		var err error
		if values[i], err = record.MarshalVT(); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	return t.log.Write(ctx, kafka.Shares, "", values)
}

// Read fails at a gap and at a newer format: which records count depends on every one before them.
func (t *Topic) Read(ctx context.Context, from int64) (records []*ledgerv1.ShareRecord, more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	config := t.log.Config()
	id, err := t.log.TopicID(ctx, kafka.Shares)
	if err != nil {
		return nil, false, err
	}
	if before := t.id; id != before {
		t.Close()
		if t.id = id; before != "" && from > 0 {
			return nil, false, errNewTopic
		}
	}
	end, err := t.log.End(ctx, kafka.Shares)
	switch {
	case err != nil || end == from:
		return nil, false, err
	case end < from:
		return nil, false, fmt.Errorf("%s: %s has lost records; restore it, and restart the reconcilers", config, config.Topic(kafka.Shares))
	case t.client == nil || t.next != from:
		t.Close()
		start := map[string]map[int32]kgo.Offset{config.Topic(kafka.Shares): {0: kgo.NewOffset().At(from)}}
		// Every offset counts towards the versions, even that of the marker which ends a mirror's transaction.
		if t.client, err = config.NewClient(kgo.ConsumePartitions(start), kgo.KeepControlRecords(), kgo.FetchMaxBytes(4<<20)); err != nil {
			return nil, false, err
		}
		t.next = from
	}
	fetches := t.client.PollFetches(ctx)
	if err = fetches.Err(); err == nil {
		records, err = t.decode(ctx, fetches.Records(), from)
	}
	if err != nil {
		t.Close()
		return nil, false, fmt.Errorf("%s: cannot read %s: %w", config, config.Topic(kafka.Shares), err)
	}
	if t.next += int64(len(records)); len(records) < fetches.NumRecords() {
		t.Close()
	}
	return records, t.next < end, nil
}

// decode stops before a record in a newer format, and fails only if that is the first.
func (t *Topic) decode(ctx context.Context, fetched []*kgo.Record, from int64) ([]*ledgerv1.ShareRecord, error) {
	records := make([]*ledgerv1.ShareRecord, len(fetched))
	for i, f := range fetched {
		record := new(ledgerv1.ShareRecord)
		switch err := record.UnmarshalVT(f.Value); {
		case f.Offset != from+int64(i):
			return nil, fmt.Errorf("the record at offset %d is gone; the topic must neither expire nor be compacted", from+int64(i))
		case err != nil || f.Attrs.IsControl():
		case record.GetFormat() > ledger.Format:
			if err := t.checkSetAside(ctx, f); err != nil && i > 0 {
				return records[:i], nil
			} else if err != nil {
				return nil, err
			}
		case record.GetFormat() == ledger.Format:
			records[i] = record
		}
	}
	return records, nil
}

// checkSetAside returns nil if a record in a newer format has been set aside.
func (t *Topic) checkSetAside(ctx context.Context, record *kgo.Record) error {
	newer := fmt.Errorf("the record at offset %d was %w and the reconcilers", record.Offset, recorder.ErrNewerFormat)
	if t.store == nil {
		return newer
	}
	return tables.Of(t.store).RequireSetAside(ctx, record.Value, newer)
}
