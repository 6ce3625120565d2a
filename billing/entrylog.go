package billing

import (
	"context"
	"errors"
	"slices"
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/kafka"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	heartbeatEvery = 10 * time.Second
	// recorderSilence is how long entries that are in Kafka are waited for, while no more of them show in ClickHouse.
	recorderSilence = 30 * time.Second
)

// errUnrecorded means that entries are safe in Kafka, and that the wait for a recorder to store them was given up.
var errUnrecorded = errors.New("the entries are safe in Kafka, but no recorder has stored them yet")

// entryLog writes restatements and voids, in a stream for each region. It reaches Kafka only at its first entry.
type entryLog struct {
	biller  *Biller
	log     *kafka.Log
	streams map[string]*kafka.Stream
	// shown is when the streams last showed that they are alive.
	shown policy.Instant
}

func (l *entryLog) Append(ctx context.Context, entry *ledgerv1.Entry) (err error) {
	if l.log == nil {
		if l.log, err = kafka.New(l.biller.config.Kafka); err != nil {
			return err
		}
		l.streams, l.shown = map[string]*kafka.Stream{}, l.biller.now()
	}
	stream := l.streams[entry.GetRegion()]
	if stream == nil {
		stream, err = l.log.OpenStream(ctx, entry.GetRegion(), l.biller.now(), &ledgerv1.Marker{StreamKind: ledgerv1.StreamKind_STREAM_KIND_ADJUSTMENT})
		if err != nil {
			return err
		}
		l.streams[entry.GetRegion()] = stream
	}
	// A silent stream would be abandoned.
	if now := l.biller.now(); now.Sub(l.shown) > heartbeatEvery {
		l.shown = now
		for _, open := range l.streams {
			if err := open.Heartbeat(ctx, now); err != nil {
				return err
			}
		}
	}
	return stream.Append(ctx, entry)
}

func (l *entryLog) Close(ctx context.Context) error {
	if l.log == nil {
		return nil
	}
	defer l.log.Close()
	var names []string
	for _, stream := range l.streams {
		if err := stream.Close(ctx, l.biller.now()); err != nil {
			return err
		}
		names = append(names, stream.Name())
	}
	var stored uint64
	for deadline := time.Now().Add(recorderSilence); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		streams, err := l.biller.config.Store.OpenStreams(ctx, names...)
		if err != nil {
			return err
		}
		var sum uint64
		whole := 0
		for _, s := range slices.DeleteFunc(streams, func(s ledger.Stream) bool { return !slices.Contains(names, s.Name) }) {
			if sum += s.HighestSeq; s.State() == ledger.StreamClosed {
				whole++
			}
		}
		if whole == len(names) {
			return nil
		}
		if sum > stored {
			stored, deadline = sum, time.Now().Add(recorderSilence)
		}
	}
	return errUnrecorded
}
