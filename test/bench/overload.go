package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"quotaledger/internal/bench"
)

const (
	// gatewayTimeout is the default of Envoy's rate limit filter.
	gatewayTimeout = 20 * time.Millisecond
	// dearLimits is how many more rates each check of the overload matches.
	dearLimits = 120
)

// overloadCallers says how a step's load is split. Envoy's protocol has no priority.
var overloadCallers = [...]struct {
	api      bench.API
	priority int32
	share    float64
}{{bench.Envoy, 0, 0.9}, {bench.Check, 1, 0.1}}

// step is one span of the overload's schedule.
type step struct {
	times   float64
	results [len(overloadCallers)]*bench.Result
	// peak is the most memory that the enforcer had held by the step's end.
	peak float64
}

// overload offers an enforcer half, twice and then half of what it can serve, with no pause to drain between them.
// Each call is one check with a gateway's deadline. The generator shares the processors, so the enforcer
// is given only one, and checks that cost far more to decide than to send.
func overload(ctx context.Context, o options) error {
	policy := standardPolicy
	for i := range dearLimits {
		policy += fmt.Sprintf("      rate-%d: {rate: %s}\n", i, roomyRate)
	}
	return withRig(ctx, o, policy+"    headers: tiered\n", func(r *rig) error {
		// The ledger would otherwise take a varying share of the processors.
		r.back.Stop()
		e := r.enforcers[0]
		e.Stop()
		e.Env = append(e.Env, "GOMAXPROCS=1")
		if err := e.Start(); err != nil {
			return err
		}
		began, load := time.Now(), r.load(bench.Envoy, 10)
		load.Duration = r.each / 4
		var heard bench.Counts
		var top float64
		for range 2 {
			result, err := r.send(ctx, load)
			if err != nil {
				return err
			}
			heard.Add(result.Counts)
			top = max(top, result.PerSecond())
		}
		fmt.Printf("The enforcer serves %.0f checks/s in a closed loop.\n\n", top)
		steps := []step{{times: 0.5}, {times: 2}, {times: 2}, {times: 2}, {times: 0.5}, {times: 0.5}}
		load.Duration, load.Timeout = r.each/2, gatewayTimeout
		if err := r.offer(ctx, load, top, steps); err != nil {
			return err
		}
		header("offered", "priority", "decided in time, a second", "shed", "expired", "unsent", "p50 ms", "p99 ms", "enforcer's peak MB")
		for _, s := range steps {
			for i, result := range s.results {
				heard.Add(result.Counts)
				percent := func(n int64) float64 { return 100 * float64(n) / float64(result.Answered()+result.Failed) }
				fmt.Printf("| %g × | %d | %.0f | %.1f%% | %.1f%% | %d | %.0f | %.0f | %.0f |\n", s.times, overloadCallers[i].priority,
					float64(result.Recorded)/load.Duration.Seconds(), percent(result.Unavailable), percent(result.Expired), result.Unsent,
					millis(result.Latency.Quantile(0.5)), millis(result.Latency.Quantile(0.99)), s.peak)
			}
		}
		if err := errors.Join(r.back.Start(), r.awaitLedger(ctx)); err != nil {
			return err
		}
		return r.auditExpired(ctx, began, heard)
	})
}

// offer starts each step on schedule, whether or not the one before has all its answers.
func (r *rig) offer(ctx context.Context, load bench.Load, top float64, steps []step) error {
	var group errgroup.Group
	var peakErr error
	for i := range steps {
		s := &steps[i]
		for j, callers := range overloadCallers {
			load := load
			load.API, load.Priority, load.Rate = callers.api, callers.priority, int(top*s.times*callers.share)
			group.Go(func() (err error) {
				if s.results[j], err = bench.Run(ctx, load, r.enforcers[0].conn); err == nil && s.results[j].Failed > s.results[j].Expired {
					err = fmt.Errorf("%d checks failed before their deadline", s.results[j].Failed-s.results[j].Expired)
				}
				return err
			})
		}
		time.Sleep(load.Duration)
		if s.peak, peakErr = r.enforcers[0].peakMegabytes(); peakErr != nil {
			break
		}
	}
	return errors.Join(group.Wait(), peakErr)
}

// auditExpired says what became of the checks whose deadline passed. It fails unless the ledger has as many decisions
// as the callers heard, and at most one more for each expired check.
func (r *rig) auditExpired(ctx context.Context, since time.Time, heard bench.Counts) error {
	counted, err := r.enforcers[0].metrics()
	if err != nil {
		return err
	}
	var recorded int64
	err = r.ledger.Conn().QueryRow(ctx, `SELECT toInt64(count()) FROM decisions WHERE time >= fromUnixTimestamp64Micro(toInt64($1))`,
		since.Add(-100*time.Millisecond).UnixMicro()).Scan(&recorded)
	if err != nil {
		return err
	}
	dropped, unheard := int64(counted.value("quotaledger_dropped_checks_total")), recorded-heard.Recorded
	fmt.Printf("\n%d checks expired. The enforcer dropped %d, and had recorded %d whose answers came too late: %.2f%% of its %d decisions.\n",
		heard.Expired, dropped, unheard, 100*float64(unheard)/float64(recorded), recorded)
	if unheard < 0 || unheard > heard.Expired {
		return fmt.Errorf("the callers heard %d decisions and gave up on %d checks, and the ledger has %d", heard.Recorded, heard.Expired, recorded)
	}
	return nil
}
