package main

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"quotaledger/internal/api/convert"
	"quotaledger/internal/node"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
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
	var wanted policy.TenantRecord
	cmd.PreRunE = func(*cobra.Command, []string) error {
		wanted = policy.TenantRecord{Tenant: "any", Plan: policy.Normalize(plan), Status: policy.Status(strings.ToLower(status))}
		if err := wanted.Validate(); err != nil {
			return usagef("--%v", err)
		}
		return nil
	}
	list := func(states []policy.TenantRecord) error {
		return printTenants(cmd.OutOrStdout(), *format, slices.DeleteFunc(states, func(state policy.TenantRecord) bool {
			return plan != "" && state.Plan != wanted.Plan || status != "" && state.Status != wanted.Status
		}), nil)
	}
	throughAPI := func(cmd *cobra.Command, _ []string, conn grpc.ClientConnInterface) error {
		all, err := convert.All(func(after string) ([]*quotaledgerv1.Tenant, string, error) {
			page, err := quotaledgerv1.NewTenantsClient(conn).List(cmd.Context(), &quotaledgerv1.ListTenantsRequest{After: after})
			return page.GetTenants(), page.GetNext(), err
		})
		states, unreadable := recordsOf(all...)
		if err := cmp.Or(err, unreadable); err != nil {
			return err
		}
		return list(states)
	}
	cmd.RunE = s.withAPIOr(throughAPI, func(cmd *cobra.Command, _ []string, stores *node.Stores) error {
		history, _, err := stores.History(cmd.Context())
		if err != nil {
			return err
		}
		now := policy.InstantOf(time.Now())
		var states []policy.TenantRecord
		for _, name := range history.Tenants() {
			if state, found := history.Tenant(name, now); found {
				states = append(states, state)
			}
		}
		return list(states)
	})
	return cmd
}
