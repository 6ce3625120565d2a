package main

import (
	"slices"

	"github.com/spf13/cobra"

	"quotaledger/internal/config"
	"quotaledger/internal/node"
)

func newServeCommand(s *settings) *cobra.Command {
	var names []string
	cmd := &cobra.Command{
		Use:   "serve --role ROLE[,ROLE] --data DIR",
		Short: "Run roles on the stores in the config",
		Long: `Run roles on the stores in the config. SIGTERM drains the calls in progress,
ships the journal and closes the stream. Trusted keys, callers and OIDC grants are
read again when the config file changes, and on SIGHUP.`,
		Example: `  quotaledger serve --config config.yaml --role enforcer --data /var/lib/quotaledger
  quotaledger serve --config config.yaml --role recorder,reconciler,biller --http 127.0.0.1:9090`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var roles []node.Role
			for _, name := range names {
				if !slices.Contains(node.Roles, node.Role(name)) {
					return usagef("%q is not a role; they are %s", name, node.Roles)
				}
				roles = append(roles, node.Role(name))
			}
			reload := s.reload(config.Default, s.configPath())
			c, err := reload.Load()
			if err != nil {
				return err
			}
			if s.configPath() == "" && s.overlayPath() != "" && len(c.Keys.Trusted) == 0 {
				return usagef("an overlay is named, but no config: pass --config FILE, or set QUOTALEDGER_CONFIG")
			}
			enforces := slices.Contains(roles, node.Enforcer)
			if enforces && c.Data == "" {
				return usagef("an enforcer needs a folder for its journal; name one with --data")
			}
			if c.Data != "" {
				unlock, err := node.LockFolder(c.Data)
				if err != nil {
					return err
				}
				defer unlock()
			}
			// No gateway calls the other roles, so they may share a config, and a machine, with an enforcer.
			// A process with an overlay has addresses of its own, and must listen on those.
			anyPort := !enforces && s.overlayPath() == ""
			n, err := node.New(cmd.Context(), node.Options{
				Config: c, Roles: roles, Logger: newLogger(c.Log), Reload: reload,
				AnyGRPCPort: anyPort && s.grpc == "", AnyHTTPPort: anyPort && s.http == "",
			})
			if err != nil {
				return err
			}
			return n.Run(cmd.Context())
		},
	}
	cmd.Flags().StringSliceVar(&names, "role", nil, "`ROLES` to run: enforcer, recorder, reconciler, biller, signup, api, console")
	_ = cmd.MarkFlagRequired("role")
	completeFlag(cmd, "role", node.Roles...)
	s.serverFlags(cmd, "`DIR` for the snapshot of tenant records, and an enforcer's journal and last good releases")
	return cmd
}

func (s *settings) serverFlags(cmd *cobra.Command, dataHelp string) {
	cmd.Flags().StringVar(&s.data, "data", "", dataHelp)
	cmd.Flags().StringVar(&s.grpc, "grpc", "", "`HOST:PORT` to serve gRPC on (default 127.0.0.1:8081)")
	cmd.Flags().StringVar(&s.http, "http", "", "`HOST:PORT` to serve HTTP on (default 127.0.0.1:8080)")
}
