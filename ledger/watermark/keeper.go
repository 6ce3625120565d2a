package watermark

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"quotaledger/internal/defaults"
	"quotaledger/internal/loop"
	"quotaledger/internal/skew"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Registry is the region's Redis. The keeper believes its time.
type Registry interface {
	Registry(context.Context) (counter.Registry, error)
}

// Offsets tells how far the recorders have come. recorder.Offsets is one.
type Offsets interface {
	// Ends returns where the log ends now.
	Ends(context.Context) (Position, error)
	// Recorded returns the position below which every record is in the ledger.
	Recorded(context.Context) (Position, error)
}

// Ledger holds the streams' progress and the watermark. clickhouse.Store is one.
type Ledger interface {
	OpenStreams(ctx context.Context, named ...string) ([]ledger.Stream, error)
	RaiseWatermark(ctx context.Context, region string, to policy.Instant) error
}

// Publisher appends operations to the log. kafka.Log is one.
type Publisher interface {
	PublishOperations(context.Context, ...*ledgerv1.Operation) error
}

// Rester lets a region's enforcers send fewer heartbeats, unless it was woken lately. counter.Redis is one.
type Rester interface {
	OfferRest(ctx context.Context, rest time.Duration) (bool, error)
}

// Witness is told of running enforcers that the ledger does not hear from.
type Witness interface {
	// Unheard takes the streams that are renewed in Redis, though the ledger has none of their entries or has given up on them.
	Unheard(ctx context.Context, region string, streams []counter.Registration) error
}

// Config is what a Keeper works with.
type Config struct {
	Region    string
	Registry  Registry
	Offsets   Offsets
	Ledger    Ledger
	Publisher Publisher
	// AbandonAfter is how long a stream may be silent in both Kafka and Redis. The default is two minutes.
	AbandonAfter time.Duration
	Log          *slog.Logger
	// Rest, if set, is how far the watermark may trail while nobody waits for it. It needs a Rester.
	Rest   time.Duration
	Rester Rester
	// Witness may be nil.
	Witness Witness
}

const (
	tickEvery = 400 * time.Millisecond
	// restingTickEvery must be well below the time for which an offer of rest holds.
	restingTickEvery = time.Second
	// registerWithin is how long enforcers get to renew their streams in a Redis that has lost them.
	registerWithin = 2 * time.Second
	// maxSamples bounds the samples that wait for a recorder that is behind.
	maxSamples = 64
	// idleStep is how often the ledger is read while the log stands still, unless the region rests.
	idleStep    = time.Second
	tickTimeout = 30 * time.Second
)

// sample is Redis's registry, and where the log ended just after it was read.
type sample struct {
	counter.Registry
	ends Position
}

// progress is a stream's highest sequence number, and when this keeper first saw it.
type progress struct {
	seq uint64
	at  policy.Instant
}

// Keeper advances one region's watermark. Any number may run at once.
type Keeper struct {
	config Config
	// waiting holds the samples that the recorders have not passed yet, oldest first.
	waiting []sample
	// used is the latest sample that the ledger was read for.
	used sample
	// mark is the highest watermark that this keeper has stored.
	mark atomic.Int64
	// lag is how many records the recorders had yet to store at the latest tick.
	lag atomic.Int64
	// reachableSince is when the present run of successful ticks began, or 0 after a failure. A stream's
	// silence counts only from then, because the keeper could not have seen it move during an outage.
	reachableSince policy.Instant
	// progress has an element for each stream that was open at the latest read of the ledger.
	progress map[string]progress
	// abandonAt is when the first of those will have been silent for too long, unless it is heard from.
	abandonAt policy.Instant
	// closed has the registered streams that were read as closed and whole, which they stay.
	closed map[string]ledger.Stream
	// resting says that the latest offer of rest was taken.
	resting bool
	// missing is the gap that was last logged as holding the watermark, so that it is logged once.
	missing string
	// witnessed is when the Witness was last told.
	witnessed policy.Instant
}

// NewKeeper does no I/O.
func NewKeeper(config Config) *Keeper {
	config.AbandonAfter = cmp.Or(config.AbandonAfter, defaults.RecorderAbandonAfter)
	config.Log = cmp.Or(config.Log, slog.Default())
	return &Keeper{config: config}
}

// Stats is what a Keeper saw at its latest tick.
type Stats struct {
	// Watermark is the highest that this Keeper has stored.
	Watermark policy.Instant
	// Lag is how many records the recorders had yet to store.
	Lag int64
}

