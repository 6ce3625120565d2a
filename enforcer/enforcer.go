package enforcer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"quotaledger/enforcer/internal/account"
	"quotaledger/enforcer/internal/allowance"
	"quotaledger/enforcer/internal/claim"
	"quotaledger/enforcer/internal/clock"
	"quotaledger/enforcer/internal/degrade"
	"quotaledger/enforcer/internal/demand"
	"quotaledger/enforcer/internal/entry"
	"quotaledger/enforcer/internal/link"
	"quotaledger/enforcer/internal/queue"
	"quotaledger/enforcer/internal/take"
	"quotaledger/enforcer/internal/ticket"
	"quotaledger/internal/skew"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

const (
	// proofWait is how long readiness waits at start for Redis to be proven.
	proofWait = 10 * time.Second
	// maxWaiting bounds the checks in all queues together.
	maxWaiting = 10_000
)

// Enforcer decides checks. It is safe for concurrent use.
type Enforcer struct {
	config   Config
	pipeline pipeline
	// stream is the name of this boot's stream, and time is what its entries are stamped with.
	stream string
	time   *clock.Stream
	clock  *clock.Clock
	// started is the clock's Elapsed when the enforcer was made.
	started time.Duration

	taker      *take.Taker
	links      *link.Regions
	streams    *link.Streams
	allowances *allowance.Tracker
	keys       *ticket.Keyring
	settled    ticket.Recent
	demand     demand.Pending

	// triedRedis says that a renewal has ended, well or not.
	triedRedis atomic.Bool
	// wasReady says that the wait at start is over. After that, no state of Redis makes the enforcer unready.
	wasReady atomic.Bool
	// rest is the microseconds between heartbeats that the latest renewal allowed, or 0.
	rest atomic.Int64
	// wentBack says that the stream's stamps were far ahead of the clock at the latest tick.
	wentBack             atomic.Bool
	closed               atomic.Bool
	degraded, unrecorded atomic.Uint64

	// ticking keeps Close out of the middle of one of Run's ticks.
	ticking sync.Mutex
	ticks   tickState
}

// New returns an enforcer. It reads its folder, and reaches no store until Tick or the first check.
func New(config Config) (*Enforcer, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	corrected := config.Clock.corrected
	e := &Enforcer{
		config: config, stream: config.Journal.Stream(), time: clock.NewStream(corrected), clock: corrected, started: corrected.Elapsed(),
		links:   link.NewRegions(link.New(config.Counters, corrected, config.RedisWait, config.Logger), config.Peers),
		streams: link.NewStreams(config.Name, config.Journal),
	}
	keys := make([]ticket.Key, len(config.TicketKeys))
	for i, key := range config.TicketKeys {
		keys[i] = ticket.Key(key)
	}
	if e.keys, err = ticket.NewKeyring(keys); err != nil {
		return nil, err
	}
	accounts := account.NewTable(config.AccountBytes)
	if e.allowances, err = openAllowances(&config, accounts); err != nil {
		return nil, fmt.Errorf("open the enforcer's allowances: %w", err)
	}
	e.taker = &take.Taker{
		Accounts: accounts, Links: e.links, Local: counter.NewMemory(e.time.Now, config.Random), Time: e.time, Random: config.Random,
		History: config.History, SealEvery: config.SealEvery,
		Degraded: &degrade.Decider{
			Allowances: e.allowances, Fallback: counter.NewMemory(e.time.Now, config.Random), Now: e.time.Now, Stale: config.Stale, Region: config.Region,
		},
	}
	e.pipeline = pipeline{
		now:      e.time.Now,
		matcher:  claim.Matcher{History: config.History, Region: config.Region, Digest: e.keys.Digest, Blocks: true},
		counters: e.taker,
		lines:    queue.New(maxWaiting),
		writer:   &entry.Writer{Journal: config.Journal, History: config.History, Time: e.time},
		answer:   e.respond,
	}
	return e, nil
}

// openAllowances reads what earlier boots admitted without Redis, and tells the accounts what they last saw remain.
func openAllowances(config *Config, accounts *account.Table) (*allowance.Tracker, error) {
	allowances, err := allowance.Open(config.Disk, config.Enforcers)
	if errors.Is(err, allowance.ErrDamaged) {
		config.Logger.Error("nothing will be admitted without Redis until it has been healthy for a minute", "error", err)
	} else if err != nil {
		return nil, err
	}
	return allowances, allowance.LoadSeen(config.Disk, accounts.Remember)
}

// Ready returns why the enforcer should get no traffic, or nil. An outage of Redis is no such reason.
func (e *Enforcer) Ready() error {
	if e.closed.Load() {
		return errors.New("the enforcer has stopped")
	}
	if e.wentBack.Load() {
		return skew.ErrWentBack
	}
	release := e.config.History.At(e.time.Now())
	if release == nil {
		return errors.New("there is no policy: publish a release")
	}
	if e.config.Region != "" {
		if err := release.Policy.CheckRegion(e.config.Region); err != nil {
			return err
		}
	}
	if err := e.config.Journal.Err(); err != nil {
		return err
	}
	if e.config.Journal.NearFull() {
		return errors.New("the journal is nearly full: restore Kafka, or raise the journal's size cap")
	}
	switch {
	case e.wasReady.Load():
	case !e.triedRedis.Load():
		return errors.New("the enforcer has not yet tried Redis")
	case e.awaitsProof() && e.clock.Elapsed()-e.started < proofWait:
		return errors.New("waiting for a reconciler to prove Redis")
	default:
		e.wasReady.Store(true)
	}
	return nil
}

// Close gives back every lease, closes the journal and retires its stream. Call it once the doors have drained.
func (e *Enforcer) Close(ctx context.Context) error {
	if e.closed.Swap(true) {
		return nil
	}
	e.ticking.Lock()
	defer e.ticking.Unlock()
	e.links.Wait()
	e.taker.ReturnLeases(ctx, policy.Forever)
	e.pipeline.writer.FlushMerged(policy.Forever)
	err := errors.Join(e.saveSeen(), e.config.Journal.Close(ctx, e.time.Now()))
	if e.links.Own.Renewed() {
		e.renew(ctx)
	}
	return err
}
