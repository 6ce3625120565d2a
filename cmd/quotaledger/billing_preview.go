package main

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"quotaledger/internal/output"
	"quotaledger/internal/reports"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func newBillingPreviewCommand(s *settings) *cobra.Command {
	var tenant string
	var at tenantTimeValue
	cmd := &cobra.Command{
		Use:   "preview TENANT",
		Short: "Show what a tenant's open period comes to so far",
		Example: `  quotaledger billing preview acme
  quotaledger billing preview acme --at 2026-03-15 --format json`,
		Args: cobra.MaximumNArgs(1),
	}
	format := formatFlag(cmd)
	cmd.Flags().StringVar(&tenant, "tenant", "", "the tenant, in place of the argument")
	cmd.Flags().Var(&at, "at", "show the period that holds this time; without a zone it is the tenant's (default now)")
	cmd.RunE = s.withAPI(func(cmd *cobra.Command, args []string, conn grpc.ClientConnInterface) error {
		if (len(args) == 0) == (tenant == "") {
			return usagef("name one tenant")
		}
		period, err := quotaledgerv1.NewReportsClient(conn).Preview(cmd.Context(), &quotaledgerv1.PreviewRequest{Tenant: append(args, tenant)[0], At: string(at)})
		if err != nil {
			return err
		}
		preview, err := reports.PreviewOf(period)
		if err != nil {
			return err
		}
		switch *format {
		case output.JSONLines:
			return json.NewEncoder(cmd.OutOrStdout()).Encode(preview)
		case output.Table:
			state := "open"
			if preview.Closed {
				state = "closed; shown with its adjustments"
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%q, %s to %s (%s)\n\n", preview.Tenant, preview.PeriodStart, preview.PeriodEnd, state)
		case output.CSV:
		}
		return printRatedLines(cmd.OutOrStdout(), *format, preview.Lines, preview.Currency)
	})
	return cmd
}
