package main

import (
	"log/slog"

	"github.com/spf13/cobra"

	"quotaledger/internal/config"
	"quotaledger/internal/node"
)

// withStores returns the RunE of a command that uses the stores in the config. It creates no topic, so
// that a mistyped prefix is an error, and not a second, empty ledger.
func (s *settings) withStores(run func(cmd *cobra.Command, args []string, stores *node.Stores) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := s.config()
		if err != nil {
			return err
		}
		return runOnStores(cmd, args, c, run)
	}
}

func runOnStores(cmd *cobra.Command, args []string, c config.Config, run func(*cobra.Command, []string, *node.Stores) error) error {
	// The informational logs that suit a server would be noise beside a command's answer.
	if c.Log.Level == slog.LevelInfo {
		c.Log.Level = slog.LevelWarn
	}
	stores := &node.Stores{Config: c, Logger: newLogger(c.Log), MustExist: true}
	defer stores.Close()
	return run(cmd, args, stores)
}

// withNewStores is withStores for the commands that publish a policy. They may create the topics,
// because the first release may come before any server has started.
func (s *settings) withNewStores(run func(cmd *cobra.Command, args []string, stores *node.Stores) error) func(*cobra.Command, []string) error {
	return s.withStores(func(cmd *cobra.Command, args []string, stores *node.Stores) error {
		stores.MustExist = false
		return run(cmd, args, stores)
	})
}
