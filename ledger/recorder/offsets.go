package recorder

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/ledger/kafka"
	"quotaledger/ledger/watermark"
)

// Offsets compares the ends of the recorded topics with what the consumer group has committed.
type Offsets struct {
	kafka         kafka.Config
	client        *kgo.Client
	ledger, group string
	topics        []string
}

func newOffsets(config kafka.Config, ledger string, topics []string) (*Offsets, error) {
	client, err := config.NewClient(kgo.DisableIdempotentWrite())
	return &Offsets{kafka: config, client: client, ledger: ledger, group: config.Topic("recorder") + "." + ledger, topics: topics}, err
}

// Ends returns where each partition ends now, leaving out transactions that are still open.
func (o *Offsets) Ends(ctx context.Context) (watermark.Position, error) {
	return o.list(ctx, kadm.NewClient(o.client).ListCommittedOffsets)
}

// Recorded returns the offset in each partition below which every record is stored or has expired.
func (o *Offsets) Recorded(ctx context.Context) (watermark.Position, error) {
	admin := kadm.NewClient(o.client)
	position, err := o.list(ctx, admin.ListStartOffsets)
	if err != nil {
		return nil, err
	}
	commits, err := admin.FetchOffsets(ctx, o.group)
	if err = cmp.Or(err, commits.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("%s: cannot read the offsets of group %s: %w", o.kafka, o.group, err)
	}
	commits.Each(func(commit kadm.OffsetResponse) {
		partition := watermark.Partition{Topic: commit.Topic, Number: commit.Partition}
		position[partition] = max(position[partition], commit.At)
	})
	return position, nil
}

// Expired returns how many records Kafka has deleted from the entries topic, and whether any checkpoint stands in for them.
func (o *Offsets) Expired(ctx context.Context) (records int64, checkpointed bool, err error) {
	starts, err := o.list(ctx, kadm.NewClient(o.client).ListStartOffsets)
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

func (o *Offsets) list(ctx context.Context, list func(context.Context, ...string) (kadm.ListedOffsets, error)) (watermark.Position, error) {
	listed, err := list(ctx, o.topics...)
	if err = cmp.Or(err, listed.Error()); err != nil {
		return nil, fmt.Errorf("%s: cannot list offsets: %w", o.kafka, err)
	}
	position := watermark.Position{}
	listed.Each(func(offset kadm.ListedOffset) {
		position[watermark.Partition{Topic: offset.Topic, Number: offset.Partition}] = offset.Offset
	})
	return position, nil
}
