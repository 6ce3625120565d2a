package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"quotaledger/internal/bench"
	"quotaledger/internal/defaults"
)

// A counter is sealed a minute after its first use, and trued up a few seconds later.
// So a sustained load is measured for one whole period, which holds one seal and one true up of each busy account.
const (
	sealPeriod = defaults.ReconcilerSealEvery
	// busyWarmUp is for accounts that are all used within the first seconds. Their leases have grown, and each has had a full life.
	busyWarmUp = 40 * time.Second
	// quietWarmUp is for accounts that are each used about once a minute. Seals and true ups both come at their full rate by then.
	quietWarmUp = 70 * time.Second
)

// warmUp runs a load unmeasured, and waits until the recorder has no backlog to carry into what follows.
func (r *rig) warmUp(ctx context.Context, load bench.Load, length time.Duration) error {
	load.Duration = length
	if _, err := r.send(ctx, load); err != nil {
		return err
	}
	return r.awaitLedger(ctx)
}

// sustain measures a load of checks after a warm-up. The flags may replace both lengths.
func (r *rig) sustain(ctx context.Context, label string, load bench.Load, warm, span time.Duration) (*row, error) {
	if err := r.warmUp(ctx, load, cmp.Or(r.warm, warm)); err != nil {
		return nil, err
	}
	load.Duration = cmp.Or(r.span, span)
	ours := &row{contender: contender{ourName, r.measure}, label: label, load: load}
	return ours, interleave(ctx, 1, []*row{ours})
}

// besidePeer is withRig between two loads on the peer, while no process of ours runs. It returns the mean of the
// peer's µs for a check, or 0. A sustained load cannot pause for the peer, since its leases would end.
func besidePeer(ctx context.Context, o options, policy string, tenants int, use func(*rig) error) (float64, error) {
	before, err := o.peerCheck(ctx, tenants)
	if err != nil {
		return 0, err
	}
	if err := withRig(ctx, o, policy, use); err != nil {
		return 0, err
	}
	after, err := o.peerCheck(ctx, tenants)
	if o.peer != "" {
		fmt.Printf("\nThe peer's check cost %.1f µs before that, and %.1f µs after.\n", before, after)
	}
	return (before + after) / 2, err
}

// printSeals shows whether the reconciler kept up, since work that it put off is not in the span's cost. An account
// is due for a seal a period after its first call since the last one.
func printSeals(ours *row) {
	m, tenants := ours.runs[0], float64(ours.load.Tenants)
	cycle := sealPeriod.Seconds() + tenants/m.PerSecond()
	fmt.Printf("\nThe reconciler sealed %.0f counters in the span. In a steady state, about %.0f come due.\n", m.seals, tenants*ours.load.Duration.Seconds()/cycle)
}

// compareTenants measures Envoy's checks for evenly loaded tenants, and then lets inspect look at the rig.
func compareTenants(ctx context.Context, o options, label string, tenants int, warm time.Duration, inspect func(*rig) error) (ours *row, peer float64, err error) {
	peer, err = besidePeer(ctx, o, strings.Replace(standardPolicy, roomyRate, o.rate, 1), tenants, func(r *rig) (err error) {
		if ours, err = r.sustain(ctx, "Envoy, "+label, r.load(bench.Envoy, tenants), warm, sealPeriod); err != nil {
			return err
		}
		printCPU(ours)
		printSeals(ours)
		return inspect(r)
	})
	return ours, peer, err
}

func manyTenants(ctx context.Context, o options) error {
	ours, peer, err := compareTenants(ctx, o, "10,000 tenants", usualTenants, busyWarmUp, func(r *rig) error { return r.printStored(ctx) })
	if err != nil {
		return err
	}
	o.checkAtUsual = ours.front()
	o.ratio("CPU for a check, enforcer and Redis, 10,000 tenants", ours.front(), peer, "µs", 0.33)
	o.ratio("CPU for a check, every role and store, 10,000 tenants", ours.whole(), peer, "µs", 0.55)
	return nil
}

func millionTenants(ctx context.Context, o options) error {
	ours, peer, err := compareTenants(ctx, o, "1,000,000 tenants", 1_000_000, quietWarmUp, func(r *rig) error {
		var accounts uint64
		peak, peakErr := r.enforcers[0].peakMegabytes()
		bytes, bytesErr := r.redisBytes()
		err := r.ledger.Conn().QueryRow(ctx, `SELECT uniqExact(tenant) FROM entries WHERE kind = 'decision'`).Scan(&accounts)
		if err := errors.Join(err, peakErr, bytesErr); err != nil {
			return err
		}
		fmt.Printf("\n%d of the tenants have called.\n", accounts)
		o.target("the enforcer's peak memory, 1,000,000 tenants", peak, "MB", 1000)
		o.target("Redis bytes for a quota account", float64(bytes)/float64(accounts), "bytes", 300)
		return nil
	})
	if err != nil {
		return err
	}
	o.ratio("CPU for a check, enforcer and Redis, 1,000,000 tenants", ours.front(), peer, "µs", 0.6)
	o.ratio("CPU for a check, every role and store, 1,000,000 tenants", ours.whole(), peer, "µs", 0.9)
	o.ratio("CPU for a check at 1,000,000 tenants, against ours at 10,000", ours.front(), o.checkAtUsual, "µs", 1.5)
	return nil
}

// redisBytes leaves out the keys of rates that have expired, which stay until something visits them.
func (r *rig) redisBytes() (int64, error) {
	for cursor := "0"; ; {
		page, err := r.redis.Do("SCAN", cursor, "COUNT", 10_000).Slice()
		if err != nil {
			return 0, err
		}
		if cursor = fmt.Sprint(page[0]); cursor == "0" {
			return r.redisFigure("memory", "used_memory:")
		}
	}
}

func manyEnforcers(ctx context.Context, o options) error {
	return withRig(ctx, o, standardPolicy, func(r *rig) error {
		var rows []*row
		for _, size := range []struct {
			enforcers  int
			warm, span time.Duration
		}{
			// To save time, the first span ends before any seal. That can only make the ratio worse.
			{2, 25 * time.Second, sealPeriod / 2},
			{20, busyWarmUp, sealPeriod},
		} {
			for len(r.enforcers) < size.enforcers {
				if err := r.addEnforcer(); err != nil {
					return err
				}
			}
			load := r.load(bench.Envoy, usualTenants)
			ours, err := r.sustain(ctx, fmt.Sprintf("Envoy, 10,000 tenants, %d enforcers", size.enforcers), load, size.warm, size.span)
			if err != nil {
				return err
			}
			rows = append(rows, ours)
		}
		printCPU(rows...)
		o.ratio("CPU for a check over 20 enforcers, against 2", rows[1].front(), rows[0].front(), "µs", 1.3)
		return nil
	})
}
