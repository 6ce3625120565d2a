package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/internal/node"
	"quotaledger/internal/output"
	"quotaledger/policy"
)

var tenantColumns = []string{"tenant", "plan", "status", "timezone", "billing_day", "home", "at"}

func tenantCells(r policy.TenantRecord) []output.Cell {
	return []output.Cell{
		output.Text(r.Tenant), textOrNull(r.Plan), textOrNull(string(r.Status)), textOrNull(r.Timezone),
		countOrNull(uint32(r.BillingDay)), textOrNull(r.Home), output.Time(r.At.Time()),
	}
}

func textOrNull(text string) output.Cell {
	if text == "" {
		return output.Cell{}
	}
	return output.Text(text)
}

func countOrNull(n uint32) output.Cell {
	if n == 0 {
		return output.Cell{}
	}
	return output.Int(n)
}

func newTenantShowCommand(s *settings) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Show a tenant as it is now, or all of its records",
		Example: `  quotaledger tenant show acme
  quotaledger tenant show acme --history`,
		Args: cobra.ExactArgs(1),
	}
	cmd.Flags().BoolVar(&all, "history", false, "list each record, future ones too, with only what it changed")
	format := formatFlag(cmd)
	cmd.RunE = s.withStores(func(cmd *cobra.Command, args []string, stores *node.Stores) error {
		history, _, err := stores.History(cmd.Context())
		if err != nil {
			return err
		}
		records, now := history.Records(args[0]), policy.InstantOf(time.Now())
		if len(records) == 0 {
			return fmt.Errorf("tenant %q has no record; `quotaledger tenant list` shows those that have", args[0])
		}
		if all {
			rows := output.New(cmd.OutOrStdout(), *format, append(tenantColumns, "policy_version")...)
			for _, r := range records {
				rows.Add(append(tenantCells(r), countOrNull(r.Release))...)
			}
			return rows.Close()
		}
		rows := output.New(cmd.OutOrStdout(), *format, tenantColumns...)
		if state, found := history.Tenant(args[0], now); found {
			rows.Add(tenantCells(state)...)
		}
		if last := records[len(records)-1]; last.At > now {
			cmd.PrintErrf("A change is due at %s; --history shows it.\n", last.At)
		}
		return rows.Close()
	})
	return cmd
}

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
		rows := output.New(cmd.OutOrStdout(), *format, tenantColumns...)
		for _, name := range history.Tenants() {
			state, found := history.Tenant(name, now)
			if found && (plan == "" || state.Plan == wanted.Plan) && (status == "" || state.Status == wanted.Status) {
				rows.Add(tenantCells(state)...)
			}
		}
		return rows.Close()
	})
	return cmd
}
