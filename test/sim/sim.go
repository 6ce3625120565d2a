// Package sim runs the product's enforcer, counters, watermark keeper, reconciler and statements on a
// virtual clock, under faults, and holds them to a naive model. A seed decides everything, so a
// failure replays exactly.
//
// The journal, Kafka and ClickHouse are small models here; their real forms have their own tests.
package sim

import (
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// Report is what happened in one run.
type Report struct {
	// Reached counts decisions, faults and the situations that the guards exist for, by name.
	Reached map[string]int
	// Healing is how long after the last fault and the last check every counter was exact for good, with the times of `dev`.
	Healing time.Duration
	// Digest differs between two runs that differ in any decision or its time.
	Digest uint64
}

// Failure is a broken promise.
type Failure struct {
	Seed    uint64
	Promise string
	Detail  string
}

// Error says how to replay the failure.
func (f *Failure) Error() string {
	return fmt.Sprintf("seed %d breaks %q: %s\nreplay it with: make sim SEED=%d", f.Seed, f.Promise, f.Detail, f.Seed)
}

// The times are those of `quotaledger dev`.
const (
	passEvery    = 500 * time.Millisecond
	sealEvery    = 2 * time.Second
	abandonAfter = 5 * time.Second
	healWithin   = 10 * time.Second
)

// world is one run. Exactly one actor runs at a time, so nothing in it is locked.
type world struct {
	*rand.Rand
	*scheduler
	// site is nil unless the world is one region of several.
	site     *site
	seed     uint64
	start    policy.Instant
	trace    io.Writer
	report   Report
	failure  *Failure
	scenario scenario

	redis      *counter.Memory
	redisClock wrongClock
	// redisLife counts restarts and failovers, which end its connections.
	redisLife int
	// standby is old states of Redis that a failover or a restored snapshot may bring back.
	standby   []*counter.Memory
	downUntil [stores]policy.Instant
	kafka     kafkaLog
	ledger    projection
	model     model

	folders   []*folder
	processes []*process
	streams   []*stream
	tickets   []reservation
	keyed     []*request
	quotasOf  map[quotasKey][]policy.Applied
	// faulty and busy are true while faults are injected and while callers call.
	faulty, busy bool
	// disturbedUntil is the latest instant at which anything disturbs a counter.
	disturbedUntil policy.Instant
}

// One seed in every regionsEvery has several regions.
const regionsEvery = 8

func newWorld(seed uint64, trace io.Writer) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0x71)), scheduler: new(scheduler), seed: seed, trace: trace, report: Report{Reached: map[string]int{}}}
	w.quotasOf = map[quotasKey][]policy.Applied{}
	// Most runs cross midnight, and so the end of every window but a lifetime.
	w.start = policy.InstantOf(time.Date(2030, time.March, 31, 23, 59, 0, 0, time.UTC)).Add(w.between(0, time.Minute))
	w.now = w.start
	return w
}

// Run plays one seed, and writes every event to trace unless it is nil. The error is a *Failure.
func Run(seed uint64, trace io.Writer) (Report, error) {
	if seed%regionsEvery == 0 {
		return runRegions(seed, trace)
	}
	w := newWorld(seed, trace)
	if err := w.drawScenario(); err != nil {
		return w.report, err
	}
	w.redis = counter.NewMemory(w.redisNow, w.Uint64)
	// Some runs start proven, so that their first window has no degraded usage unless a fault brings it.
	if seed%3 != 0 {
		w.redis.Flush()
	}
	w.faulty, w.busy = true, true
	w.startProcesses()
	w.spawn(nil, w.playFaults)
	w.spawn(nil, w.sellCredit)
	w.startWriters()
	w.run()
	if w.failure != nil {
		return w.report, w.failure
	}
	return w.report, nil
}

// playFaults is the script of a run: faults under traffic, then traffic alone, then quiet, and then the audit.
func (w *world) playFaults() {
	end := w.now.Add(w.scenario.length)
	for w.sleep(w.scenario.faultGap); w.now < end; w.sleep(w.between(0, 2*w.scenario.faultGap)) {
		w.inject()
	}
	w.faulty = false
	w.log("faults end")
	w.sleep(w.between(0, 8*time.Second))
	w.busy = false
	w.log("traffic ends")
	w.disturb(w.now)
	w.awaitHealing()
	if w.scenario.sealsEvery() == longSealEvery && w.scenario.prepaid == nil {
		w.probeLeases()
		w.awaitHealing()
	}
	w.probeTakeover()
	w.audit()
	w.stopped = true
}

// awaitHealing returns once every counter has been exact for some time.
func (w *world) awaitHealing() {
	later := w.scenario.sealsEvery() - sealEvery // A leak waits for its seal.
	for exactSince := policy.Instant(0); ; w.sleep(250 * time.Millisecond) {
		difference := w.difference()
		switch {
		case difference != "" && w.now.Sub(w.disturbedUntil) > healWithin+later:
			w.fail(heals, "%s after the last disturbance, %s", healWithin+later, difference)
		case difference != "" || w.now < w.disturbedUntil:
			exactSince = 0
		case exactSince == 0:
			exactSince = w.now
		case w.now.Sub(exactSince) > 2*sealEvery:
			if later == 0 {
				w.report.Healing = exactSince.Sub(w.disturbedUntil)
			}
			return
		}
	}
}

func (w *world) disturb(until policy.Instant) { w.disturbedUntil = max(w.disturbedUntil, until) }

func (w *world) fail(promise, format string, args ...any) {
	if w.failure == nil {
		w.failure = &Failure{Seed: w.seed, Promise: promise, Detail: fmt.Sprintf("at %s, ", w.now.Sub(w.start)) + fmt.Sprintf(format, args...)}
		w.log("FAILURE: %s", w.failure.Detail)
	}
	w.stopped = true
}

func (w *world) log(format string, args ...any) {
	if w.trace != nil {
		if w.site != nil {
			format = w.site.name + ": " + format
		}
		_, _ = fmt.Fprintf(w.trace, "%10.6f %s\n", w.now.Sub(w.start).Seconds(), fmt.Sprintf(format, args...))
	}
}

func (w *world) reached(name string) { w.report.Reached[name]++ }

func (w *world) chance(p float64) bool { return w.Float64() < p }

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.Int64N(int64(most-least)+1))
}

func pick[T any](w *world, from ...T) T { return from[w.IntN(len(from))] }

// Add sums another run into the report, and keeps the longer healing.
func (r *Report) Add(other Report) {
	if r.Reached == nil {
		r.Reached = map[string]int{}
	}
	for name, n := range other.Reached {
		r.Reached[name] += n
	}
	r.Healing = max(r.Healing, other.Healing)
}

// String lists the counts.
func (r *Report) String() string {
	text := fmt.Sprintf("%10.2f seconds to heal, at most\n", r.Healing.Seconds())
	for _, name := range slices.Sorted(maps.Keys(r.Reached)) {
		text += fmt.Sprintf("%10d %s\n", r.Reached[name], name)
	}
	return text
}
