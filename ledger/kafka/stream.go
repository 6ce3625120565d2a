package kafka

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// streamBuffer is how many bytes of entries a Stream holds before it ships them.
const streamBuffer = 1 << 20

var errStreamClosed = errors.New("the stream is closed")

// Stream writes the entries of an import or an adjustment straight to Kafka, with no journal.
// It is for one goroutine. After a failure the unshipped entries are kept, and the next call ships them.
type Stream struct {
	log    *Log
	name   string
	region string
	// marker is what every marker of the stream repeats.
	marker *ledgerv1.Marker
	seq    uint64
	closed bool

	pending [][]byte
	bytes   int
}

// OpenStream starts a stream, and returns once Kafka has its opening marker. The caller fills in
// the marker's stream kind and, for an import, its span and source.
func (l *Log) OpenStream(ctx context.Context, region string, now policy.Instant, marker *ledgerv1.Marker) (*Stream, error) {
	s := &Stream{log: l, name: ledger.NewStreamName(), region: region, marker: proto.CloneOf(marker)}
	if err := s.mark(ctx, ledgerv1.MarkerKind_MARKER_KIND_OPEN, now); err != nil {
		return nil, err
	}
	return s, nil
}

// Name returns the stream's name.
func (s *Stream) Name() string { return s.name }

// Append sets the entry's format, stream, sequence number and region, and keeps its time.
// The entry may be reused at once. It is in Kafka after the next Heartbeat or Close, or sooner.
func (s *Stream) Append(ctx context.Context, entry *ledgerv1.Entry) error {
	if s.bytes >= streamBuffer {
		if err := s.flush(ctx); err != nil {
			return err
		}
	}
	return s.add(entry)
}

// Heartbeat ships what was appended, and a marker that shows the stream alive.
func (s *Stream) Heartbeat(ctx context.Context, now policy.Instant) error {
	return s.mark(ctx, ledgerv1.MarkerKind_MARKER_KIND_HEARTBEAT, now)
}

// Close ships what was appended, and the closing marker.
func (s *Stream) Close(ctx context.Context, now policy.Instant) error {
	if s.closed {
		return s.flush(ctx)
	}
	return s.mark(ctx, ledgerv1.MarkerKind_MARKER_KIND_CLOSE, now)
}

func (s *Stream) mark(ctx context.Context, kind ledgerv1.MarkerKind, now policy.Instant) error {
	s.marker.Kind = kind
	if err := s.add(&ledgerv1.Entry{TimeUs: int64(now), Body: &ledgerv1.Entry_Marker{Marker: s.marker}}); err != nil {
		return err
	}
	s.closed = kind == ledgerv1.MarkerKind_MARKER_KIND_CLOSE
	return s.flush(ctx)
}

func (s *Stream) add(entry *ledgerv1.Entry) error {
	if s.closed {
		return errStreamClosed
	}
	entry.Format, entry.Stream, entry.Seq, entry.Region = ledger.Format, s.name, s.seq+1, s.region
	value, err := entry.MarshalVT()
	if err != nil {
		return fmt.Errorf("encoding an entry: %w", err)
	}
	if len(value) > ledger.MaxEntryBytes {
		return fmt.Errorf("an entry of %d bytes is over the limit of %d", len(value), ledger.MaxEntryBytes)
	}
	s.seq++
	s.pending = append(s.pending, value)
	s.bytes += len(value)
	return nil
}

func (s *Stream) flush(ctx context.Context) error {
	if err := s.log.Ship(ctx, s.name, s.pending); err != nil {
		return err
	}
	s.pending, s.bytes = s.pending[:0], 0
	return nil
}
