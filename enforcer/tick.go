package enforcer

import (
	"context"
	"slices"
	"sync"
	"time"

	"quotaledger/enforcer/internal/allowance"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

const (
	tickEvery      = 100 * time.Millisecond
	renewEvery     = 500 * time.Millisecond
	heartbeatEvery = time.Second
	sweepEvery     = 10 * time.Second
	// What was last seen of the counters is saved this often, and less often the more there are.
	saveEvery      = 2 * time.Second
	savePerAccount = 200 * time.Microsecond
	// returnsPerCall keeps one give-back well inside the wait for Redis.
	returnsPerCall = 1000
)

// chores is when each piece of Tick's work is next due, as a Clock.elapsed, and what Tick last reported.
type chores struct {
	renew, heartbeat, sweep, save int64
	// savedCalls is the count of Redis calls at the last save, and healthy what Redis was at the last renewal.
	savedCalls             uint64
	healthy, stale, leased bool
}

// Run calls Tick until ctx ends or the enforcer is closed.
func (e *Enforcer) Run(ctx context.Context) error {
	ticker := time.NewTicker(tickEvery)
	defer ticker.Stop()
	for {
		e.upkeep.Lock()
		closed := e.closed.Load()
		if !closed {
			e.Tick(ctx)
		}
		e.upkeep.Unlock()
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
			if closed {
				return nil
			}
		}
	}
}

// Tick does the background work that is due: it renews the streams in Redis, sends a heartbeat, gives
// back expired leases and saves what an outage would need. Call it every 100 ms, from one goroutine.
func (e *Enforcer) Tick(ctx context.Context) {
	c, log := &e.chores, e.config.Logger
	// A proof waits for the enforcers to register again, and checks wait for the proof.
	if e.due(&c.renew, renewEvery) || !c.healthy || e.redis.breaker.isOpen() || !e.redis.proven.Load() && e.needsProof() {
		healthy := e.renew(ctx)
		if c.healthy && !healthy {
			c.save = 0
		}
		c.healthy = healthy
	}
	e.flushFolds(e.now())
	if e.due(&c.heartbeat, heartbeatEvery) {
		e.heartbeat()
	}
	e.returnLeases(ctx, e.now())
	e.reportDemand(ctx)
	if e.due(&c.sweep, sweepEvery) {
		e.accounts.sweep(e.now())
		if err := e.book.Tidy(e.now()); err != nil {
			log.Error("cannot write the allowances; quotas will be refused if Redis fails", "error", err)
		}
	}
	if e.clock.elapsed() >= c.save {
		accounts, _ := e.accounts.size()
		e.due(&c.save, max(saveEvery, time.Duration(accounts)*savePerAccount))
		if err := e.saveSeen(); err != nil {
			log.Error("cannot save what the counters last held", "error", err)
		}
	}
}

func (e *Enforcer) due(next *int64, every time.Duration) bool {
	now := e.clock.elapsed()
	if now < *next {
		return false
	}
	*next = now + every.Microseconds()
	return true
}

// needsProof reports whether any limit is counted only in a proven Redis: a quota, or a region's share.
func (e *Enforcer) needsProof() bool {
	release := e.config.History.At(e.now())
	return release != nil && (release.Policy.HasQuotas() || e.config.Region != "" && len(release.Policy.Regions) > 0)
}

func (e *Enforcer) heartbeat() {
	now, stale := e.now(), e.config.Stale()
	version := e.config.History.Version(now)
	if stale && !e.chores.stale {
		e.config.Logger.Error("the policy is stale: each risk counts as one higher until Kafka is heard from", "policy_version", version)
	}
	e.chores.stale = stale
	_ = e.config.Journal.Heartbeat(now, version, stale) // Ready reports a journal that refuses.
}

// introduce sets the clock before the first entry is stamped, if Tick has not yet.
func (e *Enforcer) introduce(ctx context.Context) {
	if !e.redis.tried.Load() {
		e.renew(ctx)
	}
}

// renew registers the streams, sets the clock, and reports whether Redis is healthy.
func (e *Enforcer) renew(ctx context.Context) bool {
	defer e.redis.tried.Store(true)
	renewal := e.streams.renewal(e.config.Journal, e.config.Name)
	if e.closed.Load() {
		renewal = retired(renewal, e.config.Journal)
	}
	var pulse counter.Pulse
	sent := e.clock.elapsed()
	err := e.redis.run(ctx, e.redis.wait, func(ctx context.Context) (err error) {
		pulse, err = e.config.Counters.Renew(ctx, renewal)
		return err
	})
	if err != nil {
		e.book.Down(e.now())
		return false
	}
	e.clock.observe(sent, e.clock.elapsed(), pulse.Now)
	e.streams.reported(renewal.Shipped)
	e.redis.registered.Store(true)
	e.redis.proven.Store(pulse.Proven)
	switch {
	case e.closed.Load():
	case pulse.Proven || !e.needsProof():
		e.book.Up(e.now(), pulse.Enforcers)
		return true
	default:
		e.book.AtLeast(pulse.Enforcers)
		e.book.Down(e.now())
	}
	return false
}

// retired is the last renewal, in which the enforcer's own stream is no longer live.
func retired(r counter.Renewal, journal Journal) counter.Renewal {
	own := r.Live
	r.Live = ""
	for _, pending := range journal.Unshipped() {
		if pending.Stream == own {
			r.Unshipped = append(r.Unshipped, own)
			return r
		}
	}
	r.Shipped = append(r.Shipped, own)
	return r
}

// streams is the streams of earlier boots that Redis has not been told are shipped.
type streams struct {
	mu    sync.Mutex
	names []string
}

func (s *streams) renewal(journal Journal, enforcer string) counter.Renewal {
	r := counter.Renewal{Enforcer: enforcer, Live: journal.Stream()}
	for _, pending := range journal.Unshipped() {
		if pending.Stream != r.Live {
			r.Unshipped = append(r.Unshipped, pending.Stream)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range s.names {
		if !slices.Contains(r.Unshipped, name) {
			r.Shipped = append(r.Shipped, name)
		}
	}
	s.names = slices.Concat(r.Unshipped, r.Shipped)
	return r
}

func (s *streams) reported(shipped []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.names = slices.DeleteFunc(s.names, func(name string) bool { return slices.Contains(shipped, name) })
}

// returnLeases gives back the leases that have expired by then. What Redis does not get, a true up recovers.
func (e *Enforcer) returnLeases(ctx context.Context, by policy.Instant) {
	back := e.accounts.expire(e.now(), by)
	for changes := range slices.Chunk(back.changes, returnsPerCall) {
		if e.redis.breaker.isOpen() {
			break
		}
		_ = e.redis.run(ctx, e.redis.wait, func(ctx context.Context) error { return e.giveBack(ctx, returns{changes: changes}) })
	}
	for _, a := range back.accounts {
		a.refunded()
	}
}

func (e *Enforcer) giveBack(ctx context.Context, back returns) error {
	e.redis.calls.Add(1)
	err := e.config.Counters.GiveBack(ctx, back.changes)
	for _, a := range back.accounts {
		a.refunded()
	}
	return err
}

// saveSeen writes nothing for an enforcer that has been idle.
func (e *Enforcer) saveSeen() error {
	calls := e.redis.calls.Load()
	if calls == e.chores.savedCalls && !e.chores.leased {
		return nil
	}
	// Leases may still be spent after the last call, so one more save follows it.
	e.chores.leased, e.chores.savedCalls = calls != e.chores.savedCalls, calls
	return allowance.SaveSeen(e.config.Disk, e.accounts.seen())
}
