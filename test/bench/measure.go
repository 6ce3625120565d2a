package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"regexp"
	"strconv"
	"time"

	"google.golang.org/grpc"

	"quotaledger/internal/bench"
	"quotaledger/policy"
)

// measurement is one load's result, and what it cost.
type measurement struct {
	*bench.Result
	// front is the CPU of the servers that answer, with their Redis. whole adds the ledger's.
	front, whole time.Duration
	// processes divides whole. It is nil for a server that is not ours.
	processes cpuTimes
	scripts   int64
	seals     float64
	degraded  uint64
}

func (m measurement) perCheck(cpu time.Duration) float64 {
	return float64(cpu.Microseconds()) / float64(m.Answered())
}

// irregular counts the checks that were degraded or refused, which are cheaper than a real answer.
func (m measurement) irregular() int64 { return int64(m.degraded) + m.Unavailable }

func (m measurement) frontPerCheck() float64 { return m.perCheck(m.front) }
func (m measurement) wholePerCheck() float64 { return m.perCheck(m.whole) }
func (m measurement) p50() float64           { return millis(m.Latency.Quantile(0.5)) }
func (m measurement) p99() float64           { return millis(m.Latency.Quantile(0.99)) }

// load is the default load at the suite's length.
func (o options) load(api bench.API, tenants int) bench.Load {
	l := bench.Default()
	l.API, l.Tenants, l.Duration = api, tenants, o.each
	if api == bench.Batch || api == bench.Stream {
		l.Callers = 8
	}
	return l
}

// measureOther runs a load on a server that keeps no ledger.
func measureOther(ctx context.Context, load bench.Load, conn *grpc.ClientConn, pids ...int) (m measurement, err error) {
	before, err := bench.CPU(pids...)
	if err != nil {
		return m, err
	}
	if m.Result, err = bench.Run(ctx, load, conn); err != nil {
		return m, err
	}
	after, err := bench.CPU(pids...)
	m.front, m.whole = after-before, after-before
	if m.Allowed == 0 || m.Allowed != m.Answered() {
		err = errors.Join(err, fmt.Errorf("%s allowed %d of %d checks, and must allow all", conn.Target(), m.Allowed, m.Answered()))
	}
	return m, errors.Join(err, m.Failure)
}

// costs reads what a measurement is the difference of.
func (r *rig) costs() (m measurement, err error) {
	var errs [3]error
	var back metrics
	back, errs[0] = r.back.metrics()
	m.seals = back.value("quotaledger_reconciler_seals_total")
	m.scripts, errs[1] = r.redisFigure("commandstats", "cmdstat_evalsha:calls=")
	m.processes, errs[2] = r.cpu()
	return m, errors.Join(errs[:]...)
}

// spend runs a load. Its costs run on until recorded returns, which waits until the ledger has all of it.
func (r *rig) spend(ctx context.Context, load bench.Load, recorded func(context.Context) error) (measurement, error) {
	before, err := r.costs()
	if err != nil {
		return before, err
	}
	awaitProfiles := r.profile(ctx, load)
	result, err := r.send(ctx, load)
	if err == nil {
		err = recorded(ctx)
	}
	if err != nil {
		return before, err
	}
	after, err := r.costs()
	used := after.processes.since(before.processes)
	return measurement{
		Result: result, front: used.front(), whole: used.whole(), processes: used, scripts: after.scripts - before.scripts, seals: after.seals - before.seals,
	}, errors.Join(err, awaitProfiles())
}

// measure runs a load of checks on the enforcers, and audits it.
func (r *rig) measure(ctx context.Context, load bench.Load) (measurement, error) {
	began := time.Now()
	m, err := r.spend(ctx, load, r.awaitLedger)
	if err != nil {
		return m, err
	}
	m.degraded, err = r.audit(ctx, began, m.Counts)
	log.Printf("%s, %d tenants: %.0f/s, %.2f µs, whole %.2f µs, p99 %.2f ms, %d degraded, %d refused",
		load.API, load.Tenants, m.PerSecond(), m.frontPerCheck(), m.wholePerCheck(), m.p99(), m.degraded, m.Unavailable)
	return m, err
}

func (r *rig) send(ctx context.Context, load bench.Load) (*bench.Result, error) {
	var conns []*grpc.ClientConn
	for _, e := range r.enforcers {
		conns = append(conns, e.conn)
	}
	result, err := bench.Run(ctx, load, conns...)
	if err != nil {
		return nil, err
	}
	if result.Denied > 0 {
		return nil, fmt.Errorf("%d checks were denied, and no limit should bind", result.Denied)
	}
	return result, result.Failure
}

func (r *rig) awaitLedger(ctx context.Context) error {
	now := policy.InstantOf(time.Now())
	return await(ctx, "the ledger is complete", func(ctx context.Context) (bool, error) {
		complete, err := r.ledger.CompleteUpTo(ctx)
		if err != nil || complete >= now {
			return true, err
		}
		// The watermark of a region that rests trails by many seconds.
		return false, r.counters.Wake(ctx)
	})
}

// audit fails unless the decisions since an instant are exactly those that the callers heard. It
// returns how many were degraded.
func (r *rig) audit(ctx context.Context, since time.Time, heard bench.Counts) (degraded uint64, err error) {
	var recorded, allowed, digest uint64
	// An enforcer's clock is Redis's, which is this machine's to within a round trip.
	err = r.ledger.Conn().QueryRow(ctx, `SELECT count(), countIf(allowed), sum(xxHash64(decision_id)), countIf(degraded)
		FROM decisions WHERE time >= fromUnixTimestamp64Micro(toInt64($1))`, since.Add(-100*time.Millisecond).UnixMicro()).
		Scan(&recorded, &allowed, &digest, &degraded)
	if err == nil && (recorded != uint64(heard.Recorded) || allowed != uint64(heard.Allowed) || digest != heard.Digest) {
		err = fmt.Errorf("the callers heard %d decisions, %d of them allowed, with the digest %x; the ledger has %d, %d and %x",
			heard.Recorded, heard.Allowed, heard.Digest, recorded, allowed, digest)
	}
	return degraded, err
}

// redisFigure reads the number that follows a label in a section of INFO.
func (r *rig) redisFigure(section, label string) (int64, error) {
	info, err := r.redis.Do("INFO", section).Text()
	if err != nil {
		return 0, err
	}
	found := regexp.MustCompile(label + `(\d+)`).FindStringSubmatch(info)
	if found == nil {
		return 0, fmt.Errorf("INFO %s has no %s", section, label)
	}
	return strconv.ParseInt(found[1], 10, 64)
}