// Stats may be called at any time.
func (k *Keeper) Stats() Stats {
	return Stats{Watermark: policy.Instant(k.mark.Load()), Lag: k.lag.Load()}
}

// Run ticks until ctx ends.
func (k *Keeper) Run(ctx context.Context) error {
	loop.Job{
		Pass: k.Tick, Timeout: tickTimeout, Pause: k.pause,
		Failing: func(err error) {
			k.config.Log.Warn("the watermark waits for a store", "region", k.config.Region, "error", err)
		},
		Recovered: func() { k.config.Log.Info("the watermark's stores are back", "region", k.config.Region) },
	}.Run(ctx)
	return nil
}

func (k *Keeper) pause(took time.Duration) time.Duration {
	if k.resting {
		return restingTickEvery - took
	}
	return tickEvery - took
}

// Tick takes a sample, and advances the watermark by the latest one that the recorders have passed.
func (k *Keeper) Tick(ctx context.Context) error {
	err := k.tick(ctx)
	if err != nil {
		k.reachableSince, k.resting = 0, false
	}
	return err
}

func (k *Keeper) tick(ctx context.Context) error {
	registry, err := k.config.Registry.Registry(ctx)
	if err != nil {
		return err
	}
	if err := k.takeSample(ctx, registry); err != nil {
		return err
	}
	// Whoever waited for the watermark during an outage, or for a proof, gets it before any rest.
	k.resting = false
	if k.config.Rest > 0 && registry.Now.Sub(max(registry.Since, k.reachableSince)) >= counter.AwakeFor {
		if k.resting, err = k.config.Rester.OfferRest(ctx, k.config.Rest); err != nil {
			return err
		}
	}
	if k.waiting = slices.DeleteFunc(k.waiting, k.addsNothing); len(k.waiting) == 0 {
		return nil
	}
	return k.advance(ctx)
}

// addsNothing reports that the ledger need not be read for a sample. With nothing new in the log, no
// stream has moved, and only the clock can matter.
func (k *Keeper) addsNothing(s sample) bool {
	step := idleStep
	if k.resting && s.Now < k.abandonAt {
		step = max(step, k.config.Rest)
	}
	return maps.Equal(s.ends, k.used.ends) && s.Now.Sub(k.used.Now).Abs() < step
}

func (k *Keeper) advance(ctx context.Context) error {
	recorded, err := k.config.Offsets.Recorded(ctx)
	if err != nil {
		return err
	}
	k.lag.Store(recorded.Behind(k.waiting[len(k.waiting)-1].ends))
	passed := 0
	for passed < len(k.waiting) && recorded.Behind(k.waiting[passed].ends) == 0 {
		passed++
	}
	if passed == 0 {
		return nil
	}
	s := k.waiting[passed-1]
	k.waiting = slices.Delete(k.waiting, 0, passed)
	streams, err := k.readStreams(ctx, s.Streams)
	if err != nil {
		return err
	}
	holds := Holds(k.config.Region, s.Registry, streams)
	if mark := markOf(s.Now, holds); int64(mark) > k.mark.Load() {
		if err := k.config.Ledger.RaiseWatermark(ctx, k.config.Region, mark); err != nil {
			return err
		}
		k.mark.Store(int64(mark))
	}
	k.used = s
	k.reportGaps(holds)
	k.reportUnheard(ctx, s.Registry, holds)
	// An import does not hold the watermark, but billing waits for it, so one that died must be abandoned too.
	for _, stream := range streams {
		if stream.Kind != ledger.EnforcerStream && stream.Region == k.config.Region && !stream.Ended() {
			holds = append(holds, Hold{Stream: stream})
		}
	}
	return k.abandonSilent(ctx, s, holds)
}

// readStreams returns the open streams and the registered ones. A closed one stays registered for an hour,
// and is dearer to read than an open one, so it is read once.
func (k *Keeper) readStreams(ctx context.Context, registered []counter.Registration) ([]ledger.Stream, error) {
	var names []string
	closed := map[string]ledger.Stream{}
	for _, r := range registered {
		if stream, known := k.closed[r.Stream]; known {
			closed[r.Stream] = stream
		} else {
			names = append(names, r.Stream)
		}
	}
	streams, err := k.config.Ledger.OpenStreams(ctx, names...)
	if err != nil {
		return nil, err
	}
	streams = slices.DeleteFunc(slices.Clone(streams), func(s ledger.Stream) bool {
		if s.State() == ledger.StreamClosed {
			closed[s.Name] = s
		}
		_, is := closed[s.Name]
		return is
	})
	k.closed = closed
	return slices.AppendSeq(streams, maps.Values(closed)), nil
}

