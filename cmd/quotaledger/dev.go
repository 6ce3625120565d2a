package main

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"quotaledger/internal/config"
	"quotaledger/internal/dev"
	"quotaledger/internal/node"
)

func newDevCommand(s *settings) *cobra.Command {
	var policyPath string
	cmd := &cobra.Command{
		Use:   "dev --data DIR --policy FILE",
		Short: "Run every role in one process, on embedded stores",
		Long: `Run every role in one process, on embedded stores. The ledger persists in DIR, and
quotas are counted again from it after a restart. The embedded Redis does not, so a
restart empties rates and slots.

--redis, --kafka and --clickhouse each swap in a real one. The policy is published
with throwaway keys, and again whenever the file changes. Every other command
reaches the same stores with --config DIR/config.yaml.`,
		Example: `  quotaledger dev --policy policy.yaml
  quotaledger dev --data ./data --policy policy.yaml --redis redis://127.0.0.1:6379`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := s.devConfig(devFolder)
			if err != nil {
				return err
			}
			options := dev.Options{Config: c, Policy: policyPath, Logger: newLogger(c.Log), Progress: cmd.ErrOrStderr()}
			if path := s.devPath(c.Data); path != "" {
				options.Reload = s.reload(config.Dev, path)
			}
			return dev.Run(cmd.Context(), options, func(ctx context.Context, system *dev.System) error {
				fmt.Fprintf(cmd.OutOrStdout(), "Ready: gRPC on %s, HTTP on %s. Other commands take --config %s\nThe console is at %s\n",
					system.Config.GRPC, system.Config.HTTP, system.ConfigPath, node.ConsoleURL(system.Config))
				<-ctx.Done()
				return nil
			})
		},
	}
	cmd.Flags().StringVar(&policyPath, "policy", "", "policy `FILE` to publish and watch")
	s.serverFlags(cmd, "`DIR` for everything (default "+devFolder+")")
	return cmd
}

// devConfig returns the settings of a command that starts its own stores.
func (s *settings) devConfig(defaultFolder string) (config.Config, error) {
	dir := cmp.Or(s.data, os.Getenv("QUOTALEDGER_DATA"), defaultFolder)
	c, err := s.over(config.Dev(), s.devPath(dir))
	c.Data = cmp.Or(c.Data, dir)
	return c, err
}

// devPath returns the config file that was named, unless an earlier run wrote it: that one names embedded stores that are not running now.
func (s *settings) devPath(dir string) string {
	path := s.namedPath()
	named, _ := os.Stat(path)
	if written, _ := os.Stat(dev.ConfigPath(dir)); os.SameFile(named, written) || path == dev.ConfigPath(dir) {
		return ""
	}
	return path
}
