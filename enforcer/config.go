package enforcer

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"quotaledger/enforcer/internal/allowance"
	"quotaledger/internal/defaults"
	"quotaledger/ledger"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/journal"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Config is what an enforcer works with. History, Journal, Counters, TicketKeys, and Dir or Disk are required.
type Config struct {
	// Name is the enforcer's name in Redis.
	Name     string
	History  *policy.History
	Journal  Journal
	Counters counter.Counters
	// Region is this enforcer's, and Peers holds the Redis of each other one. With no Region, the
	// policy's regions are ignored, and every limit is counted whole in Counters.
	Region string
	Peers  map[string]counter.Counters
	// Report tells the rebalancer of the demand on split limits. It is required with a Region.
	Report func(context.Context, []counter.Demand) error
	// Dir is the folder for what must outlive the process in an outage. Disk takes its place if set.
	Dir  string
	Disk Disk
	// TicketKeys must be the same at every enforcer. The first signs, and all are trusted.
	TicketKeys []TicketKey
	// Stale reports that the policy has passed its TTL. The default is never.
	Stale func() bool
	// Recorded reads windows' usage by terms from the ledger, as clickhouse.Store.Usage does. Only Usage calls it,
	// for a window whose quota has changed. Without it, all of such a window is split by the present terms.
	Recorded func(context.Context, []ledger.AccountWindow) ([][]ledger.Usage, error)

	// Enforcers is the least number that an allowance is divided by. The default is 1. Too few
	// lets an outage that starts before the enforcers have seen each other admit more.
	Enforcers int
	// RedisWait is the longest that a check waits for Redis. The default is 250 ms. A shorter wait
	// answers sooner in an outage, and takes a busy machine for one more often.
	RedisWait time.Duration
	// TicketLife is how long a reservation can be settled. The default is an hour. Redis remembers
	// each settled ticket for that long.
	TicketLife time.Duration
	// AccountBytes bounds the memory for accounts. The default is 96 MiB, about 135,000 of them. An
	// account that is evicted loses its lease and starts a new tally.
	AccountBytes int
	// SealEvery is the reconcilers' setting. A quota's lease ends before its counter's next seal, which
	// would have to recall it. A wrong value costs only those recalls. The default is a minute.
	SealEvery time.Duration

	// Clock defaults to NewClock(time.Now), Random to math/rand, and Logger to none.
	Clock  *Clock
	Random func() uint64
	Logger *slog.Logger
}

// TicketKey signs tickets. Each ticket names the ID of its key.
type TicketKey struct {
	ID     string
	Secret []byte
}

// Journal is what an enforcer needs of a *journal.Journal, which documents it.
type Journal interface {
	Stream() string
	Append(now policy.Instant, build func(seq uint64, at policy.Instant) (*ledgerv1.Entry, error)) (uint64, error)
	AppendBatch(now policy.Instant, n int, build func(i int, seq uint64, at policy.Instant) *ledgerv1.Entry) (done int, last uint64, err error)
	Wait(ctx context.Context, seq uint64) error
	Heartbeat(now policy.Instant, policyVersion uint32, policyStale bool) error
	Unshipped() []journal.Pending
	NearFull() bool
	Err() error
	Close(ctx context.Context, now policy.Instant) error
}

// Disk is a few named files that survive the death of the process. Its methods are called under a
// lock, so a simulated one must not yield.
type Disk interface {
	// Load returns everything written so far, or nothing.
	Load(name string) ([]byte, error)
	Append(name string, data []byte) error
	// Replace swaps the whole content, or changes nothing.
	Replace(name string, data []byte) error
}

func (c Config) withDefaults() (Config, error) {
	if c.History == nil || c.Journal == nil || c.Counters == nil || c.Dir == "" && c.Disk == nil {
		return c, errors.New("an enforcer needs a History, a Journal, Counters, and a Dir or a Disk")
	}
	if c.Region != "" && c.Report == nil {
		return c, errors.New("an enforcer with a Region needs a Report")
	}
	c.Enforcers = max(1, c.Enforcers)
	c.RedisWait = cmp.Or(c.RedisWait, 250*time.Millisecond)
	c.TicketLife = cmp.Or(c.TicketLife, time.Hour)
	c.AccountBytes = cmp.Or(c.AccountBytes, defaults.EnforcerAccountBytes)
	c.SealEvery = cmp.Or(c.SealEvery, defaults.ReconcilerSealEvery)
	if c.Disk == nil {
		c.Disk = allowance.Folder(c.Dir)
	}
	if c.Stale == nil {
		c.Stale = func() bool { return false }
	}
	if c.Clock == nil {
		c.Clock = NewClock(time.Now)
	}
	if c.Random == nil {
		c.Random = rand.Uint64
	}
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	return c, nil
}
