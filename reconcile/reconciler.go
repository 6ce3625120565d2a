// Package reconcile keeps a region's Redis quota counters equal to the ledger.
//
// It raises a counter as soon as the ledger knows of more, and follows a correction at once. Otherwise it
// lowers one only once the watermark shows that nothing is missing. Every repair names the epoch and version
// that it read, so any number of reconcilers may run, and any of them may pause or die at any point.
// They divide the buckets among them only to share the work.
package reconcile

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"quotaledger/internal/defaults"
	"quotaledger/internal/loop"
	"quotaledger/internal/skew"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Counters is what a reconciler needs of a counter.Redis.
type Counters interface {
	counter.Prover
	Time(ctx context.Context) (policy.Instant, error)
	Read(ctx context.Context, accounts []ledger.AccountWindow) ([]counter.State, error)
	Scan(ctx context.Context, visit func([]ledger.AccountWindow) error) error
	Due(ctx context.Context, due counter.Due) ([]counter.State, error)
	Repair(ctx context.Context, repairs []counter.Repair) ([]counter.Repaired, error)
}

// Ledger is what a reconciler needs of a clickhouse.Store.
type Ledger interface {
	Watermark(ctx context.Context, region string) (policy.Instant, error)
	Totals(ctx context.Context, region string, counters []clickhouse.CounterEpoch) ([]clickhouse.Total, error)
	Repaid(ctx context.Context, accounts []ledger.AccountWindow) ([]clickhouse.Repayment, error)
	Touched(ctx context.Context, since clickhouse.Cursor, endsAfter policy.Instant) ([]clickhouse.Touch, clickhouse.Cursor, error)
	OpenWindows(ctx context.Context, at policy.Instant) ([]ledger.AccountWindow, error)
}

// Config is a reconciler's stores and times.
type Config struct {
	// Region is the region whose Redis Counters is. The default is "default".
	Region   string
	Counters Counters
	Ledger   Ledger
	// Publish writes operations to the log: kafka.Log.PublishOperations.
	Publish func(ctx context.Context, operations ...*ledgerv1.Operation) error
	Log     *slog.Logger
	// RestoreShares gives a Redis that is under proof its shares back: share.Book.Restore.
	RestoreShares func(context.Context) error
	// History has the lasting grants and the quotas with `rollover`. Without it, enforcers can draw on neither.
	History *policy.History
	// CatchUp, if set, returns once History has all that the log had when it was called.
	CatchUp func(context.Context) error
	// Homes is nil for a single region.
	Homes *Homes
	// Join, if set, lets reconcilers divide the buckets among them: counter.Redis.Join.
	Join func(context.Context, counter.Member) ([]string, error)
	// Lead is counter.Redis.Lead. With Join, it keeps the first release's reconcilers standing by. Without Join,
	// it lets Run stand by while another reconciler is at work.
	Lead func(ctx context.Context, job, who string, life time.Duration) (bool, error)

	// Interval is the wait between passes, and so how soon degraded and imported usage reaches
	// Redis. The default is 2 s.
	Interval time.Duration
	// SealEvery is how often a counter in use is sealed, and so how long leaked units stay. Each
	// seal costs a read of the account's totals. The default is a minute.
	SealEvery time.Duration
	// RegisterWait is how long a proof gives enforcers to renew their streams. The default is 2 s.
	RegisterWait time.Duration
	// NewToken names a proof. The default is random.
	NewToken func() string
}

const (
	// batchSize is how many counters are read, totalled and repaired together.
	batchSize = 4096
	// longestPass ends a pass on a store that has stopped answering. A proof of many millions of
	// counters must fit in it.
	longestPass = 15 * time.Minute
)

// Reconciler repairs one region's counters. Only Stats may be called while Run or Pass runs.
type Reconciler struct {
	config Config
	name   string
	// own holds the buckets that this reconciler repairs.
	own counter.BucketSet
	// followed holds those of them whose tallies before the cursor have all been dealt with.
	followed counter.BucketSet
	// cursor is how far the ledger's new tallies have been read.
	cursor clickhouse.Cursor
	// routineAfter is the time after which an entry that Redis granted is left to its counter's true up.
	routineAfter policy.Instant
	// gathering is when only the counters that were sealed early are trued up.
	gathering policy.Window
	// failing says that the last pass could not repair.
	failing bool
	// resting says that the last pass left nothing to do.
	resting bool
	// debtsThrough is how far Redis's debts were complete at the last pass.
	debtsThrough policy.Instant
	// waiting holds the accounts of tallies before the cursor that are not raised yet, each once.
	waiting []ledger.AccountWindow
	// early holds the counters that are to be sealed before their time.
	early earlySeals
	// positions is nil if the reconciler knows of no credit.
	positions *positions
	// proving is the token of the proof that was last logged.
	proving string
	// unpublished holds the operations that Kafka has not taken yet, oldest first.
	unpublished []*ledgerv1.Operation

	raises, seals, trueUps, proofs, failures, unrecorded atomic.Uint64
	undercounted, overcounted                            atomic.Uint64
	proven                                               atomic.Bool
	buckets                                              atomic.Int64
}

