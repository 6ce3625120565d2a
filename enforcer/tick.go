package enforcer

import (
	"context"
	"time"

	"quotaledger/enforcer/internal/allowance"
	"quotaledger/enforcer/internal/link"
	"quotaledger/internal/skew"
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
)

// tickState is what Tick remembers from one call to the next.
type tickState struct {
	// These are the clock's Elapsed at which each job is next due.
	renew, heartbeat, sweep, save time.Duration
	// healthy says that the last renewal found Redis usable.
	healthy bool
	// absence is when Redis was lost and regained, for the heartbeats to report.
	absence link.Absence
	// stale is what the policy was at the last heartbeat.
	stale bool
	// version is the release that the last heartbeat named.
	version uint32
	// refusing says that the journal refused the last heartbeat.
	refusing bool
	// beat is the latest time of any heartbeat.
	beat policy.Instant
	// changes is how far the history's changes have been followed.
	changes uint64
	// callsAtSave is the count of Redis calls at the last save.
	callsAtSave uint64
	// mayHoldLeases says that Redis was called before the last save, so counts may have moved since without a call.
	mayHoldLeases bool
}

// Run calls Tick until ctx ends or the enforcer is closed. It fails if the clock is corrected to far
// before what has been stamped: close the enforcer then, and make another on a reopened journal.
func (e *Enforcer) Run(ctx context.Context) error {
	ticker := time.NewTicker(tickEvery)
	defer ticker.Stop()
	for {
		e.ticking.Lock()
		closed := e.closed.Load()
		if !closed {
			e.Tick(ctx)
		}
		e.ticking.Unlock()
		if e.wentBack.Load() {
			return skew.ErrWentBack
		}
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
	t, log := &e.ticks, e.config.Logger
	// A proof waits for the enforcers to renew, and checks wait for the proof, so until then every tick renews.
	if e.due(&t.renew, renewEvery) || !t.healthy || e.links.Own.BreakerOpen() || e.awaitsProof() {
		sent := e.time.Now()
		state := e.renew(ctx)
		if t.absence.Observe(state, sent, e.time.Now()) {
			t.heartbeat = 0
		}
		healthy := state == link.Usable
		if t.healthy && !healthy {
			t.save = 0
		}
		t.healthy = healthy
	}
	e.wentBack.Store(skew.Ahead(max(t.beat, e.time.Now()), e.clock.Now()))
	e.pipeline.writer.FlushMerged(e.time.Now())
	if !e.rests() && e.due(&t.heartbeat, heartbeatEvery) {
		e.heartbeat()
	}
	var changed []string
	changed, t.changes = e.config.History.ChangedSince(t.changes)
	e.taker.Accounts.EndLeasesOf(changed)
	e.taker.ReturnLeases(ctx, e.time.Now())
	e.taker.ResendSettlements(ctx)
	e.reportDemand(ctx)
	if e.due(&t.sweep, sweepEvery) {
		e.taker.Accounts.Sweep(e.time.Now())
		if err := e.allowances.Tidy(e.time.Now()); err != nil {
			log.Error("cannot write the allowances; quotas will be refused if Redis fails", "error", err)
		}
	}
	if e.clock.Elapsed() >= t.save {
		accounts, _ := e.taker.Accounts.Size()
		e.due(&t.save, max(saveEvery, time.Duration(accounts)*savePerAccount))
		if err := e.saveSeen(); err != nil {
			log.Error("cannot save what the counters last held", "error", err)
		}
	}
}

// due reports whether a job's time has come, and if so sets its next.
func (e *Enforcer) due(next *time.Duration, every time.Duration) bool {
	now := e.clock.Elapsed()
	if now < *next {
		return false
	}
	*next = now + every
	return true
}

// awaitsProof reports that Redis is unproven, and that some limit is counted only in a proven one: a quota, or a region's share.
func (e *Enforcer) awaitsProof() bool {
	if e.links.Own.Proven() {
		return false
	}
	release := e.config.History.At(e.time.Now())
	return release != nil && (release.Policy.HasQuotas() || e.config.Region != "" && len(release.Policy.Regions) > 0)
}

// rests reports that the region rests, and that a heartbeat would say nothing new. Rests are counted on Redis's
// clock, so that all enforcers send their heartbeats at once, and a recorder stores them together.
func (e *Enforcer) rests() bool {
	t, now, rest := &e.ticks, e.time.Now(), policy.Instant(e.rest.Load())
	return rest > 0 && t.healthy && !t.refusing && t.absence.Unreported().Start == 0 && now/rest == t.beat/rest &&
		t.stale == e.config.Stale() && t.version == e.config.History.Version(now)
}

func (e *Enforcer) heartbeat() {
	now, stale := e.time.Now(), e.config.Stale()
	version := e.config.History.Version(now)
	if stale && !e.ticks.stale {
		e.config.Logger.Error("the policy is stale: each risk counts as one higher until Kafka is heard from", "policy_version", version)
	}
	e.ticks.stale, e.ticks.version, e.ticks.beat = stale, version, max(e.ticks.beat, now)
	err := e.writeHeartbeat(now, version, stale)
	if err != nil && !e.ticks.refusing {
		e.config.Logger.Error("every check is refused", "error", err)
	} else if err == nil && e.ticks.refusing {
		e.config.Logger.Info("the journal takes entries again")
	}
	e.ticks.refusing = err != nil
}

// absenceJournal is a Journal that can record when Redis was away, as a *journal.Journal can.
type absenceJournal interface {
	HeartbeatWithAbsence(now policy.Instant, policyVersion uint32, policyStale bool, absence policy.Window) error
}

func (e *Enforcer) writeHeartbeat(now policy.Instant, version uint32, stale bool) (err error) {
	if j, ok := e.config.Journal.(absenceJournal); ok {
		err = j.HeartbeatWithAbsence(now, version, stale, e.ticks.absence.Unreported())
	} else {
		err = e.config.Journal.Heartbeat(now, version, stale)
	}
	if err == nil {
		e.ticks.absence.Reported()
	}
	return err
}

// syncClockOnce sets the clock by Redis before the first entry is stamped, if Tick has not yet.
func (e *Enforcer) syncClockOnce(ctx context.Context) {
	if !e.triedRedis.Load() {
		e.renew(ctx)
	}
}

// renew registers the streams and sets the clock. It starts or ends an outage, and returns Redis's state.
func (e *Enforcer) renew(ctx context.Context) link.State {
	defer e.triedRedis.Store(true)
	next := e.streams.Renewal
	if e.closed.Load() {
		next = e.streams.LastRenewal
	}
	renewal := next()
	pulse, err := e.links.Own.Renew(ctx, renewal)
	if err != nil {
		e.allowances.Down(e.time.Now())
		return link.Away
	}
	e.streams.Acknowledged(renewal)
	e.taker.Accounts.Renew(pulse)
	e.rest.Store(pulse.Rest.Microseconds())
	switch {
	case e.closed.Load():
	case pulse.Proven || !e.awaitsProof():
		e.allowances.Up(e.time.Now(), pulse.Enforcers)
		return link.Usable
	default:
		e.allowances.AtLeast(pulse.Enforcers)
		e.allowances.Down(e.time.Now())
	}
	return link.Unproven
}

// reportDemand drops what Redis does not take, since the next second's demand says as much.
func (e *Enforcer) reportDemand(ctx context.Context) {
	if due := e.demand.Due(e.time.Now()); len(due) > 0 && !e.links.Own.BreakerOpen() {
		_ = e.links.Own.Run(ctx, func(ctx context.Context, _ counter.Counters) error { return e.config.Report(ctx, due) })
	}
}

// saveSeen writes what the counters last held to the folder, unless the enforcer has been idle.
func (e *Enforcer) saveSeen() error {
	t, calls := &e.ticks, e.links.Own.Calls()
	if calls == t.callsAtSave && !t.mayHoldLeases {
		return nil
	}
	t.mayHoldLeases, t.callsAtSave = calls != t.callsAtSave, calls
	return allowance.SaveSeen(e.config.Disk, e.taker.Accounts.Seen())
}
