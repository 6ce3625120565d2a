// Package signouts keeps the console's ended sessions in Kafka, so that every console knows them. The topic is
// optional, no other role reads it, and a record expires soon after its session would have.
package signouts

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/internal/access"
	"quotaledger/ledger/kafka"
)

// record is a value of the topic, in JSON. A later format must keep these fields.
type record struct {
	Format int `json:"format"`
	access.SignOut
}

// Topic is an access.SignOutLog. It is safe for concurrent use.
type Topic struct {
	log *kafka.Log
	// exists is cleared by any failure, so that a topic that was deleted is made again.
	exists atomic.Bool
	// reading is held, by sending to it, while records are read. It guards topicID and next.
	reading chan struct{}
	topicID string
	next    int64
}

// New does no I/O.
func New(log *kafka.Log) *Topic { return &Topic{log: log, reading: make(chan struct{}, 1)} }

// use runs work once the topic exists.
func (t *Topic) use(ctx context.Context, work func() error) (err error) {
	if !t.exists.Load() {
		err = t.log.CreateTopic(ctx, kafka.SignOuts)
	}
	if err == nil {
		err = work()
	}
	t.exists.Store(err == nil)
	return err
}

// Write is access.SignOutLog's.
func (t *Topic) Write(ctx context.Context, ended []access.SignOut) error {
	values := make([][]byte, len(ended))
	for i, o := range ended {
		var err error
		if values[i], err = json.Marshal(record{Format: 1, SignOut: o}); err != nil {
			return err
		}
	}
	return t.use(ctx, func() error { return t.log.Write(ctx, kafka.SignOuts, "", values) })
}

// ReadNew is access.SignOutLog's.
func (t *Topic) ReadNew(ctx context.Context, visit func(access.SignOut)) error {
	return t.use(ctx, func() error {
		id, err := t.log.TopicID(ctx, kafka.SignOuts)
		if err != nil {
			return err
		}
		end, err := t.log.End(ctx, kafka.SignOuts)
		if err != nil {
			return err
		}
		select {
		case t.reading <- struct{}{}:
			defer func() { <-t.reading }()
		case <-ctx.Done():
			return ctx.Err()
		}
		if id != t.topicID {
			t.topicID, t.next = id, 0
		}
		if t.next >= end {
			return nil
		}
		if err := t.readTo(ctx, end, visit); err != nil {
			return fmt.Errorf("%s: cannot read %s: %w", t.log.Config(), t.log.Config().Topic(kafka.SignOuts), err)
		}
		return nil
	})
}

// readTo has a client of its own each time, since sign-outs are rare.
func (t *Topic) readTo(ctx context.Context, end int64, visit func(access.SignOut)) error {
	name := t.log.Config().Topic(kafka.SignOuts)
	starts, err := kadm.NewClient(t.log.Client()).ListStartOffsets(ctx, name)
	if err = cmp.Or(err, starts.Error()); err != nil {
		return err
	}
	t.next = max(t.next, starts[name][0].Offset)
	client, err := t.log.Config().NewClient(
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{name: {0: kgo.NewOffset().At(t.next)}}),
		// The marker that ends a transaction has an offset, which must be passed to reach the end.
		kgo.KeepControlRecords(),
	)
	if err != nil {
		return err
	}
	defer client.Close()
	for t.next < end {
		fetches := client.PollFetches(ctx)
		for _, r := range fetches.Records() {
			var read record
			if json.Unmarshal(r.Value, &read) == nil && len(read.Session) == 2*sha256.Size {
				visit(read.SignOut)
			}
			t.next = r.Offset + 1
		}
		if err := fetches.Err(); err != nil {
			return err
		}
	}
	return nil
}
