package recorder

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quotaledger/internal/tables"
	"quotaledger/ledger/watermark"
)

var errReplaced = errors.New("the ledger's database was replaced; start the recorder again, and it will rebuild it")

// cursor is a member's place in one partition. The ledger's own offset is never below next.
type cursor struct {
	source string
	// next is the offset after the last record that was stored, and leaderEpoch that record's.
	next        int64
	leaderEpoch int32
	note        commitNote
	// committed says that the group needs nothing of the fields above.
	committed bool
}

func (m *member) ownCursors() map[watermark.Partition]*cursor {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.cursors)
}

func (m *member) revoke(_ context.Context, _ *kgo.Client, revoked map[string][]int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.cursors, func(p watermark.Partition, _ *cursor) bool { return slices.Contains(revoked[p.Topic], p.Number) })
}

// assign decides where to read each partition that the member has been given. After an error the
// client joins the group again.
func (m *member) assign(ctx context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	if len(offsets) == 0 {
		return offsets, nil
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	all, err := m.offsets.progress(ctx, m.offsets.topics)
	if err != nil {
		return nil, err
	}
	// Read after the commits, so that only a partition that has lost records can end before its commit.
	ends, err := m.offsets.list(ctx, kadm.NewClient(m.offsets.client).ListEndOffsets, slices.Collect(maps.Keys(offsets)))
	if err != nil {
		return nil, err
	}
	restored := slices.ContainsFunc(all, progress.restored)
	cursors := map[watermark.Partition]*cursor{}
	var steps []tables.OffsetStep
	for _, p := range all {
		if _, assigned := offsets[p.Topic][p.Number]; !assigned {
			continue
		}
		c, err := m.openCursor(ctx, p, ends[p.Partition], restored)
		if err != nil {
			return nil, err
		}
		// The ledger takes the word of a first release's commit, and goes on after what has expired.
		if recorded := min(p.recorded(), ends[p.Partition]); p.stored.Next < recorded {
			steps = append(steps, tables.OffsetStep{Source: c.source, To: tables.StoredOffset{Next: recorded, RecordMillis: time.Now().UnixMilli()}})
		}
		cursors[p.Partition], offsets[p.Topic][p.Number] = c, kgo.NewOffset().At(c.next).WithEpoch(c.leaderEpoch)
	}
	if err := m.offsets.tables.AdvanceOffsets(ctx, steps); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.Copy(m.cursors, cursors)
	return offsets, nil
}

// openCursor starts at the group's offset, unless the ledger was restored or the partition has lost records.
func (m *member) openCursor(ctx context.Context, p progress, end int64, restored bool) (*cursor, error) {
	if lost, is := m.offsets.lost(p); is {
		if err := m.offsets.tables.InsertLostRecords(ctx, lost); err != nil {
			return nil, err
		}
		m.log.Error(lostFault(lost).Message)
	}
	c := &cursor{source: p.source(), next: p.recorded(), leaderEpoch: -1, note: commitNote{TopicID: p.topicID, RereadTo: min(p.rereadTo(), end)}}
	switch {
	case p.commit > end:
		m.log.Error("Kafka has lost records that were recorded; reading the partition from its start", "topic", p.Topic, "partition", p.Number, "end", end, "recorded", p.commit)
		c.next = p.start
	case restored && p.commit > 0:
		earlier, err := kadm.NewClient(m.offsets.client).ListOffsetsAfterMilli(ctx, max(0, p.stored.RecordMillis-m.backupSpan.Milliseconds()), p.Topic)
		offset, _ := earlier.Lookup(p.Topic, p.Number)
		if err = cmp.Or(err, offset.Err); err != nil {
			return nil, fmt.Errorf("%s: cannot list offsets: %w", m.kafka, err)
		}
		c.next, c.note.RereadTo = max(p.start, min(c.next, offset.Offset)), max(c.note.RereadTo, p.commit)
		m.log.Warn("ClickHouse was restored from an older copy; reading the log again", "topic", p.Topic, "partition", p.Number, "from", c.next, "to", c.note.RereadTo)
	case c.next == p.commit:
		// With the epoch, the client notices if a new leader has replaced the records before the offset.
		c.leaderEpoch = p.leaderEpoch
	}
	// The group goes on naming a record that holds the partition, until this member has read that record itself.
	c.committed = p.note.Newer != "" && c.next == p.commit
	return c, nil
}

// checkLedger fails with errRejoin if the ledger holds less than this member has stored in it.
func (m *member) checkLedger(ctx context.Context) error {
	cursors := m.ownCursors()
	stored, err := m.offsets.tables.StoredOffsets(ctx)
	for p, c := range cursors {
		if err == nil && stored[c.source].Next < c.next {
			err = fmt.Errorf("ClickHouse holds %s, partition %d, up to offset %d, and held it up to %d; %w", p.Topic, p.Number, stored[c.source].Next, c.next, errRejoin)
		}
	}
	if err == nil {
		return nil
	}
	id, idErr := m.store.ID(ctx)
	switch {
	case idErr == nil && id != m.offsets.ledger:
		return errReplaced
	case idErr == nil && tables.Missing(err):
		// The restored copy is from before an upgrade.
		return errors.Join(err, m.store.Migrate(ctx))
	}
	return err
}

// commit gives the group each cursor that has changed.
func (m *member) commit(ctx context.Context) error {
	cursors := m.ownCursors()
	maps.DeleteFunc(cursors, func(_ watermark.Partition, c *cursor) bool { return c.committed })
	if len(cursors) == 0 {
		return nil
	}
	offsets := map[string]map[int32]kgo.EpochOffset{}
	for p, c := range cursors {
		if offsets[p.Topic] == nil {
			offsets[p.Topic] = map[int32]kgo.EpochOffset{}
		}
		offsets[p.Topic][p.Number] = kgo.EpochOffset{Epoch: c.leaderEpoch, Offset: c.next}
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	ctx = kgo.PreCommitFnContext(ctx, func(request *kmsg.OffsetCommitRequest) error {
		for _, topic := range request.Topics {
			for i, p := range topic.Partitions {
				note, err := json.Marshal(cursors[watermark.Partition{Topic: topic.Topic, Number: p.Partition}].note)
				if err != nil {
					return err
				}
				topic.Partitions[i].Metadata = new(string(note))
			}
		}
		return nil
	})
	var failure error
	m.client.CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, err error) {
		if failure = err; err != nil {
			return
		}
		for _, topic := range response.Topics {
			for _, p := range topic.Partitions {
				failure = cmp.Or(failure, kerr.ErrorForCode(p.ErrorCode))
			}
		}
	})
	for _, c := range cursors {
		c.committed = failure == nil
	}
	return failure
}
