package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"quotaledger/enforcer"
	"quotaledger/internal/skew"
	"quotaledger/ledger/watermark"
	"quotaledger/policy"
	"quotaledger/reconcile"
)

const region = "default"

var discard = slog.New(slog.DiscardHandler)

// boot is one run of an enforcer.
type boot struct {
	*enforcer.Enforcer
	folder  *folder
	stream  *stream
	journal *liveJournal
	// working counts the actors that are inside the enforcer.
	working int
	// draining keeps further actors out, so that working falls to 0.
	draining bool
}

func (w *world) startProcesses() {
	for i := range w.scenario.enforcers {
		w.folders = append(w.folders, nil)
		w.newFolder(i)
		w.processes = append(w.processes, w.startEnforcer(i))
	}
	for i := range w.scenario.roleCopies {
		w.processes = append(w.processes, w.startRecorder(i), w.startReconciler(i))
	}
	w.startLeavingReconciler()
}

func (w *world) newFolder(i int) {
	w.folders[i] = &folder{name: fmt.Sprint("enforcer", i), files: map[string][]byte{}}
}

// every repeats a step for as long as the process lives.
func (w *world) every(p *process, interval time.Duration, step func()) {
	w.spawn(p, func() {
		for {
			step()
			w.sleep(w.between(interval*9/10, interval*11/10))
		}
	})
}

func (w *world) startEnforcer(i int) *process {
	f := w.folders[i]
	p := &process{name: f.name, reboot: func() *process { return w.startEnforcer(i) }, enforcer: &boot{folder: f}}
	for _, old := range f.streams {
		old.close(0)
	}
	live := &stream{name: fmt.Sprintf("e%db%d", i, len(w.streams)), folder: f, born: w.now, shippedAt: w.now}
	f.streams, w.streams = append(f.streams, live), append(w.streams, live)
	j := &liveJournal{world: w, process: p, live: live}
	p.enforcer.stream, p.enforcer.journal = live, j
	if w.model.owes(f, w.now) && (w.downUntil[redis] > w.now || !w.proven()) {
		w.reached(restartedInAnOutage)
	}

	// The machine's clock is off, and runs up to 0.1% fast or slow.
	offset, drift, born := f.clockOffset+w.between(-w.scenario.skew, w.scenario.skew), w.between(-1000, 1000), w.now
	clock := enforcer.NewClock(func() time.Time { return w.now.Time().Add(offset + w.now.Sub(born)*drift/1_000_000) }) //nolint:durationcheck // The drift is parts in a million.
	w.log("%s starts stream %s with its clock off by %s", p.name, live.name, offset)
	history, _ := w.follow(p)
	config := enforcer.Config{
		Name: p.name, History: history, Journal: j, Counters: redisLink{w, p}, Disk: f, Enforcers: w.scenario.enforcers,
		TicketKeys: []enforcer.TicketKey{{ID: "sim", Secret: make([]byte, 32)}}, RedisWait: timeout, Clock: clock, Random: w.Uint64, Logger: discard,
		SealEvery: cmp.Or(w.scenario.expectedSealEvery, sealEvery),
	}
	w.site.joinEnforcer(&config, p)
	e, err := enforcer.New(config)
	if err != nil {
		w.fail(heals, "%s cannot start: %v", p.name, err)
		return p
	}
	b := p.enforcer
	b.Enforcer = e
	w.every(p, 100*time.Millisecond, func() {
		if b.work(func() { e.Tick(context.Background()) }); errors.Is(e.Ready(), skew.ErrWentBack) {
			w.reached(startedAgain)
			w.drain(p)
		}
	})
	w.every(p, 200*time.Millisecond, j.ship)
	if !w.site.startSteadyCaller(p) {
		w.startCallers(p)
	}
	return p
}

func (b *boot) work(step func()) {
	if !b.draining {
		b.working++
		step()
		b.working--
	}
}

// drain stops an enforcer cleanly, as SIGTERM does.
func (w *world) drain(p *process) {
	b := p.enforcer
	if p.dead || b.draining {
		return
	}
	b.draining = true
	w.spawn(p, func() {
		for b.working > 0 {
			w.sleep(10 * time.Millisecond)
		}
		if err := b.Close(context.Background()); err != nil {
			w.fail(recorded, "%s cannot stop: %v", p.name, err)
		}
		w.kill(p, w.span())
	})
}

// deleteDisk loses whatever an enforcer has not shipped. Its streams hold the watermark until they are abandoned.
func (w *world) deleteDisk() {
	i := w.IntN(w.scenario.enforcers)
	w.kill(w.processes[i], w.span())
	for _, s := range w.folders[i].streams {
		s.lost = true
	}
	w.newFolder(i)
}

// fillDisk makes a journal refuse entries, perhaps for the rest of its process's life. That disturbs no
// counter, since the other enforcers must go on as if it were not there.
func (w *world) fillDisk() {
	w.anEnforcer().enforcer.journal.fullUntil = pick(w, w.now.Add(w.span()), policy.Forever)
}

func (w *world) startRecorder(i int) *process {
	p := &process{name: fmt.Sprint("recorder", i), reboot: func() *process { return w.startRecorder(i) }}
	log := kafkaLink{w, p}
	keeper := watermark.NewKeeper(watermark.Config{
		Region: region, Registry: w.believed(p), Offsets: log, Ledger: ledgerLink{w, p}, Publisher: log, AbandonAfter: abandonAfter, Log: discard,
	})
	w.every(p, 400*time.Millisecond, log.record)
	w.every(p, 400*time.Millisecond, func() { _ = keeper.Tick(context.Background()) }) // The next tick tries again.
	return p
}

func (w *world) startReconciler(i int) *process {
	p := &process{name: fmt.Sprint("reconciler", i), reboot: func() *process { return w.startReconciler(i) }}
	config := reconcile.Config{
		Region: region, Counters: believedCounters{redisLink{w, p}, w.believed(p)}, Ledger: ledgerLink{w, p}, Publish: kafkaLink{w, p}.PublishOperations, Log: discard,
		SealEvery: w.scenario.sealsEvery(), NewToken: func() string { return fmt.Sprint(w.Uint32()) },
	}
	config.History, config.CatchUp = w.follow(p)
	if i == 0 && w.scenario.firstRelease {
		config.Counters = firstReleaseCounters{believedCounters{redisLink{w, p}, w.believed(p)}}
	}
	w.site.joinReconciler(&config, p)
	w.joinOthers(&config, p)
	r := reconcile.New(config)
	w.every(p, passEvery, func() { _ = r.Pass(context.Background()) }) // The next pass tries again.
	return p
}

// longSilence is a gap between renewals that lets the watermark pass a stream: the keeper waits two
// seconds for enforcers to register in a new Redis, and longer before it abandons one.
const longSilence = 1500 * time.Millisecond

func (f *folder) renew(now policy.Instant) {
	if now.Sub(f.renewed) >= longSilence {
		f.silent = now
	}
	f.renewed = now
}

func (f *folder) silentSince(since, now policy.Instant) bool {
	return f.silent >= since || now.Sub(f.renewed) >= longSilence
}
