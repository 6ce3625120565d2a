package main

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/internal/node"
	"quotaledger/policy"
)

func newTenantListCommand(s *settings) *cobra.Command {
	var plan, status string
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the tenants as they are now",
		Example: `  quotaledger tenant list --status suspended
  quotaledger tenant list --plan pro --format csv`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringVar(&plan, "plan", "", "only tenants on the plan `NAME`")
	cmd.Flags().StringVar(&status, "status", "", "only tenants that are `active|suspended|closed`")
	format := formatFlag(cmd)
	cmd.RunE = s.withStores(func(cmd *cobra.Command, _ []string, stores *node.Stores) error {
		wanted := policy.TenantRecord{Tenant: "any", Plan: policy.Normalize(plan), Status: policy.Status(strings.ToLower(status))}
		if err := wanted.Validate(); err != nil {
			return usagef("--%v", err)
		}
		history, _, err := stores.History(cmd.Context())
		if err != nil {
			return err
		}
		now := policy.InstantOf(time.Now())
		var listed []policy.TenantRecord
		for _, name := range history.Tenants() {
			state, found := history.Tenant(name, now)
			if found && (plan == "" || state.Plan == wanted.Plan) && (status == "" || state.Status == wanted.Status) {
				listed = append(listed, state)
			}
		}
		return printTenants(cmd.OutOrStdout(), *format, listed, false)
	})
	return cmd
}
