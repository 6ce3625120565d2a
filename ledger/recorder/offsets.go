package recorder

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/internal/tables"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/watermark"
)

// Offsets compares the ends of the recorded topics with what the consumer group has committed, and
// with what the ledger holds.
type Offsets struct {
	kafka         kafka.Config
	client        *kgo.Client
	tables        tables.Tables
	ledger, group string
	topics        []string
	// borrowed marks a client that is a Log's.
	borrowed bool
}

// NewOffsets returns the offsets of every topic of a cluster, for a process that does not record. It must be closed.
func NewOffsets(ctx context.Context, config kafka.Config, store *clickhouse.Store) (*Offsets, error) {
	return newOffsets(ctx, config, store, config.TopicNames())
}

// OffsetsOn is NewOffsets on the connections of a log, for a caller that needs offsets often.
func OffsetsOn(ctx context.Context, log *kafka.Log, store *clickhouse.Store) (*Offsets, error) {
	o, err := unconnectedOffsets(ctx, log.Config(), store, log.Config().TopicNames())
	if err != nil {
		return nil, err
	}
	o.client, o.borrowed = log.Client(), true
	return o, nil
}

func newOffsets(ctx context.Context, config kafka.Config, store *clickhouse.Store, topics []string) (*Offsets, error) {
	o, err := unconnectedOffsets(ctx, config, store, topics)
	if err != nil {
		return nil, err
	}
	if o.client, err = config.NewClient(kgo.DisableIdempotentWrite()); err != nil {
		return nil, err
	}
	return o, nil
}

func unconnectedOffsets(ctx context.Context, config kafka.Config, store *clickhouse.Store, topics []string) (*Offsets, error) {
	ledger, err := store.ID(ctx)
	return &Offsets{kafka: config, tables: tables.Of(store), ledger: ledger, group: config.Topic("recorder") + "." + ledger, topics: topics}, err
}

// Close drops the connections to Kafka, unless they are a log's.
func (o *Offsets) Close() {
	if !o.borrowed {
		o.client.Close()
	}
}

// Ends returns where each partition ends now, leaving out transactions that are still open.
func (o *Offsets) Ends(ctx context.Context) (watermark.Position, error) {
	return o.list(ctx, kadm.NewClient(o.client).ListCommittedOffsets, o.topics)
}

// Recorded returns the offset in each partition below which every record is stored or has expired.
// It believes the group only as far as the ledger agrees.
func (o *Offsets) Recorded(ctx context.Context) (watermark.Position, error) {
	partitions, err := o.progress(ctx, o.topics)
	if err != nil {
		return nil, err
	}
	position := watermark.Position{}
	for _, p := range partitions {
		position[p.Partition] = p.recorded()
	}
	return position, nil
}

// Await reports whether all that the topics hold now is recorded within the wait. It looks at least once.
func (o *Offsets) Await(ctx context.Context, wait time.Duration) (bool, error) {
	const every = 100 * time.Millisecond
	ends, err := o.Ends(ctx)
	if err != nil {
		return false, err
	}
	for deadline := time.Now().Add(wait); ; {
		if last := !time.Now().Before(deadline); last || !o.commitsBehind(ctx, ends) {
			recorded, err := o.Recorded(ctx)
			if done := err == nil && recorded.Behind(ends) == 0; done || err != nil || last {
				return done, err
			}
		}
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(every):
		}
	}
}

// commitsBehind reports that the group is known to be short of the ends. It costs one request, and ClickHouse nothing.
func (o *Offsets) commitsBehind(ctx context.Context, ends watermark.Position) (behind bool) {
	commits, _ := kadm.NewClient(o.client).FetchOffsets(ctx, o.group) // Recorded will meet the same error.
	commits.Each(func(c kadm.OffsetResponse) {
		behind = behind || c.Err == nil && c.At >= 0 && c.At < ends[watermark.Partition{Topic: c.Topic, Number: c.Partition}]
	})
	return behind
}

// Expired returns how many records Kafka has deleted from the entries topic, and whether any checkpoint stands in for them.
func (o *Offsets) Expired(ctx context.Context) (records int64, checkpointed bool, err error) {
	starts, err := o.list(ctx, kadm.NewClient(o.client).ListStartOffsets, o.topics)
	if err != nil {
		return 0, false, err
	}
	for partition, start := range starts {
		if partition.Topic == o.kafka.Topic(kafka.Entries) {
			records += start
		}
	}
	ends, err := o.Ends(ctx)
	return records, ends[watermark.Partition{Topic: o.kafka.Topic(kafka.Checkpoints)}] > 0, err
}

func (o *Offsets) list(ctx context.Context, list func(context.Context, ...string) (kadm.ListedOffsets, error), topics []string) (watermark.Position, error) {
	listed, err := list(ctx, topics...)
	if err = cmp.Or(err, listed.Error()); err != nil {
		return nil, fmt.Errorf("%s: cannot list offsets: %w", o.kafka, err)
	}
	position := watermark.Position{}
	listed.Each(func(offset kadm.ListedOffset) {
		position[watermark.Partition{Topic: offset.Topic, Number: offset.Partition}] = offset.Offset
	})
	return position, nil
}
