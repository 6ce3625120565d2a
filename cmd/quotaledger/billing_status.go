package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"quotaledger/internal/node"
	"quotaledger/internal/output"
)

func newBillingStatusCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show when the next periods close, and what holds a close up",
		Example: `  quotaledger billing status
  quotaledger billing status --tenant acme`,
		Args: cobra.NoArgs,
	}
	format := formatFlag(cmd)
	tenant := cmd.Flags().String("tenant", "", "only this tenant's next period")
	cmd.RunE = s.withStores(func(cmd *cobra.Command, _ []string, stores *node.Stores) error {
		biller, err := stores.Biller(cmd.Context())
		if err != nil {
			return err
		}
		standings, err := biller.Status(cmd.Context(), *tenant)
		if err != nil {
			return err
		}
		if *tenant != "" && len(standings) == 0 {
			return fmt.Errorf("tenant %q has no record and no usage left to bill", *tenant)
		}
		rows := output.New(cmd.OutOrStdout(), *format, "period_end", "tenants", "state", "held_by")
		for _, s := range standings {
			rows.Add(output.Time(s.PeriodEnd.Time()), output.Int(s.Tenants), output.Text(string(s.State)), output.Text(strings.Join(s.Reasons, "; ")))
		}
		return rows.Close()
	})
	return cmd
}
