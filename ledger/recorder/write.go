package recorder

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/internal/tables"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/watermark"
)

func partitionOf(r *kgo.Record) watermark.Partition {
	return watermark.Partition{Topic: r.Topic, Number: r.Partition}
}

// writeUntilDone stores a batch and moves the cursors past it, through any outage of ClickHouse.
func (m *member) writeUntilDone(ctx context.Context, batch []*kgo.Record) error {
	parts, err := m.split(ctx, batch)
	if err != nil {
		return err
	}
	for failures := 0; ; failures++ {
		err := m.write(ctx, batch, parts)
		if err == nil && failures > 0 {
			m.log.Info("recording again")
		}
		if err == nil || endsMembership(err) || ctx.Err() != nil {
			return err
		}
		if m.failures.Add(1); failures%30 == 0 {
			m.log.Warn("cannot record; trying again", "records", len(batch), "error", err)
		}
		if !pause(ctx, min(longestPause, time.Duration(failures+1)*100*time.Millisecond)) {
			return ctx.Err()
		}
	}
}

// part is a batch's records from one partition, in order.
type part struct {
	*cursor
	records []*kgo.Record
}

// split leaves out the partitions that are held. They are read again once they are released.
func (m *member) split(ctx context.Context, batch []*kgo.Record) (map[watermark.Partition]*part, error) {
	cursors, parts := m.ownCursors(), map[watermark.Partition]*part{}
	for _, record := range batch {
		at := partitionOf(record)
		p := parts[at]
		if p == nil {
			c := cursors[at]
			if c == nil {
				return nil, fmt.Errorf("%s changed during a rebalance; %w", record.Topic, errRejoin)
			} else if c.note.Newer != "" {
				continue
			}
			p = &part{cursor: c}
			parts[at] = p
		}
		if next := p.end(); record.Offset > next {
			if err := m.checkSkip(ctx, at, next); err != nil {
				return nil, err
			}
		}
		p.records = append(p.records, record)
	}
	return parts, nil
}

// end returns the offset after the part's last record.
func (p *part) end() int64 {
	if len(p.records) == 0 {
		return p.next
	}
	return p.records[len(p.records)-1].Offset + 1
}

// checkSkip tells offsets that an aborted transaction or compaction left unused from records that have
// expired unread, which the client also passes in silence.
func (m *member) checkSkip(ctx context.Context, p watermark.Partition, from int64) error {
	if p.Topic == m.kafka.Topic(kafka.Checkpoints) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	starts, err := m.offsets.list(ctx, kadm.NewClient(m.offsets.client).ListStartOffsets, []string{p.Topic})
	if err == nil && starts[p] > from {
		err = fmt.Errorf("%s, partition %d, now starts after offset %d", p.Topic, p.Number, from)
	}
	if err != nil {
		return fmt.Errorf("%w; %w", err, errRejoin)
	}
	return nil
}

// write stores the records and then the ledger's offsets. After an error all of it is done again, since
// the ledger may have been restored in between.
func (m *member) write(ctx context.Context, batch []*kgo.Record, parts map[watermark.Partition]*part) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if err := m.recordDecisions(ctx, batch); err != nil || len(parts) == 0 {
		return err
	}
	// Records after a gap would hide it from readers that go on from a table's highest offset, as billers do.
	if err := m.checkLedger(ctx); err != nil {
		return err
	}
	w := &writing{Recorder: m.Recorder, held: map[watermark.Partition]*kgo.Record{}}
	for _, topic := range m.offsets.topics {
		var records []*kgo.Record
		handle := m.handlers[topic]
		for at, p := range parts {
			if at.Topic != topic {
				continue
			}
			records = append(records, p.records...)
			if topic == m.kafka.Topic(kafka.Checkpoints) && p.next < p.note.RereadTo {
				handle = m.restoreOwnCheckpoints
			}
		}
		records = slices.DeleteFunc(records, func(r *kgo.Record) bool { return r.Attrs.IsControl() })
		if len(records) > 0 && topic != m.kafka.Topic(kafka.Entries) {
			m.news.Add(1)
		}
		if err := w.handle(ctx, handle, records); err != nil {
			return err
		}
	}
	if err := m.store.SetAside(ctx, w.unreadable); err != nil {
		return err
	}
	if err := m.advance(ctx, parts, w.held); err != nil {
		return err
	}
	if len(w.unreadable) > 0 {
		first := w.unreadable[0]
		m.log.Error("set records aside that are corrupt or not signed by a trusted key; the view set_aside has them", "records", len(w.unreadable),
			"topic", first.Topic, "partition", first.Partition, "offset", first.Offset, "cause", first.Cause)
	}
	m.setAside.Add(uint64(len(w.unreadable)))
	m.recorded.Add(uint64(max(0, w.handled-len(w.unreadable))))
	return nil
}

