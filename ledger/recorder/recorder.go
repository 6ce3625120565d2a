// Package recorder copies the log into ClickHouse. It inserts and only then commits its offsets, so
// a crash repeats records and loses none; the tables count a repeat once.
//
// The consumer group is named after the ledger's id. An empty ClickHouse is therefore rebuilt from
// the start of the log by any recorder that is pointed at it. The ledger keeps offsets of its own too.
// A copy that is restored under the same id is behind the group, and the difference is read again.
package recorder

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"quotaledger/internal/defaults"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/kafka"
)

const (
	// A batch ends at either bound, which together limit the recorder's memory.
	batchRecords = 32_000
	batchBytes   = 16 << 20
	// minLinger is the least wait for more records, so that during a backlog the next fetch joins the batch.
	minLinger = 20 * time.Millisecond

	writeTimeout  = 2 * time.Minute
	commitTimeout = 10 * time.Second
	longestPause  = time.Second
	rejoinPause   = 250 * time.Millisecond
	warnEvery     = 30 * time.Second
)

// Config says what to record, and where.
type Config struct {
	Kafka kafka.Config
	// Store must be migrated.
	Store *clickhouse.Store
	// Handlers record further topics. Entries, operations and checkpoints are recorded wherever they exist.
	Handlers map[kafka.Topic]Handler
	// Linger is the least time between two small batches. The default is a second. A shorter one shows
	// a decision sooner, and gives ClickHouse more parts to merge.
	Linger time.Duration
	// BackupSpan is the longest time between a backup's copies of two tables. A restored ledger's offsets may
	// be that much newer than its rows, so the log is read again from that much earlier. The default is ten minutes.
	BackupSpan time.Duration
	Log        *slog.Logger
}

// Recorder is one member of the ledger's consumer group.
type Recorder struct {
	kafka      kafka.Config
	store      *clickhouse.Store
	handlers   map[string]Handler
	linger     time.Duration
	backupSpan time.Duration
	log        *slog.Logger
	offsets    *Offsets
	// warned is when a failure to read was last logged.
	warned time.Time

	recorded, setAside, failures, news atomic.Uint64
}

// Stats counts what a recorder has done since it started.
type Stats struct {
	Recorded, SetAside uint64
	// Failures counts the writes to ClickHouse that had to be tried again.
	Failures uint64
}

// New returns a recorder for the ledger in the store. It must be closed.
func New(ctx context.Context, config Config) (*Recorder, error) {
	r := &Recorder{
		kafka: config.Kafka, store: config.Store, handlers: map[string]Handler{},
		backupSpan: cmp.Or(config.BackupSpan, defaults.RecorderBackupSpan),
		linger:     cmp.Or(config.Linger, defaults.RecorderLinger), log: cmp.Or(config.Log, slog.Default()),
	}
	r.handlers[r.kafka.Topic(kafka.Entries)] = r.recordEntries
	if !r.kafka.EntriesOnly {
		r.handlers[r.kafka.Topic(kafka.Operations)] = r.recordOperations
		r.handlers[r.kafka.Topic(kafka.Checkpoints)] = r.restoreCheckpoints
	}
	for topic, handler := range config.Handlers {
		r.handlers[r.kafka.Topic(topic)] = handler
	}
	var err error
	r.offsets, err = newOffsets(ctx, r.kafka, r.store, slices.Sorted(maps.Keys(r.handlers)))
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Offsets tells how far the whole group has come.
func (r *Recorder) Offsets() *Offsets { return r.offsets }

// Stats may be called at any time.
func (r *Recorder) Stats() Stats {
	return Stats{Recorded: r.recorded.Load(), SetAside: r.setAside.Load(), Failures: r.failures.Load()}
}

// News returns a number that grows whenever the recorder is given anything but heartbeats.
func (r *Recorder) News() uint64 { return r.news.Load() }

// Close drops the connections of Offsets.
func (r *Recorder) Close() { r.offsets.Close() }

// Run records until ctx ends, through any outage of either store, a restore of ClickHouse, and a topic
// that is created anew. It fails at a record in a newer format that nobody has set aside, and when the
// ledger's database was replaced under it.
func (r *Recorder) Run(ctx context.Context) error { return r.record(ctx, false) }

// Serve is Run for a process that is to stay up. A record in a newer format holds only its own
// partition, and with it the watermark, until it is set aside.
func (r *Recorder) Serve(ctx context.Context) error { return r.record(ctx, true) }

func (r *Recorder) record(ctx context.Context, waitAtNewer bool) error {
	var logged time.Time
	for {
		err := r.join(ctx, waitAtNewer)
		if ctx.Err() != nil {
			return nil
		} else if !errors.Is(err, errRejoin) {
			return err
		}
		if time.Since(logged) > warnEvery {
			logged = time.Now()
			r.log.Warn("the recorder starts over", "kafka", r.kafka.String(), "cause", err)
		}
		pause(ctx, rejoinPause)
	}
}

// pause waits, and reports whether ctx is still alive.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
