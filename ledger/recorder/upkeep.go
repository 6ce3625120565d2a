package recorder

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"quotaledger/internal/kafkameta"
	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/kafka"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	// upkeepEvery is the time between folds, and how long a day must be quiet to be folded.
	upkeepEvery = time.Minute
	// upkeepAfterNews is long enough for a step that is due each minute to run once more.
	upkeepAfterNews = upkeepEvery * 3 / 2
	// Checkpoints are written every quarter of the entries' retention, and at least once an hour.
	checkpointsPerRetention = 4
	longestCheckpointPause  = time.Hour
	recordsPerWrite         = 5000
)

// Upkeep folds past days into daily totals, copies new entries by tenant, forgets closed streams and, if the
// entries topic has a retention, writes checkpoints, until ctx ends. It runs beside Run, in any number of recorders.
func (r *Recorder) Upkeep(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return r.repeat(ctx, upkeepEvery, "cannot fold past days; reads are right, but slower", func() error {
			_, err := r.store.Fold(ctx, upkeepEvery)
			return err
		})
	})
	group.Go(func() error {
		return r.repeat(ctx, upkeepEvery/4, "cannot copy new entries by tenant; usage histories are right, but slower", r.afterNews(func() error {
			return tables.Of(r.store).CopyByTenant(ctx, upkeepEvery)
		}))
	})
	group.Go(func() error {
		return r.repeat(ctx, upkeepEvery, "cannot forget closed streams; the watermark is right, but slower", r.afterNews(func() error {
			return r.store.ForgetClosedStreams(ctx, policy.InstantOf(time.Now().Add(-upkeepEvery)))
		}))
	})
	if pause := min(longestCheckpointPause, r.kafka.Retention/checkpointsPerRetention); pause > 0 {
		group.Go(func() error {
			return r.repeat(ctx, min(upkeepEvery, pause), "cannot write a checkpoint; entries that expire before the next cannot be rebuilt", func() error {
				if age, err := r.store.LastCheckpoint(ctx); err != nil || age < pause {
					return err
				}
				return r.Checkpoint(ctx)
			})
		})
	}
	return group.Wait()
}

func (r *Recorder) repeat(ctx context.Context, pause time.Duration, warning string, step func() error) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
		if err := step(); err != nil && ctx.Err() == nil {
			r.log.Warn(warning, "error", err)
		}
	}
}

// afterNews leaves out a step that has nothing to do, since it has long succeeded with only heartbeats to record.
func (r *Recorder) afterNews(step func() error) func() error {
	news, since := r.News(), time.Now()
	return func() error {
		if latest := r.News(); latest != news {
			news, since = latest, time.Now()
		}
		if time.Since(since) > upkeepAfterNews {
			return nil
		}
		err := step()
		if err != nil {
			since = time.Now()
		}
		return err
	}
}

// Checkpoint writes what the ledger has gained since the last checkpoint to the checkpoints topic.
// It fails while a restored ledger is being filled, whose lower totals would replace those in the topic.
func (r *Recorder) Checkpoint(ctx context.Context) error {
	partitions, err := r.offsets.progress(ctx, r.offsets.topics)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(partitions, func(p progress) bool { return p.recorded() < p.rereadTo() }) {
		return errors.New("ClickHouse was restored from an older copy, and recorders have yet to fill the gap")
	}
	return r.store.Checkpoint(ctx, &checkpointWriter{client: r.offsets.client, topic: r.kafka.Topic(kafka.Checkpoints), ledger: r.offsets.ledger})
}

type checkpointWriter struct {
	client        *kgo.Client
	topic, ledger string
	pending       []*kgo.Record
}

func (w *checkpointWriter) Add(ctx context.Context, key string, record *ledgerv1.Checkpoint) error {
	record.Format, record.Ledger = ledger.Format, w.ledger
	value, err := record.MarshalVT()
	if err != nil {
		return err
	}
	if w.pending = append(w.pending, &kgo.Record{Topic: w.topic, Key: []byte(key), Value: value}); len(w.pending) < recordsPerWrite {
		return nil
	}
	return w.Flush(ctx)
}

func (w *checkpointWriter) Flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if err := w.client.ProduceSync(ctx, w.pending...).FirstErr(); err != nil {
		if kafkameta.Replaced(err) {
			w.client.PurgeTopicsFromClient(w.topic)
		}
		return fmt.Errorf("cannot write to %s: %w", w.topic, err)
	}
	w.pending = nil
	return nil
}

// restoreCheckpoints passes over the ledger's own checkpoints, which say nothing that it lacks.
func (r *Recorder) restoreCheckpoints(ctx context.Context, records []*kgo.Record, setAside func(*kgo.Record, error)) error {
	return r.restore(ctx, records, setAside, false)
}

// restoreOwnCheckpoints is for a ledger that was put back to an older copy. What it wrote since then
// has the usage of entries that may have expired.
func (r *Recorder) restoreOwnCheckpoints(ctx context.Context, records []*kgo.Record, setAside func(*kgo.Record, error)) error {
	return r.restore(ctx, records, setAside, true)
}

func (r *Recorder) restore(ctx context.Context, records []*kgo.Record, setAside func(*kgo.Record, error), own bool) error {
	var checkpoints []*ledgerv1.Checkpoint
	err := decodeAll(records, setAside, checkCheckpoint, func(c *ledgerv1.Checkpoint, _ *kgo.Record) {
		if own || c.GetLedger() != r.offsets.ledger {
			checkpoints = append(checkpoints, c)
		}
	})
	if err != nil {
		return err
	}
	return r.store.Restore(ctx, checkpoints)
}

func checkCheckpoint(c *ledgerv1.Checkpoint) error {
	run, tally := c.GetRun(), c.GetTally()
	switch {
	case c.GetBody() == nil:
		return errors.New("it has no body")
	case run != nil && (run.GetFirstSeq() == 0 || run.GetFirstSeq() > run.GetLastSeq()):
		return errors.New("its run is empty")
	case !ledger.Storable(c.GetStoredUs(), tally.GetTimeUs(), c.GetAdjustment().GetTimeUs(),
		run.GetFirstTimeUs(), run.GetLastTimeUs(), run.GetSpanStartUs(), run.GetSpanEndUs()):
		return errors.New("a time is not between 1970 and 2200")
	}
	return ledger.CheckCharges(tally)
}
