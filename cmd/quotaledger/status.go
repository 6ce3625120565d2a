package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/internal/node"
	"quotaledger/internal/output"
	"quotaledger/internal/status"
)

func newStatusCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show whether the stores, the policy and the ledger are well",
		Long:  "Show whether the stores, the policy and the ledger are well. It exits with 1 if a part is failing.",
		Example: `  quotaledger status --config config.yaml
  quotaledger status --wait 2m`,
		Args: cobra.NoArgs,
	}
	wait := cmd.Flags().Duration("wait", 0, "first wait up to this long for servers that are starting, and for failing parts")
	format := formatFlag(cmd)
	cmd.RunE = s.withStores(func(cmd *cobra.Command, _ []string, stores *node.Stores) error {
		var findings []status.Finding
		if _, err := pollFor(cmd.Context(), *wait, time.Second, func() (bool, error) {
			findings = status.Look(cmd.Context(), stores, time.Now)
			return status.Started(findings), nil
		}); err != nil {
			return err
		}
		rows := output.New(cmd.OutOrStdout(), *format, "part", "state", "detail")
		var failing error
		for _, finding := range findings {
			rows.Add(output.Text(finding.Part), output.Text(string(finding.State)), output.Text(finding.Detail))
			if finding.State == status.Failing {
				failing = errors.Join(failing, errors.New(finding.Detail))
			}
		}
		return errors.Join(rows.Close(), failing)
	})
	return cmd
}