func (k *Keeper) takeSample(ctx context.Context, registry counter.Registry) error {
	ends, err := k.config.Offsets.Ends(ctx)
	if err != nil {
		return err
	}
	if skew.Ahead(k.reachableSince, registry.Now) || skew.Ahead(k.used.Now, registry.Now) {
		// Every clock has gone back, so no time that was noted before means anything.
		k.waiting, k.used, k.progress, k.reachableSince, k.witnessed = nil, sample{}, nil, 0, 0
		k.mark.Store(0)
	}
	k.reachableSince = cmp.Or(k.reachableSince, registry.Now)
	if registry.Now.Sub(registry.Since) < registerWithin {
		return nil
	}
	// A log that has shrunk, as when a topic is created anew, may never again reach where it once ended.
	k.waiting = slices.DeleteFunc(k.waiting, func(s sample) bool { return ends.Behind(s.ends) > 0 })
	// The oldest samples stay, so that a recorder that is always behind still passes some.
	k.waiting = append(k.waiting[:min(len(k.waiting), maxSamples-1)], sample{registry, ends})
	return nil
}

// minImportSilence is the least silence after which an import is abandoned. An import may be slow to
// read its file, and AbandonAfter may be only seconds.
const minImportSilence = 30 * time.Second

func (k *Keeper) abandonSilent(ctx context.Context, s sample, holds []Hold) error {
	var operations []*ledgerv1.Operation
	latest := make(map[string]progress, len(holds))
	k.abandonAt = policy.Forever
	for _, h := range holds {
		last, known := k.progress[h.Name]
		if !known || last.seq != h.HighestSeq {
			last = progress{seq: h.HighestSeq, at: s.Now}
		}
		maxSilence := k.config.AbandonAfter
		if h.Kind != ledger.EnforcerStream {
			maxSilence = max(maxSilence, minImportSilence)
		}
		due := max(last.at, h.Renewed, s.Since, k.reachableSince).Add(maxSilence)
		if k.abandonAt = min(k.abandonAt, due); s.Now >= due {
			operations = append(operations, Abandon(h.Stream, s.Now, "", fmt.Sprintf("silent for %s", maxSilence)))
			k.config.Log.Warn("abandoning a silent stream; whatever it did not ship is unknown to the ledger",
				"stream", h.Name, "kind", h.Kind, "enforcer", h.Enforcer, "last_seq", h.HighestSeq, "last_time", h.LastTime)
		}
		latest[h.Name] = last
	}
	k.progress = latest
	if len(operations) == 0 {
		return nil
	}
	return k.config.Publisher.PublishOperations(ctx, operations...)
}

// unheardAfter is how long a new stream gets to reach the ledger, and how often the Witness is told of one that has not.
const unheardAfter = 2 * time.Second

// reportUnheard fails no tick, since the watermark does not depend on it.
func (k *Keeper) reportUnheard(ctx context.Context, registry counter.Registry, holds []Hold) {
	if k.config.Witness == nil || registry.Now.Sub(k.witnessed).Abs() < unheardAfter {
		return
	}
	silent := map[string]bool{}
	for _, h := range holds {
		silent[h.Name] = h.HighestSeq == 0 || h.Abandoned()
	}
	unheard := slices.DeleteFunc(slices.Clone(registry.Streams), func(r counter.Registration) bool {
		return !silent[r.Stream] || !r.Live || r.Renewed.Sub(r.First) < unheardAfter || r.Renewed <= k.witnessed
	})
	if len(unheard) == 0 {
		return
	}
	k.witnessed = registry.Now
	if err := k.config.Witness.Unheard(ctx, k.config.Region, unheard); err != nil {
		k.config.Log.Warn("cannot note the enforcers that are cut off from Kafka", "error", err)
	}
}

func (k *Keeper) reportGaps(holds []Hold) {
	var missing string
	if i := slices.IndexFunc(holds, func(h Hold) bool { return len(h.OpenGaps()) > 0 }); i >= 0 {
		missing = fmt.Sprintf("stream %s, %s", holds[i].Name, holds[i].OpenGaps()[0])
	}
	if missing != "" && missing != k.missing {
		k.config.Log.Warn("missing entries hold the watermark until they arrive, or `quotaledger streams abandon` gives them up", "missing", missing)
	}
	k.missing = missing
}
