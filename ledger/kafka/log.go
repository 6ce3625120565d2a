package kafka

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/internal/kafkameta"
	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// writeTimeout bounds one write. A caller that tries again stamps its records afresh, so a record's
// timestamp is never much older than its arrival, however long Kafka was away.
const writeTimeout = 30 * time.Second

// Log writes to the topics. It is safe for concurrent use.
type Log struct {
	config  Config
	client  *kgo.Client
	created atomic.Bool
}

// New returns a Log without any I/O, for a process that must start while Kafka is down.
// The topics are created before the first write.
func New(config Config) (*Log, error) {
	config, err := config.withLogin()
	if err != nil {
		return nil, err
	}
	client, err := config.NewClient(
		// Readers ignore duplicates, and one request in flight keeps the order. Without a producer id
		// to keep consistent, a write can be given up at any moment.
		kgo.DisableIdempotentWrite(),
		kgo.MaxProduceRequestsInflightPerBroker(1),
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.ProducerBatchCompression(kgo.SnappyCompression()),
		kgo.RecordDeliveryTimeout(writeTimeout),
	)
	if err != nil {
		return nil, err
	}
	return &Log{config: config, client: client}, nil
}

// Open returns a Log whose brokers answer and whose topics exist.
func Open(ctx context.Context, config Config) (*Log, error) {
	l, err := New(config)
	if err != nil {
		return nil, err
	}
	if err := l.Ping(ctx); err != nil {
		l.Close()
		return nil, err
	}
	if err := l.CreateTopics(ctx); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// Config returns what the Log was made from.
func (l *Log) Config() Config { return l.config }

// Client returns the log's own client, for questions about offsets and topics. The caller must not close it.
func (l *Log) Client() *kgo.Client { return l.client }

// Ping reports whether a broker answers.
func (l *Log) Ping(ctx context.Context) error {
	if err := l.client.Ping(ctx); err != nil {
		return fmt.Errorf("cannot reach %s: %w", l.config, err)
	}
	return nil
}

// Close fails the writes in progress and drops the connections.
func (l *Log) Close() { l.client.Close() }

// Write appends values to a topic under one key, in order. After an error the client may still be
// reading them, so the caller must not reuse their memory.
func (l *Log) Write(ctx context.Context, t Topic, key string, values [][]byte) error {
	if len(values) == 0 {
		return nil
	}
	if err := l.CreateTopics(ctx); err != nil {
		return err
	}
	topic := l.config.Topic(t)
	err := l.produce(ctx, topic, []byte(key), values)
	// When a write is given up, the client fails all that wait behind it in its partition, with that write's error.
	givenUpByAnother := ctx.Err() == nil && (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled))
	if kafkameta.Replaced(err) || givenUpByAnother {
		err = l.produce(ctx, topic, []byte(key), values)
	}
	if err != nil {
		return fmt.Errorf("%s: cannot write to %s: %w", l.config, topic, err)
	}
	return nil
}

func (l *Log) produce(ctx context.Context, topic string, key []byte, values [][]byte) error {
	now := time.Now()
	records := make([]kgo.Record, len(values))
	batch := make([]*kgo.Record, len(values))
	for i, value := range values {
		records[i] = kgo.Record{Topic: topic, Key: key, Value: value, Timestamp: now}
		batch[i] = &records[i]
	}
	// The client does not give up a request in flight when ctx ends; the caller need not wait for it.
	done := make(chan error, 1)
	go func() {
		err := l.client.ProduceSync(ctx, batch...).FirstErr()
		if kafkameta.Replaced(err) {
			l.client.PurgeTopicsFromClient(topic)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Ship appends encoded entries of one stream to the entries topic, as Write does.
func (l *Log) Ship(ctx context.Context, stream string, entries [][]byte) error {
	return l.Write(ctx, Entries, stream, entries)
}

// PublishOperations sets the operations' format and appends them to the operations topic.
func (l *Log) PublishOperations(ctx context.Context, operations ...*ledgerv1.Operation) error {
	values := make([][]byte, len(operations))
	for i, operation := range operations {
		operation.Format = ledger.Format
		value, err := operation.MarshalVT()
		if err != nil {
			return fmt.Errorf("encoding operation %s: %w", operation.GetId(), err)
		}
		values[i] = value
	}
	return l.Write(ctx, Operations, "", values)
}

// PublishAction records who gave a command.
func (l *Log) PublishAction(ctx context.Context, region string, at policy.Instant, action *ledgerv1.Action) error {
	return l.PublishOperations(ctx, &ledgerv1.Operation{
		Id: "action:" + rand.Text(), TimeUs: int64(at), Region: region, Body: &ledgerv1.Operation_Action{Action: action},
	})
}