// advance moves the ledger's offsets and then the cursors, to the end of each part or the record that holds it.
func (m *member) advance(ctx context.Context, parts map[watermark.Partition]*part, held map[watermark.Partition]*kgo.Record) error {
	moved := make(map[*cursor]cursor, len(parts))
	var steps []tables.OffsetStep
	for at, p := range parts {
		c, last := *p.cursor, p.records[len(p.records)-1]
		c.next, c.leaderEpoch, c.committed = last.Offset+1, last.LeaderEpoch, false
		if record := held[at]; record != nil {
			c.next, c.leaderEpoch, c.note.Newer = record.Offset, -1, tables.RecordID(record.Value)
		}
		if c.next >= c.note.RereadTo {
			c.note.RereadTo = 0
		}
		moved[p.cursor] = c
		// A producer may have given its record any time.
		millis := min(last.Timestamp.UnixMilli(), time.Now().UnixMilli())
		steps = append(steps, tables.OffsetStep{Source: c.source, From: p.next, To: tables.StoredOffset{Next: c.next, RecordMillis: millis}})
	}
	if err := m.offsets.tables.AdvanceOffsets(ctx, steps); err != nil {
		return err
	}
	for c, to := range moved {
		*c = to
	}
	for at, record := range held {
		m.log.Error("a partition is held", "error", newerFormatError(at, record.Offset, tables.RecordID(record.Value)))
	}
	return nil
}

// writing is one attempt to store a batch.
type writing struct {
	*Recorder
	// handled counts the records that were stored or set aside.
	handled    int
	unreadable []clickhouse.Unreadable
	// held has, for each partition that stops early, the record in a newer format at which it does.
	held map[watermark.Partition]*kgo.Record
}

// handle gives records to their handler. If one is in a newer format, it halves them until it has found it.
func (w *writing) handle(ctx context.Context, handler Handler, records []*kgo.Record) error {
	if len(w.held) > 0 {
		records = slices.DeleteFunc(slices.Clone(records), func(r *kgo.Record) bool { return w.held[partitionOf(r)] != nil })
	}
	if len(records) == 0 {
		return nil
	}
	before := len(w.unreadable)
	err := handler(ctx, records, w.putAside)
	if !errors.Is(err, ErrNewerFormat) {
		w.handled += len(records)
		return err
	}
	w.unreadable = w.unreadable[:before]
	if half := len(records) / 2; half > 0 {
		if err := w.handle(ctx, handler, records[:half]); err != nil {
			return err
		}
		return w.handle(ctx, handler, records[half:])
	}
	actor, err := w.offsets.tables.SetAsideBy(ctx, tables.RecordID(records[0].Value))
	if actor == "" {
		w.held[partitionOf(records[0])] = records[0]
		return err
	}
	w.handled++
	w.putAside(records[0], fmt.Errorf("it claims a newer format, and %s set it aside", actor))
	return nil
}

func (w *writing) putAside(record *kgo.Record, cause error) {
	w.unreadable = append(w.unreadable, clickhouse.Unreadable{
		Topic: record.Topic, Partition: record.Partition, Offset: record.Offset, Time: record.Timestamp,
		Key: record.Key, Value: record.Value, Cause: cause.Error(),
	})
}
