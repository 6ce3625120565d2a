package sim

import (
	"context"

	"quotaledger/ledger/counter"
	"quotaledger/reconcile"
)

// dividesBuckets is false for the seeds in which every reconciler repairs every bucket, and so they race the most.
func (w *world) dividesBuckets() bool { return w.seed%7 < 4 }

// joinOthers has a reconciler divide the buckets with the others. The first release's repairs them all, beside those.
func (w *world) joinOthers(config *reconcile.Config, p *process) {
	if _, old := config.Counters.(firstReleaseCounters); old || !w.dividesBuckets() {
		return
	}
	config.Interval = passEvery
	config.Join = func(ctx context.Context, m counter.Member) ([]string, error) {
		return reach(w, p, redis, 0.2, func() ([]string, error) { return w.redis.Join(ctx, m) })
	}
}

// startLeavingReconciler adds a reconciler that dies at some time and never comes back, so the others must take over.
func (w *world) startLeavingReconciler() {
	if !w.dividesBuckets() {
		return
	}
	p := w.startReconciler(w.scenario.roleCopies)
	p.reboot = func() *process { return &process{name: p.name, dead: true} }
	w.processes = append(w.processes, p)
	w.after(w.between(0, w.scenario.length), func() {
		w.reached("reconcilers that left for good")
		w.kill(p, 0)
	})
}

// probeTakeover has usage imported just after a reconciler has died, when no call will come to make up for it.
func (w *world) probeTakeover() {
	if w.seed%7 != 1 || w.scenario.prepaid != nil {
		return
	}
	p, healing := w.startReconciler(w.scenario.roleCopies+1), w.report.Healing
	w.sleep(3 * sealEvery) // The counters that it raised as it joined are idle again by then.
	p.dead = true
	w.importUsage()
	w.disturb(w.now)
	w.awaitHealing()
	w.report.Healing = healing
}
