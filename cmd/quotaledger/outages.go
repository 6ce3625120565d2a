package main

import (
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/internal/node"
	"quotaledger/internal/output"
	"quotaledger/policy"
)

func newOutagesCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "outages",
		Short: "List the times when enforcers were without Redis, and what each cost",
		Example: `  quotaledger outages
  quotaledger outages --since 24h --format json`,
		Args: cobra.NoArgs,
	}
	since := cmd.Flags().Duration("since", 0, "list only the outages that still last, or ended within this long")
	format := formatFlag(cmd)
	cmd.RunE = s.withStores(func(cmd *cobra.Command, _ []string, stores *node.Stores) error {
		store, err := stores.ClickHouse(cmd.Context())
		if err != nil {
			return err
		}
		var from policy.Instant
		if *since > 0 {
			from = policy.InstantOf(time.Now().Add(-*since))
		}
		outages, err := store.Outages(cmd.Context(), from)
		if err != nil {
			return err
		}
		rows := output.New(cmd.OutOrStdout(), *format, "started_at", "ended_at", "region", "enforcers", "tenants",
			"degraded_decisions", "admitted", "refused", "approximate", "excess", "repaired_at", "excess_amounts", "ongoing")
		for _, o := range outages {
			var repaired output.Cell
			if o.RepairedAt != nil {
				repaired = output.Time(*o.RepairedAt)
			}
			amounts := []string{}
			for _, currency := range slices.Sorted(maps.Keys(o.ExcessAmounts)) {
				amounts = append(amounts, o.ExcessAmounts[currency]+" "+currency)
			}
			rows.Add(output.Time(o.StartedAt), output.Time(o.EndedAt), output.Text(o.Region), namesCell(*format, o.Enforcers), namesCell(*format, o.Tenants),
				output.Int(o.DegradedDecisions), output.Int(o.Admitted), output.Int(o.Refused), output.Int(o.Approximate), output.Int(o.Excess), repaired, namesCell(*format, amounts),
				output.Bool(o.Ongoing))
		}
		return rows.Close()
	})
	return cmd
}
