package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/prometheus/procfs"

	"quotaledger/internal/bench"
	"quotaledger/internal/config"
	"quotaledger/test/servers"
)

// idlePolicy has an alert, so that the biller has something to watch.
const idlePolicy = `
default_plan: bench
plans:
  bench:
    limits:
      rate: {rate: 100/second}
      daily: {quota: 1000000/day, alerts: [80]}
`

const (
	// idleWarm lets a new system begin to rest.
	idleWarm = 15 * time.Second
	// idleSpan is a whole number of rests, and of the jobs that run each minute.
	idleSpan = 2 * time.Minute
)

// idler is a process, and what it uses.
type idler struct {
	name string
	pid  int
	// cores and gigabytes are rates: the second is of bytes written in a day.
	cores, gigabytes float64
}

// measureIdle leaves two systems without traffic, side by side: `dev` on the default timers, and separate processes.
func measureIdle(ctx context.Context, o options) error {
	o.roles = "recorder,reconciler,biller,api,console"
	return withRig(ctx, o, idlePolicy, func(r *rig) error {
		dev, err := r.startDev()
		if err != nil {
			return err
		}
		engine, err := childOf(dev.PID())
		if err != nil {
			return err
		}
		all := []idler{
			{name: "`dev`: every role, Redis and Kafka", pid: dev.PID()}, {name: "`dev`: ClickHouse", pid: engine},
			{name: "an enforcer", pid: r.enforcers[0].PID()}, {name: "the other roles", pid: r.back.PID()},
			{name: "Redis", pid: r.redis.PID()}, {name: "Kafka", pid: r.kafka.PID()}, {name: "ClickHouse", pid: r.clickHouse.ClickHouse.PID()},
		}
		if err := watchIdlers(ctx, all, cmp.Or(o.warm, idleWarm), cmp.Or(o.span, idleSpan)); err != nil {
			return err
		}
		header("process", "cores", "GB written a day")
		for _, p := range all {
			fmt.Printf("| %s | %.4f | %.2f |\n", p.name, p.cores, p.gigabytes)
		}
		written := all[0].gigabytes + all[1].gigabytes
		if written == 0 {
			fmt.Println("\nThe temporary folder is in memory, where writes are not counted. Point TMPDIR at a disk.")
			written = noFigure
		}
		o.target("idle `dev`: CPU", all[0].cores+all[1].cores, "cores", 0.05)
		o.target("idle `dev`: written", written, "GB a day", 2)
		return nil
	})
}

func (r *rig) startDev() (*server, error) {
	settings, policy := filepath.Join(r.dir, "dev.yaml"), filepath.Join(r.dir, "idle.yaml")
	c := config.Default()
	timers := fmt.Appendf(nil, "recorder: {abandon_after: %s, linger: %s}\nreconciler: {raise_every: %s, seal_every: %s}\nbilling: {schedule: %q}\n",
		c.Recorder.AbandonAfter, c.Recorder.Linger, c.Reconciler.RaiseEvery, c.Reconciler.SealEvery, c.Billing.Schedule)
	if err := errors.Join(os.WriteFile(settings, timers, 0o600), os.WriteFile(policy, []byte(idlePolicy), 0o600)); err != nil {
		return nil, err
	}
	return r.launch("dev", func(s *server, address string) {
		s.Args = []string{r.binary, "dev", "--config", settings, "--policy", policy, "--data", filepath.Join(r.dir, "dev"), "--grpc", address, "--http", s.web}
		s.Ready = servers.Answers("http://" + s.web + "/readyz")
	})
}

func childOf(parent int) (int, error) {
	processes, err := procfs.AllProcs()
	for _, p := range processes {
		// One that has ended meanwhile has no stat.
		if stat, err := p.Stat(); err == nil && stat.PPID == parent {
			return p.PID, nil
		}
	}
	return 0, cmp.Or(err, fmt.Errorf("process %d has no child", parent))
}

// watchIdlers fills in what each process uses during the span. It asks none of them anything.
func watchIdlers(ctx context.Context, all []idler, warm, span time.Duration) error {
	// The totals are taken off at the start of the span, and added at its end.
	for _, step := range []struct {
		wait time.Duration
		sign float64
	}{{warm, -1}, {span, 1}} {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(step.wait):
		}
		for i := range all {
			cpu, cpuErr := bench.CPU(all[i].pid)
			written, err := bytesWritten(all[i].pid)
			if err = errors.Join(cpuErr, err); err != nil {
				return err
			}
			all[i].cores += step.sign * cpu.Seconds() / span.Seconds()
			all[i].gigabytes += step.sign * float64(written) / 1e9 * 24 / span.Hours()
		}
	}
	return nil
}

// bytesWritten counts the pages that a process has made the kernel write to a disk.
func bytesWritten(pid int) (uint64, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	io, err := process.IO()
	return io.WriteBytes, err
}