// Stats counts what a reconciler has done since it started.
type Stats struct {
	// Raises and TrueUps count the repairs that changed what a counter holds as used.
	Raises, TrueUps uint64
	Seals, Proofs   uint64
	// Undercounted and Overcounted are the units that those repairs added and removed. Money is left out, and so is what writes took back.
	Undercounted, Overcounted uint64
	// Failures counts the passes that ended in an error.
	Failures uint64
	// Unrecorded counts the operations that were dropped because Kafka was away for too long.
	Unrecorded uint64
	// Proven is what the latest pass found.
	Proven bool
	// Buckets is how many of counter.Buckets the latest pass was for.
	Buckets int
}

// New returns a reconciler. It does no I/O.
func New(config Config) *Reconciler {
	config.Region = cmp.Or(config.Region, "default")
	config.Interval = cmp.Or(config.Interval, defaults.ReconcilerRaiseEvery)
	config.SealEvery = cmp.Or(config.SealEvery, defaults.ReconcilerSealEvery)
	config.RegisterWait = cmp.Or(config.RegisterWait, 2*time.Second)
	config.Log = cmp.Or(config.Log, slog.Default())
	if config.NewToken == nil {
		config.NewToken = func() string { return rand.Text()[:16] }
	}
	// Enforcers tell this release's reconcilers from the first release's by the lower-case letters in the name.
	r := &Reconciler{config: config, name: "reconciler-" + config.NewToken(), own: counter.AllBuckets()}
	r.positions = newPositions(r)
	return r
}

// Stats returns the counts so far.
func (r *Reconciler) Stats() Stats {
	return Stats{
		Raises: r.raises.Load(), TrueUps: r.trueUps.Load(), Seals: r.seals.Load(), Proofs: r.proofs.Load(),
		Undercounted: r.undercounted.Load(), Overcounted: r.overcounted.Load(),
		Failures: r.failures.Load(), Unrecorded: r.unrecorded.Load(), Proven: r.proven.Load(), Buckets: int(r.buckets.Load()),
	}
}

// Run makes passes until ctx ends, and then returns nil. It logs an outage's start and its end.
func (r *Reconciler) Run(ctx context.Context) error {
	loop.Job{
		Pass: func(ctx context.Context) error {
			if r.leads(ctx) {
				return r.Pass(ctx)
			}
			return r.standBy(ctx)
		},
		Timeout: longestPass,
		Pause:   r.pause,
		Failing: func(err error) {
			r.config.Log.Warn("counter repair is failing, and will keep trying", "region", r.config.Region, "error", err)
		},
		Recovered: func() { r.config.Log.Info("counter repair works again", "region", r.config.Region) },
	}.Run(ctx)
	return nil
}

// pause is the wait after a pass, however long the pass took.
func (r *Reconciler) pause(time.Duration) time.Duration {
	if !r.proven.Load() {
		// Every check is degraded until the proof ends, so it must not wait for a slow timer.
		return min(r.config.Interval, 250*time.Millisecond)
	}
	return r.config.Interval
}

// pass is what a pass reads before anything else. Because totals are read after the watermark, they
// include every entry before it.
type pass struct {
	now, watermark policy.Instant
	// proofMark is the watermark that a proof waits for. It is ahead of watermark only while another
	// region is more than othersWait behind.
	proofMark policy.Instant
	markers   *counter.Markers
	// trueUps counts those that the pass has tried.
	trueUps int
}

// Pass takes every step that is due: it proves, trues up, seals and raises. It never waits.
func (r *Reconciler) Pass(ctx context.Context) error {
	err := r.repairAll(ctx)
	r.failing = err != nil
	err = errors.Join(err, r.publish(ctx))
	if err != nil {
		r.failures.Add(1)
	}
	return err
}

func (r *Reconciler) repairAll(ctx context.Context) error {
	if idle, err := r.stillIdle(ctx); idle || err != nil {
		return err
	}
	r.resting = false
	var p pass
	if err := r.begin(ctx, &p); err != nil {
		return err
	}
	if err := r.divide(ctx, p.now); err != nil {
		return err
	}
	// Debts go first, so that a proof ends with them in place. Nothing else needs them.
	err := errors.Join(r.putDebts(ctx, &p), r.repairCounters(ctx, &p))
	r.resting = err == nil && p.markers.Proven() && len(r.waiting) == 0 && len(r.early.order) == 0 && r.positions.done()
	return err
}

func (r *Reconciler) begin(ctx context.Context, p *pass) (err error) {
	if p.markers, err = r.config.Counters.BeginProof(ctx, r.config.NewToken()); err != nil {
		return err
	}
	r.proven.Store(p.markers.Proven())
	if p.watermark, err = r.config.Ledger.Watermark(ctx, r.config.Region); err != nil {
		return err
	}
	if p.now, err = r.config.Counters.Time(ctx); err != nil {
		return err
	}
	if skew.Ahead(p.watermark, p.now) {
		return fmt.Errorf("the watermark is %s Redis's clock, so it proves nothing until a recorder takes it back", skew.Describe(p.watermark, p.now))
	}
	return r.config.Homes.holdBack(ctx, p)
}

func (r *Reconciler) repairCounters(ctx context.Context, p *pass) error {
	if err := r.prove(ctx, p); err != nil {
		return err
	}
	if err := r.cycle(ctx, p); err != nil {
		return err
	}
	if err := r.raise(ctx, p); err != nil {
		return err
	}
	return r.positions.writeDue(ctx, p)
}
