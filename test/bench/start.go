package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"quotaledger/internal/bench"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

// tenantPrefix makes names about as long as a UUID.
const tenantPrefix = "5b1c0e7a-9d3f-2468-8a1b-0c2d3e"

// start is what one start of a process took.
type start struct{ seconds, cpuSeconds, peak float64 }

// measureStarts starts an enforcer and a sign-up service, each in a new folder and then again, with a tenth of the
// tenants and with all. Each tenant has a record and an override, each with a signature of its own.
func measureStarts(ctx context.Context, o options) error {
	if o.tenants < 1000 {
		return errors.New("-tenants is at least 1000")
	}
	// With no default plan, a check is denied unless the enforcer has the tenant's record.
	return withRig(ctx, o, benchPlan, func(r *rig) error {
		// They would take the cores, to record and to follow what is written.
		r.back.Stop()
		r.enforcers[0].Stop()
		header("tenants", "role", "start", "seconds", "CPU seconds", "peak MB")
		var tenth map[string]start
		for from, to := 0, o.tenants/10; from < o.tenants; from, to = to, o.tenants {
			if err := r.signUp(ctx, from, to); err != nil {
				return err
			}
			starts := map[string]start{}
			for _, role := range []string{"signup", "enforcer"} {
				for _, kind := range []string{"new folder", "restart"} {
					s, took, err := r.timeStart(fmt.Sprint(role, "-", to), role)
					if err != nil {
						return err
					}
					starts[role+kind] = took
					fmt.Printf("| %d | %s | %s | %.2f | %.2f | %.0f |\n", to, role, kind, took.seconds, took.cpuSeconds, took.peak)
					if tenth != nil {
						what := fmt.Sprintf("the start of `%s` (%s) with %d tenants and overrides", role, kind, to)
						o.ratio(what+", against a tenth of them", took.seconds, tenth[role+kind].seconds, "s", 12)
						o.target("peak memory in "+what, took.peak, "MB", 1000)
					}
					if role == "enforcer" {
						r.enforcers[0] = s
						err = r.checkLastOverride(ctx, to)
					}
					if err == nil && role == "enforcer" && kind == "restart" && tenth != nil {
						err = r.fillAccounts(ctx, to)
					}
					if s.Stop(); err != nil {
						return err
					}
				}
				if err := os.RemoveAll(filepath.Join(r.dir, fmt.Sprint(role, "-", to))); err != nil {
					return err
				}
			}
			tenth = starts
		}
		return nil
	})
}

// signUp publishes the records of some tenants one at a time, as a sign-up service does, and then their overrides.
func (r *rig) signUp(ctx context.Context, from, to int) error {
	const writers, overridesAtOnce = 64, 200
	key, keyErr := release.ReadKey(r.stores.Config.Keys.Tenants)
	log, logErr := r.stores.Releases(ctx)
	p, parseErr := policy.Parse("policy.yaml", []byte(benchPlan))
	if err := errors.Join(keyErr, logErr, parseErr); err != nil {
		return err
	}
	now, history := policy.InstantOf(time.Now()), policy.NewHistory(policy.PrivateKey{})
	if err := errors.Join(history.AddRelease(policy.Release{Version: 1, Policy: p}), history.AddRecord(policy.TenantRecord{Tenant: "any", Plan: "bench"})); err != nil {
		return err
	}
	model, err := history.CheckControl(policy.Control{
		Kind: policy.Override, Tenant: "any", ID: "any", Limit: "daily", Units: 1_000_000, At: now, Actor: "support", Reason: "agreed with sales",
	})
	if err != nil {
		return err
	}
	publish := func(ctx context.Context, names []string, units int64) error {
		overrides := release.TenantBatch{Signed: now}
		for _, name := range names {
			if err := log.PublishTenants(ctx, "sign-up", key, now, policy.TenantRecord{Tenant: name, At: now, Plan: "bench"}); err != nil {
				return err
			}
			c := model
			c.Tenant, c.ID, c.Units = name, "ticket-"+name[len(name)-12:], units
			overrides.Controls = append(overrides.Controls, c)
		}
		return log.PublishBatch(ctx, key, overrides)
	}
	group, writing := errgroup.WithContext(ctx)
	group.SetLimit(writers)
	for first := from; first < to && writing.Err() == nil; first += overridesAtOnce {
		var names []string
		for i := first; i < min(to, first+overridesAtOnce); i++ {
			names = append(names, fmt.Sprint(tenantPrefix, i))
		}
		group.Go(func() error { return publish(writing, names, model.Units) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return publish(ctx, []string{stoppedPrefix(to) + "0"}, 0)
}

// stoppedPrefix is that of the tenant whose override of 0 is the topic's last record.
func stoppedPrefix(tenants int) string { return fmt.Sprint("stopped-after-", tenants, "-") }

func (r *rig) timeStart(name, role string) (*server, start, error) {
	began := time.Now()
	s, err := r.serve(name, role)
	if err != nil {
		return nil, start{}, err
	}
	took := time.Since(began)
	cpu, cpuErr := bench.CPU(s.PID())
	peak, peakErr := s.peakMegabytes()
	return s, start{took.Seconds(), cpu.Seconds(), peak}, errors.Join(cpuErr, peakErr)
}

// checkLastOverride fails unless the enforcer that has just become ready allows the last tenant with room, and denies the one with none.
func (r *rig) checkLastOverride(ctx context.Context, tenants int) error {
	for prefix, allowed := range map[string]int64{fmt.Sprint(tenantPrefix, (tenants-1)/10): 1, stoppedPrefix(tenants): 0} {
		load := r.load(bench.Check, 1)
		load.Prefix, load.Checks, load.Callers = prefix, 1, 1
		result, err := bench.Run(ctx, load, r.enforcers[0].conn)
		if err != nil {
			return err
		}
		if result.Allowed != allowed || result.Denied != 1-allowed {
			return errors.Join(fmt.Errorf("of one check for %s0, %d were allowed and %d denied", prefix, result.Allowed, result.Denied), result.Failure)
		}
	}
	return nil
}

// fillAccounts checks more tenants than the enforcer keeps accounts for, and reads its peak memory again.
func (r *rig) fillAccounts(ctx context.Context, tenants int) error {
	load := r.load(bench.Batch, min(tenants, 400_000))
	load.Prefix, load.Spread, load.Checks, load.Duration = tenantPrefix, bench.Sweep, load.Tenants, longestWait
	if _, err := r.send(ctx, load); err != nil {
		return err
	}
	peak, err := r.enforcers[0].peakMegabytes()
	fmt.Printf("| %d | enforcer | after %d of them have called | | | %.0f |\n", tenants, load.Tenants, peak)
	r.target(fmt.Sprintf("the enforcer's peak memory with %d tenants and overrides, and its accounts", tenants), peak, "MB", 1000)
	return err
}
