package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/internal/bench"
	"quotaledger/internal/node"
	"quotaledger/internal/output"
)

func newBenchCommand(s *settings) *cobra.Command {
	load := bench.Default()
	var pids []int
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Put load on an enforcer, or on any Envoy rate limit service",
		Long: `Put load on an enforcer, or on any Envoy rate limit service. The checks are real:
an enforcer records and charges them, so its policy needs a plan for their tenants.

Without --rate the loop is closed: each caller sends as soon as it has its answer.
With it, checks go out on schedule, and latency counts from the time when each was due.
The exit status is 1 if any check got an error in place of an answer.`,
		Example: `  quotaledger bench --pid 4242 --pid 4243
  quotaledger bench --rate 2000 --tenants 10000 --spread zipf --timeout 20ms
  quotaledger bench --api batch --batch-size 100 --callers 8
  quotaledger bench --grpc 127.0.0.1:9081 --domain edge --descriptor 'user={tenant}'`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	flags.StringVar(&s.grpc, "grpc", "", "`HOST:PORT` of the server (default: the config's)")
	flags.StringVar((*string)(&load.API), "api", string(load.API), "envoy, check, batch, stream, or client for single checks through the Go client")
	flags.IntVar(&load.Callers, "callers", load.Callers, "callers in a closed loop")
	flags.IntVar(&load.Rate, "rate", 0, "checks a second, in an open loop")
	flags.DurationVar(&load.Duration, "duration", load.Duration, "how long to send")
	flags.IntVar(&load.Checks, "checks", 0, "stop sooner, after this many checks")
	flags.IntVar(&load.Tenants, "tenants", load.Tenants, "how many tenants")
	flags.StringVar(&load.Prefix, "prefix", load.Prefix, "a tenant's name is this and a number from 0")
	flags.StringVar((*string)(&load.Spread), "spread", string(load.Spread), "how tenants share the checks: uniform, zipf or sweep (in turn)")
	flags.IntVar(&load.BatchSize, "batch-size", load.BatchSize, "checks in one message of batch or stream")
	flags.BoolVar(&load.Headers, "headers", false, "ask for headers in the answers of batch or stream")
	flags.Int32Var(&load.Priority, "priority", 0, "each check's priority; envoy has none")
	flags.DurationVar(&load.Timeout, "timeout", 0, "each call's deadline (default none)")
	flags.StringVar(&load.Domain, "domain", load.Domain, "Envoy's domain")
	flags.StringArrayVar(&load.Descriptors, "descriptor", load.Descriptors, "an Envoy descriptor, as `KEY=VALUE,...`; the value {tenant} stands for the tenant")
	flags.IntSliceVar(&pids, "pid", nil, "`IDS` of the processes whose CPU time to divide by the checks (Linux)")
	format := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := load.Validate(); err != nil {
			return usageError{err}
		}
		c, err := s.config()
		if err != nil {
			return err
		}
		conn, err := node.Dial(c, 0)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		before, err := bench.CPU(pids...)
		if err != nil {
			return err
		}
		result, err := bench.Run(cmd.Context(), load, conn)
		if err != nil {
			return err
		}
		var perCheck output.Cell
		after, err := bench.CPU(pids...)
		if err == nil && len(pids) > 0 && result.Answered() > 0 {
			perCheck = decimalCell(float64((after-before).Microseconds())/float64(result.Answered()), 2)
		}
		millis := func(share float64) output.Cell {
			return decimalCell(float64(result.Latency.Quantile(share))/float64(time.Millisecond), 3)
		}
		rows := output.New(cmd.OutOrStdout(), *format,
			"per_second", "allowed", "denied", "unavailable", "degraded", "failed", "unsent", "p50_ms", "p99_ms", "max_ms", "cpu_us_per_check")
		degraded := output.Int(result.Degraded)
		if load.API == bench.Envoy {
			degraded = output.Cell{}
		}
		rows.Add(decimalCell(result.PerSecond(), 0), output.Int(result.Allowed), output.Int(result.Denied), output.Int(result.Unavailable),
			degraded, output.Int(result.Failed), output.Int(result.Unsent), millis(0.5), millis(0.99), millis(1), perCheck)
		if result.Failed > 0 {
			err = errors.Join(err, fmt.Errorf("%d checks got no answer from %s, such as for: %w", result.Failed, c.GRPC, result.Failure))
		}
		return errors.Join(rows.Close(), err)
	}
	return cmd
}
