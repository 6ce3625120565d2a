package release

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/internal/kafkameta"
	"quotaledger/ledger/kafka"
)

// catchUpTimeout bounds each step of a catch-up: asking where the topic ends, and each wait for more records.
const catchUpTimeout = 30 * time.Second

// maxPolled bounds the records that are decoded at once.
const maxPolled = 8192

// starter returns the offset from which to read a topic that the feed has not met before.
type starter func(ctx context.Context, topicID string) (int64, error)

// visitor takes one poll's records, before any waiter is woken. last is the poll's last record, which is not among
// them if it is the marker that ends a transaction.
type visitor func(records []*kgo.Record, last *kgo.Record)

// feed visits one topic's records, in order. Several goroutines may wait on it: whichever holds readLock reads for all.
type feed struct {
	log    *kafka.Log
	topic  kafka.Topic
	client *kgo.Client
	start  starter
	visit  visitor
	// readLock is held, by sending to it, for the whole of a read. It is a channel so that a wait for
	// it can end early.
	readLock chan struct{}
	// position is replaced after each read.
	position atomic.Pointer[position]
}

type position struct {
	// topicID is that of the topic in which next is an offset. It is empty until Kafka has been reached.
	topicID string
	next    int64
	// passed is closed when a later position replaces this one.
	passed chan struct{}
}

func newFeed(log *kafka.Log, topic kafka.Topic, start starter, visit visitor) *feed {
	f := &feed{log: log, topic: topic, start: start, visit: visit, readLock: make(chan struct{}, 1)}
	f.position.Store(&position{passed: make(chan struct{})})
	return f
}

// advance returns once the feed is past from, by this goroutine's reading or another's.
func (f *feed) advance(ctx context.Context, from *position) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-from.passed:
		return nil
	case f.readLock <- struct{}{}:
	}
	defer func() { <-f.readLock }()
	if f.position.Load() != from {
		return nil
	}
	to := &position{topicID: from.topicID, next: from.next, passed: make(chan struct{})}
	var err error
	if f.client == nil {
		err = f.open(ctx, to)
	}
	// Waiters hear of a new topic at once, since it may be empty.
	if err == nil && to.topicID == from.topicID {
		err = f.poll(ctx, to)
	}
	if to.topicID != from.topicID || to.next != from.next {
		f.position.Store(to)
		close(from.passed)
	}
	return err
}

// hold keeps everyone else from reading, until the function that it returns is called.
func (f *feed) hold() (release func()) {
	f.readLock <- struct{}{}
	return func() { <-f.readLock }
}

// rewind makes the feed visit its topic again from the start. The caller must hold the feed.
func (f *feed) rewind() {
	f.close()
	from := f.position.Load()
	f.position.Store(&position{topicID: from.topicID, passed: make(chan struct{})})
	close(from.passed)
}

// open makes the client. It moves the position to where reading starts, if the topic is a new one.
func (f *feed) open(ctx context.Context, at *position) error {
	id, err := f.log.TopicID(ctx, f.topic)
	if err != nil {
		return err
	}
	if id != at.topicID {
		next, err := f.start(ctx, id)
		if err != nil {
			return err
		}
		at.topicID, at.next = id, next
	}
	f.client, err = f.readFrom(at.next)
	return err
}

func (f *feed) readFrom(offset int64) (*kgo.Client, error) {
	config := f.log.Config()
	return config.NewClient(
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{config.Topic(f.topic): {0: kgo.NewOffset().At(offset)}}),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		// A mirror writes in transactions. One that is aborted does not count, and the marker that
		// ends one has an offset, which the feed must pass to reach the topic's end.
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(),
	)
}

// fingerprint tells a record from any other that a topic might have in its place.
func fingerprint(r *kgo.Record) []byte {
	place := binary.AppendVarint(binary.AppendVarint(nil, r.Offset), r.Timestamp.UnixMilli())
	sum := sha256.Sum256(append(place, r.Value...))
	return sum[:]
}

// recordAt returns the first record at or after an offset, or nil if the topic ends before it.
func (f *feed) recordAt(ctx context.Context, offset int64) (*kgo.Record, error) {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	if end, err := f.log.End(ctx, f.topic); err != nil || offset >= end {
		return nil, err
	}
	client, err := f.readFrom(offset)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	for {
		fetches := client.PollRecords(ctx, 1)
		if records := fetches.Records(); len(records) > 0 {
			return records[0], nil
		}
		if err := fetches.Err(); err != nil {
			return nil, f.unreadable(err)
		}
	}
}

func (f *feed) unreadable(cause error) error {
	config := f.log.Config()
	return fmt.Errorf("%s: cannot read %s: %w", config, config.Topic(f.topic), cause)
}

// poll waits for up to maxPolled records, visits them, and moves the position past them.
func (f *feed) poll(ctx context.Context, at *position) error {
	fetches := f.client.PollRecords(ctx, maxPolled)
	if records := fetches.Records(); len(records) > 0 {
		last := records[len(records)-1]
		f.visit(slices.DeleteFunc(records, func(r *kgo.Record) bool { return r.Attrs.IsControl() }), last)
		at.next = last.Offset + 1
	}
	err := fetches.Err()
	if kafkameta.Replaced(err) {
		f.close()
	} else if err != nil {
		return f.unreadable(err)
	}
	return nil
}

// follow reads until ctx ends. Failures show in catchUp.
func (f *feed) follow(ctx context.Context) {
	for ctx.Err() == nil {
		if f.advance(ctx, f.position.Load()) != nil {
			pause(ctx, 250*time.Millisecond)
		}
	}
}

// catchUp returns the topic's id once every record that it had at the call has been visited. wait bounds each step.
func (f *feed) catchUp(ctx context.Context, wait time.Duration) (string, error) {
	asking, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	id, err := f.log.TopicID(asking, f.topic)
	if err != nil {
		return "", err
	}
	end, err := f.log.End(asking, f.topic)
	if err != nil {
		return "", err
	}
	for at := f.position.Load(); at.topicID != id || at.next < end; at = f.position.Load() {
		step, cancel := context.WithTimeout(ctx, wait)
		err := f.advance(step, at)
		cancel()
		if err != nil {
			return "", fmt.Errorf("waiting for records %d to %d of the %s topic: %w", at.next, end-1, f.topic, err)
		}
	}
	return id, nil
}

func (f *feed) close() {
	if f.client != nil {
		f.client.Close()
		f.client = nil
	}
}
