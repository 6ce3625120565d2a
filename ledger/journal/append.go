package journal

import (
	"fmt"
	"runtime/debug"
	"time"

	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	// markerRoom stays free in every segment, so that a full journal can still be closed.
	markerRoom = 4 << 10
	// entryRoom must be free in the segment before an entry is built, so that a built entry is never
	// refused for space.
	entryRoom = frameBytes + ledger.MaxEntryBytes + markerRoom
)

// Append adds the entry that build returns, and returns its sequence number.
//
// build runs in the stream's order, under the journal's lock, with the entry's sequence number and
// its time: now, or the previous entry's time if that is later. It must be quick, and must not call
// the journal. If it returns an error or no entry, nothing is written and the number goes to the
// next entry. Append sets the entry's format, stream, seq, time, region and enforcer, and keeps no
// reference to it.
//
// A journal that is full or stopped refuses before it calls build. After build, Append fails only
// for an entry over ledger.MaxEntryBytes, or for a fault of the disk, which stops the journal.
func (j *Journal) Append(now policy.Instant, build func(seq uint64, at policy.Instant) (*ledgerv1.Entry, error)) (uint64, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.admit(now); err != nil {
		return 0, err
	}
	at := max(now, j.lastTime)
	entry, err := build(j.seq+1, at)
	if err != nil || entry == nil {
		return 0, err
	}
	if err := j.write(entry, at); err != nil {
		return 0, err
	}
	return j.seq, nil
}

// AppendBatch is n Appends under one lock; build skips an item by returning no entry. It returns
// how many items it dealt with, fewer than n only with an error, and the sequence number to Wait for.
func (j *Journal) AppendBatch(now policy.Instant, n int, build func(i int, seq uint64, at policy.Instant) *ledgerv1.Entry) (done int, last uint64, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	at := max(now, j.lastTime)
	for i := range n {
		if err := j.admit(now); err != nil {
			return i, last, err
		}
		if entry := build(i, j.seq+1, at); entry != nil {
			if err := j.write(entry, at); err != nil {
				return i, last, err
			}
			last = j.seq
		}
	}
	return n, last, nil
}

// Heartbeat promises that no later entry is stamped before now, and reports the release in force.
// Call it at start, where it writes the opening marker, and then each second.
func (j *Journal) Heartbeat(now policy.Instant, policyVersion uint32, policyStale bool) error {
	return j.HeartbeatWithAbsence(now, policyVersion, policyStale, policy.Window{})
}

// HeartbeatWithAbsence is a Heartbeat that also says when the enforcer lost Redis, and when it regained it.
// The End is 0 while Redis is away.
func (j *Journal) HeartbeatWithAbsence(now policy.Instant, policyVersion uint32, policyStale bool, absence policy.Window) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	// The promise holds even if it cannot be written. Unshipped then reports it.
	j.lastTime = max(now, j.lastTime)
	if j.stopped != nil {
		return j.stopped
	}
	j.policyVersion = policyVersion
	return j.writeHeartbeat(now, policyStale, absence)
}

func (j *Journal) writeHeartbeat(now policy.Instant, policyStale bool, absence policy.Window) error {
	if err := j.makeRoom(); err != nil {
		return err
	}
	kind := ledgerv1.MarkerKind_MARKER_KIND_HEARTBEAT
	if j.seq == 0 {
		kind, j.live.since = ledgerv1.MarkerKind_MARKER_KIND_OPEN, now
		defer wake(j.syncNow)
	}
	return j.mark(now, &ledgerv1.Marker{
		Kind: kind, PolicyVersion: j.policyVersion, PolicyStale: policyStale, SpanStartUs: int64(absence.Start), SpanEndUs: int64(absence.End),
	})
}

func (j *Journal) mark(now policy.Instant, marker *ledgerv1.Marker) error {
	marker.StreamKind, marker.Features = ledgerv1.StreamKind_STREAM_KIND_ENFORCER, uint32(ledgerv1.Feature_FEATURE_CONTROLS)
	return j.write(&ledgerv1.Entry{Body: &ledgerv1.Entry_Marker{Marker: marker}}, max(now, j.lastTime))
}

// admit returns nil if the next entry can be written.
func (j *Journal) admit(now policy.Instant) error {
	if j.stopped != nil {
		return j.stopped
	}
	if j.seq == 0 {
		if err := j.writeHeartbeat(now, false, policy.Window{}); err != nil {
			return err
		}
	}
	if !j.announced {
		return ErrUnannounced
	}
	if j.kafkaOverdue() {
		return errKafkaOverdue
	}
	return j.makeRoom()
}

// kafkaOverdue reports whether the durability is Kafka and a write has gone unacknowledged for longer
// than KafkaWait. A new entry is then refused at once. If it were appended, its caller would time out
// and be refused, yet the entry would be shipped in the end and billed. Heartbeats are still written,
// so the shipper finds out when Kafka is back.
func (j *Journal) kafkaOverdue() bool {
	return j.options.Durability == Kafka && !j.unacknowledgedSince.IsZero() && time.Since(j.unacknowledgedSince) > j.options.KafkaWait
}

func (j *Journal) makeRoom() error {
	if j.active != nil && j.active.free() >= entryRoom {
		return nil
	}
	j.blocked = j.startSegment()
	return j.blocked
}

func (j *Journal) startSegment() error {
	size := j.options.segmentBytes()
	if j.bytes.Load()+int64(size) > j.options.MaxBytes {
		return ErrFull
	}
	next, err := createSegment(j.live.dir, j.seq+1, size)
	if err != nil {
		return fmt.Errorf("the journal cannot be written: %w", err)
	}
	j.bytes.Add(next.size)
	if j.active != nil {
		j.unsynced = append(j.unsynced, j.active)
	}
	j.active = next
	j.live.segments = append(j.live.segments, next)
	return nil
}

func (j *Journal) write(entry *ledgerv1.Entry, at policy.Instant) (err error) {
	entry.Format, entry.Stream, entry.Seq, entry.TimeUs = ledger.Format, j.live.name, j.seq+1, int64(at)
	entry.Region, entry.Enforcer = j.options.Region, j.options.Enforcer
	size := entry.SizeVT()
	if size > ledger.MaxEntryBytes || frameBytes+size > j.active.free() {
		return fmt.Errorf("an entry of %d bytes is over the limit of %d", size, ledger.MaxEntryBytes)
	}

	// A mapped file reports a failing disk as a memory fault.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			if _, fault := cause.(interface{ Addr() uintptr }); !fault {
				panic(cause)
			}
			err = j.halt(fmt.Errorf("the system refused a write to %s", j.active.path))
		}
	}()
	frame := j.active.mapped[j.active.written:][:frameBytes+size]
	if err := encodeFrame(frame, j.active.salt, entry); err != nil {
		return err
	}
	j.active.written += len(frame)
	j.seq++
	j.lastTime = at
	return nil
}

// halt stops the journal after a fault that leaves it unknown what the disk holds. The next boot finds out.
func (j *Journal) halt(cause error) error {
	err := fmt.Errorf("the journal cannot be written: %w; check the disk, then restart the enforcer", cause)
	if j.stopped == nil {
		j.stopped = err
		j.options.Logger.Error("the journal has stopped", "error", err)
	}
	return err
}
