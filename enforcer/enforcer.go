package enforcer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"quotaledger/enforcer/internal/allowance"
	"quotaledger/enforcer/internal/queue"
	"quotaledger/enforcer/internal/ticket"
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
	config Config
	clock  *Clock
	stream string
	born   int64

	accounts *accountTable
	redis    *link
	homes    map[string]*home
	asks     asks
	// local counts the limits whose scope is this enforcer, and fallback its share of rates and slots in an outage.
	local, fallback *counter.Memory
	book            *allowance.Book
	keys            *ticket.Keyring
	lines           *queue.Lines
	folds           folds
	settled         recentTickets
	calls           sync.Pool

	// floor is a stamp that the stream has reached. It leads the clock after the clock was corrected backwards.
	floor        atomic.Int64
	warm, closed atomic.Bool
	counts       struct{ degraded, unrecorded, folded, queued atomic.Uint64 }

	// upkeep keeps Close out of the middle of one of Run's ticks.
	upkeep  sync.Mutex
	chores  chores
	streams streams
}

// New returns an enforcer. It reads its folder, and reaches no store until Tick or the first check.
func New(config Config) (*Enforcer, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	e := &Enforcer{
		config: config, clock: config.Clock, stream: config.Journal.Stream(), born: config.Clock.elapsed(),
		accounts: newAccountTable(config.AccountBytes),
		redis:    &link{clock: config.Clock, wait: config.RedisWait, log: config.Logger},
		homes:    newHomes(&config),
		lines:    queue.New(maxWaiting),
	}
	e.local, e.fallback = counter.NewMemory(e.now, config.Random), counter.NewMemory(e.now, config.Random)
	e.calls.New = func() any { return newCall(e) }
	e.streams.renewal(config.Journal, config.Name)

	keys := make([]ticket.Key, len(config.TicketKeys))
	for i, key := range config.TicketKeys {
		keys[i] = ticket.Key(key)
	}
	if e.keys, err = ticket.NewKeyring(keys); err != nil {
		return nil, err
	}
	e.book, err = allowance.Open(config.Disk, config.Enforcers)
	if errors.Is(err, allowance.ErrDamaged) {
		config.Logger.Error("nothing will be admitted without Redis until it has been healthy for a minute", "error", err)
		err = nil
	}
	if err == nil {
		err = allowance.LoadSeen(config.Disk, e.accounts.remember)
	}
	if err != nil {
		return nil, fmt.Errorf("open the enforcer's allowances: %w", err)
	}
	return e, nil
}

// now is never before a stamp that the stream is known to have reached.
func (e *Enforcer) now() policy.Instant { return max(e.clock.Now(), policy.Instant(e.floor.Load())) }

// Ready returns why the enforcer should get no traffic, or nil. An outage of Redis is no such reason.
func (e *Enforcer) Ready() error {
	if e.closed.Load() {
		return errors.New("the enforcer has stopped")
	}
	release := e.config.History.At(e.now())
	if release == nil {
		return errors.New("there is no policy: publish a release")
	}
	if err := e.checkRegion(release.Policy); err != nil {
		return err
	}
	if err := e.config.Journal.Err(); err != nil {
		return err
	}
	if e.config.Journal.NearFull() {
		return errors.New("the journal is nearly full: restore Kafka, or raise the journal's size cap")
	}
	switch {
	case e.warm.Load():
	case !e.redis.tried.Load():
		return errors.New("the enforcer has not yet tried Redis")
	case e.needsProof() && !e.redis.proven.Load() && e.clock.since(e.born) < proofWait:
		return errors.New("waiting for a reconciler to prove Redis")
	default:
		e.warm.Store(true)
	}
	return nil
}

// Close gives back every lease, closes the journal and retires its stream. Call it once the doors have drained.
func (e *Enforcer) Close(ctx context.Context) error {
	if e.closed.Swap(true) {
		return nil
	}
	e.upkeep.Lock()
	defer e.upkeep.Unlock()
	e.redis.detached.Wait()
	for _, h := range e.homes {
		h.detached.Wait()
	}
	e.returnLeases(ctx, policy.Forever)
	e.flushFolds(policy.Forever)
	err := errors.Join(e.saveSeen(), e.config.Journal.Close(ctx, e.now()))
	if e.redis.registered.Load() {
		e.renew(ctx)
	}
	return err
}
