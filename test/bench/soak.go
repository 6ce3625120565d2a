package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"quotaledger/internal/bench"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
	"quotaledger/reconcile"
)

const (
	soakTenants  = 1000
	shortestSoak = 4 * time.Minute
)

// soak keeps a closed loop on the system, in ten spans of as many checks. After each it reports what the processes hold,
// and what a statement and a repair pass cost with that many entries stored. It fails if any of those has grown.
func soak(ctx context.Context, o options) error {
	return withRig(ctx, o, standardPolicy, func(r *rig) error {
		const spans = 10
		load := r.load(bench.Batch, soakTenants)
		load.Callers, load.BatchSize, load.Duration = 2, 500, o.soak/spans
		began := time.Now()
		header("minute", "entries", "tallies", "MB, enforcer and ledger roles", "goroutines", "files", "Redis keys", "statement ms", "repair pass ms", "reads of a true up ms", "degraded or refused")
		var entries int64
		held, costs := trends{}, trends{}
		for range spans {
			m, err := r.measure(ctx, load)
			if err != nil {
				return err
			}
			entries += m.Recorded
			var errs [7]error
			var front, back footprint
			var keys int64
			var tallies uint64
			var statement, pass, trueUp float64
			front, errs[0] = r.enforcers[0].footprint()
			back, errs[1] = r.back.footprint()
			keys, errs[2] = r.redis.Do("DBSIZE").Int64()
			statement, errs[3] = fastest(func() error {
				var used int64
				return r.ledger.Conn().QueryRow(ctx, `SELECT used FROM statements WHERE tenant = 'bench-500'`).Scan(&used)
			})
			pass, errs[4] = fastest(func() error { return r.repairPass(ctx) })
			trueUp, errs[5] = fastest(func() error { return r.trueUpReads(ctx) })
			errs[6] = r.ledger.Conn().QueryRow(ctx, `SELECT count() FROM tallies FINAL`).Scan(&tallies)
			if err := errors.Join(errs[:]...); err != nil {
				return err
			}
			fmt.Printf("| %.0f | %d | %d | %.0f, %.0f | %.0f, %.0f | %.0f, %.0f | %d | %.0f | %.0f | %.0f | %d |\n", time.Since(began).Minutes(), entries, tallies,
				front.megabytes, back.megabytes, front.goroutines, back.goroutines, front.files, back.files, keys, statement, pass, trueUp, m.irregular())
			for process, f := range map[string]footprint{"the enforcer": front, "the ledger roles": back} {
				held.add("MB of "+process, f.megabytes)
				held.add("goroutines of "+process, f.goroutines)
				held.add("files of "+process, f.files)
			}
			held.add("Redis keys", float64(keys))
			costs.add("ms of a statement", statement)
			costs.add("ms of a repair pass", pass)
		}
		return errors.Join(held.check(maxHeldGrowth), costs.check(maxCostGrowth))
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

// trueUpReads is what a true up of every account asks of the ledger. A pass has few that are due.
func (r *rig) trueUpReads(ctx context.Context) error {
	accounts, err := r.ledger.OpenWindows(ctx, policy.InstantOf(time.Now()))
	if err != nil {
		return err
	}
	counters := make([]clickhouse.CounterEpoch, len(accounts))
	for i, a := range accounts {
		counters[i].AccountWindow = a
	}
	_, totalsErr := r.ledger.Totals(ctx, r.stores.Config.Region, counters)
	_, err = r.ledger.Repaid(ctx, accounts)
	return errors.Join(totalsErr, err)
}

// fastest returns the milliseconds of the quickest of five runs, since merges and repairs go on beside them.
func fastest(step func() error) (float64, error) {
	best := longestWait
	for range 5 {
		began := time.Now()
		if err := step(); err != nil {
			return 0, err
		}
		best = min(best, time.Since(began))
	}
	return millis(best), nil
}
