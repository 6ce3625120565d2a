package events

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/internal/loop"
	"quotaledger/ledger/kafka"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	// topicActor is the actor of the topic's events. Kafka does not tell a consumer who produced a record.
	topicActor = "kafka"
	// maxRecordBytes is the limit on an HTTP request's body too.
	maxRecordBytes = 1 << 20
	// pollEvents bounds the records of one poll, and is the size past which a batch takes no further one.
	pollEvents = 5000
	// rejoinAfter is the pause after a failure.
	rejoinAfter = 5 * time.Second
	// memberSilence is how long a dead process keeps its partitions.
	memberSilence = 10 * time.Second
	leaveTimeout  = 2 * time.Second
)

// consumer reads the topic as a member of the group of the same name. After any failure it leaves the
// group, so the records that it has not committed are read again.
type consumer struct {
	*Service
	topic string
	// client is nil outside the group. stop ends its requests.
	client *kgo.Client
	stop   context.CancelFunc
}

// consume returns when ctx ends. It only warns if the topic cannot be made or read, since an installation may have no use for it.
func (s *Service) consume(ctx context.Context) {
	c := &consumer{Service: s, topic: s.config.Log.Config().Topic(kafka.Events)}
	defer c.leave(ctx)
	loop.Job{
		Pass: func(ctx context.Context) error {
			err := c.poll(ctx)
			if err != nil {
				c.leave(ctx)
			}
			return err
		},
		Pause: func(time.Duration) time.Duration {
			if c.client == nil {
				return rejoinAfter
			}
			return 0
		},
		Failing:   func(err error) { s.config.Logger.Warn("events wait in their topic", "topic", c.topic, "error", err) },
		Recovered: func() { s.config.Logger.Info("taking events from their topic again", "topic", c.topic) },
	}.Run(ctx)
}

func (c *consumer) join(ctx context.Context) (err error) {
	brief, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := c.config.Log.CreateTopic(brief, kafka.Events); err != nil {
		return err
	}
	// The client outlives ctx, to leave the group.
	lasting, stop := context.WithCancel(context.WithoutCancel(ctx))
	c.stop = stop
	c.client, err = c.config.Log.Config().NewClient(
		kgo.WithContext(lasting), kgo.ConsumeTopics(c.topic), kgo.ConsumerGroup(c.topic), kgo.SessionTimeout(memberSilence), kgo.DisableAutoCommit(),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxBytes(4*maxRecordBytes),
	)
	if err != nil {
		stop()
	}
	return err
}

func (c *consumer) leave(ctx context.Context) {
	if c.client == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	_ = c.client.LeaveGroupContext(ctx) // The group drops a silent member by itself.
	c.stop()
	c.client.Close()
	c.client = nil
}

// poll waits for records, and commits them once their events, and the notes of those set aside, are durable.
func (c *consumer) poll(ctx context.Context) error {
	if c.client == nil {
		if err := c.join(ctx); err != nil {
			return err
		}
	}
	fetches := c.client.PollRecords(ctx, pollEvents)
	if err := fetches.Err(); err != nil {
		return err
	}
	for records := fetches.Records(); len(records) > 0; {
		taken, err := c.takeSome(ctx, records)
		if err != nil {
			return err
		}
		records = records[taken:]
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := c.client.CommitUncommittedOffsets(ctx); err != nil {
		return fmt.Errorf("cannot commit the group's offsets: %w", err)
	}
	return nil
}

// takeSome takes the first of the records as one batch, and returns how many.
func (c *consumer) takeSome(ctx context.Context, records []*kgo.Record) (int, error) {
	type decoded struct {
		events int
		fault  error
	}
	var taken []decoded
	var events []event
	d := newDecoder(c.config.History)
	for len(taken) < len(records) && len(events) < pollEvents {
		more, fault := d.record(records[len(taken)])
		events, taken = append(events, more...), append(taken, decoded{len(more), fault})
	}
	if err := c.take(ctx, sender{actor: topicActor, source: "topic/" + c.topic}, events); err != nil {
		return 0, err
	}
	var notes []*ledgerv1.Operation
	for i, r := range taken {
		if cause := causeOf(r.fault, events[:r.events]); cause != "" {
			notes = append(notes, c.setAsideNote(records[i], cause))
		}
		events = events[r.events:]
	}
	return len(taken), c.publish(ctx, notes)
}

func (d *decoder) record(r *kgo.Record) ([]event, error) {
	if len(r.Value) > maxRecordBytes {
		return nil, invalid("body", "is %d bytes long, and the most is %d", len(r.Value), maxRecordBytes)
	}
	return d.message(recordAttributes(r.Headers), r.Value)
}
