package events

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"quotaledger/ledger/kafka"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	// heartbeatEvery is a third of the least silence after which an import's stream is abandoned.
	heartbeatEvery = 10 * time.Second
	// markerTimeout bounds the wait for heartbeats and closing markers, during which no event is written.
	markerTimeout = 5 * time.Second
	// streamLife keeps streams few, since a close names each that it was rated from. Only one that has ended can be voided whole.
	streamLife = 24 * time.Hour
	// maxStreams is how many stay open from one heartbeat to the next. The oldest of any more are closed.
	maxStreams = 256
)

// sender is whose events a stream holds, and which way they came. The views show the two as an import's actor and file.
type sender struct{ actor, source string }

type stream struct {
	// Stream is nil until the opening marker is in Kafka, and again once the stream has ended.
	*kafka.Stream
	opened time.Time
}

// streams has a stream for each sender. One that fails is dropped with its unshipped entries, whose senders
// were told to repeat them, and a recorder abandons it.
type streams struct {
	config Config
	open   map[sender]*stream
}

// write returns nil once Kafka has all the entries.
func (s *streams) write(ctx context.Context, entries map[sender][]*ledgerv1.Entry) error {
	now := s.config.Now()
	for from := range entries {
		if s.open[from] == nil {
			s.open[from] = &stream{opened: now}
		}
	}
	return s.each(slices.Collect(maps.Keys(entries)), func(from sender, to *stream) (err error) {
		if to.Stream == nil {
			// An import holds every close from the start of its span. Events hold none: a late one revises what has closed.
			to.Stream, err = s.config.Log.OpenStream(ctx, s.config.Region, policy.InstantOf(now), &ledgerv1.Marker{
				StreamKind: ledgerv1.StreamKind_STREAM_KIND_IMPORT, Source: from.source, Actor: from.actor, SpanStartUs: int64(policy.Forever),
			})
			if err != nil {
				return err
			}
		}
		for _, entry := range entries[from] {
			if err := to.Append(ctx, entry); err != nil {
				return err
			}
		}
		return to.Heartbeat(ctx, policy.InstantOf(now))
	})
}

// closeAllBut keeps the newest streams, up to so many and unless they are too old, and shows that those are alive.
func (s *streams) closeAllBut(ctx context.Context, keep int) {
	ctx, cancel := context.WithTimeout(ctx, markerTimeout)
	defer cancel()
	now := s.config.Now()
	newestFirst := slices.SortedFunc(maps.Keys(s.open), func(a, b sender) int { return s.open[b].opened.Compare(s.open[a].opened) })
	err := s.each(newestFirst, func(from sender, to *stream) error {
		if slices.Index(newestFirst, from) < keep && now.Sub(to.opened) < streamLife {
			return to.Heartbeat(ctx, policy.InstantOf(now))
		}
		defer func() { to.Stream = nil }()
		return to.Close(ctx, policy.InstantOf(now))
	})
	if err != nil {
		s.config.Logger.Warn("a stream of events is left for a recorder to abandon; no accepted event is lost", "error", err)
	}
}

// each works on the senders' streams side by side, and then forgets those that failed or ended.
func (s *streams) each(senders []sender, work func(sender, *stream) error) error {
	var group errgroup.Group
	for _, from := range senders {
		to := s.open[from]
		group.Go(func() error {
			err := work(from, to)
			if err != nil {
				to.Stream = nil
			}
			return err
		})
	}
	err := group.Wait()
	maps.DeleteFunc(s.open, func(_ sender, to *stream) bool { return to.Stream == nil })
	return err
}
