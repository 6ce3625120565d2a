package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"quotaledger/internal/bench"
)

// overload offers an enforcer half, twice and then half of what it can serve, a tenth of it at a higher
// priority. The load is batches, since the generator could not send single checks that fast.
func overload(ctx context.Context, o options) error {
	return withRig(ctx, o, standardPolicy, func(r *rig) error {
		// The ledger would otherwise take a varying share of the processors.
		r.back.Stop()
		began, load := time.Now(), r.load(bench.Batch, 10)
		load.Duration = r.each / 4
		top, err := r.send(ctx, load)
		if err != nil {
			return err
		}
		heard := top.Counts
		fmt.Printf("The enforcer serves %.0f checks/s in a closed loop.\n\n", top.PerSecond())
		header("offered", "priority", "decided/s", "shed or unsent", "p99 ms", "enforcer's MB")
		for _, times := range []float64{0.5, 2, 2, 0.5} {
			var results [2]*bench.Result
			var group errgroup.Group
			for priority, share := range []float64{0.9, 0.1} {
				load := load
				load.Priority, load.Rate, load.Duration = int32(priority), int(top.PerSecond()*times*share), r.each/2
				group.Go(func() (err error) { results[priority], err = r.send(ctx, load); return err })
			}
			if err := group.Wait(); err != nil {
				return err
			}
			held, err := r.enforcers[0].footprint()
			if err != nil {
				return err
			}
			for priority, result := range results {
				heard.Add(result.Counts)
				fmt.Printf("| %g × | %d | %.0f | %.1f%% | %.0f | %.0f |\n", times, priority, float64(result.Recorded)/result.Elapsed.Seconds(),
					100*float64(result.Unavailable+result.Unsent)/float64(result.Answered()+result.Unsent), millis(result.Latency.Quantile(0.99)), held.megabytes)
			}
		}
		if err := errors.Join(r.back.Start(), r.awaitLedger(ctx)); err != nil {
			return err
		}
		_, err = r.audit(ctx, began, heard)
		return err
	})
}
