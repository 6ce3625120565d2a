package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"quotaledger/internal/bench"
	"quotaledger/reconcile"
)

// soakRate stores 100,000,000 entries in 20 minutes.
const soakRate = 83_400

// soak keeps a steady load on the system, in ten spans. After each it reports what the processes hold,
// and what a statement and a repair pass cost with that many entries stored.
func soak(ctx context.Context, o options) error {
	return withRig(ctx, o, standardPolicy, func(r *rig) error {
		const spans = 10
		load := r.load(bench.Batch, 1000)
		load.Rate, load.Duration = soakRate, o.soak/spans
		header("minute", "entries", "MB, enforcer and ledger roles", "goroutines", "files", "Redis keys", "statement ms", "repair pass ms", "degraded or refused")
		var entries int64
		for span := 1; span <= spans; span++ {
			m, err := r.measure(ctx, load)
			if err != nil {
				return err
			}
			entries += m.Recorded
			var errs [5]error
			var front, back footprint
			var keys int64
			var statement, pass float64
			front, errs[0] = r.enforcers[0].footprint()
			back, errs[1] = r.back.footprint()
			keys, errs[2] = r.redis.Do("DBSIZE").Int64()
			statement, errs[3] = fastest(func() error {
				var used int64
				return r.ledger.Conn().QueryRow(ctx, `SELECT used FROM statements WHERE tenant = 'bench-500'`).Scan(&used)
			})
			pass, errs[4] = fastest(func() error { return r.repairPass(ctx) })
			if err := errors.Join(errs[:]...); err != nil {
				return err
			}
			fmt.Printf("| %g | %d | %.0f, %.0f | %.0f, %.0f | %.0f, %.0f | %d | %.0f | %.0f | %d |\n", (load.Duration * time.Duration(span)).Minutes(), entries,
				front.megabytes, back.megabytes, front.goroutines, back.goroutines, front.files, back.files, keys, statement, pass, int64(m.degraded)+m.Unavailable)
		}
		return nil
	})
}

// repairPass is a new reconciler's first pass, which reads the totals of every open window.
func (r *rig) repairPass(ctx context.Context) error {
	log, err := r.stores.Kafka(ctx)
	if err != nil {
		return err
	}
	return reconcile.New(reconcile.Config{Counters: r.counters, Ledger: r.ledger, Publish: log.PublishOperations, Log: slog.New(slog.DiscardHandler)}).Pass(ctx)
}

// fastest returns the milliseconds of the quickest of five runs, since merges and repairs go on beside them.
func fastest(step func() error) (float64, error) {
	best := patience
	for range 5 {
		began := time.Now()
		if err := step(); err != nil {
			return 0, err
		}
		best = min(best, time.Since(began))
	}
	return millis(best), nil
}
