package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"quotaledger/internal/demo"
	"quotaledger/internal/dev"
	"quotaledger/internal/node"
)

func newDemoCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run dev, and a guided tour of the main job",
		Long: `Run dev, and a guided tour of the main job: import a month, enforce live traffic, lose
Redis, heal it, bill, sell prepaid credit, and verify. On a terminal it then keeps serving.`,
		Example: `  quotaledger demo
  quotaledger demo --data ./demo`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			scratch, err := os.MkdirTemp("", "quotaledger-demo-")
			if err != nil {
				return err
			}
			defer func() { _ = os.RemoveAll(scratch) }()
			c, err := s.devConfig(scratch)
			if err != nil {
				return err
			}
			// This comes before anything starts, because the shell may name a deployment's config.
			if c.Redis != "" {
				return errors.New("the demo takes Redis away, so it needs its own; leave out --redis, and any config, overlay or variable that names one")
			}
			if files, _ := os.ReadDir(c.Data); len(files) > 0 {
				return usagef("the demo starts from nothing, and %s is not empty", c.Data)
			}
			policyPath := filepath.Join(c.Data, "policy.yaml")
			if err := os.MkdirAll(c.Data, 0o700); err != nil {
				return err
			}
			if err := os.WriteFile(policyPath, demo.Policy, 0o600); err != nil {
				return err
			}
			// The demo explains its outage itself, so the servers' warnings about it are left out.
			if c.Log.Level == slog.LevelInfo {
				c.Log.Level = slog.LevelError
			}
			fmt.Fprintln(cmd.OutOrStdout(), "Starting embedded Redis, Kafka and ClickHouse, and every role, in", c.Data)
			options := dev.Options{Config: c, Policy: policyPath, AnyPort: true, Logger: newLogger(c.Log), Progress: cmd.ErrOrStderr()}
			return dev.Run(cmd.Context(), options, func(ctx context.Context, system *dev.System) error {
				return tour(ctx, cmd.OutOrStdout(), system, policyPath)
			})
		},
	}
	s.serverFlags(cmd, "an empty `DIR` to keep the demo's data in (default: a temporary one)")
	return cmd
}

func tour(ctx context.Context, out io.Writer, system *dev.System, policyPath string) error {
	command := func(ctx context.Context, out io.Writer, args ...string) error {
		root := newRoot()
		root.SetOut(out)
		root.SetArgs(append(args, "--config", system.ConfigPath))
		return root.ExecuteContext(ctx)
	}
	console := node.ConsoleURL(system.Config)
	fmt.Fprintln(out, "While it runs, the console is at", console)
	if err := (&demo.Tour{System: system, Out: out, Command: command, Now: time.Now()}).Run(ctx); err != nil {
		return err
	}
	if !term.IsTerminal(int(os.Stdout.Fd())) {
		return nil
	}
	fmt.Fprintf(out, `
Still serving; Ctrl-C stops it. The console is at %s

In another terminal, try:

  curl -s http://%s/v1/check -d '{"tenant": "acme", "method": "GET", "path": "/search"}'

  export QUOTALEDGER_CONFIG=%s
  %s sql "SELECT time, tenant, allowed, reason FROM decisions ORDER BY time DESC LIMIT 5"

Saving %s publishes it.
`, console, system.Config.HTTP, system.ConfigPath, os.Args[0], policyPath)
	<-ctx.Done()
	return nil
}
