package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"quotaledger/internal/output"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func newSettleCommand(s *settings) *cobra.Command {
	request := &quotaledgerv1.SettleRequest{}
	cmd := &cobra.Command{
		Use:     "settle TICKET",
		Short:   "Replace a reservation's estimate with the real usage, and free its slots",
		Example: `  quotaledger settle "$TICKET" --usage tokens=130`,
		Args:    cobra.ExactArgs(1),
	}
	usageFlag(cmd.Flags(), &request.Usage, "the real amounts, as `METER=UNITS`; a meter left out keeps its estimate")
	cmd.Flags().BoolVar(&request.Estimated, "estimated", false, "the usage is a best guess; it is charged, and marked so in the ledger")
	cmd.Flags().BoolVar(&request.Failed, "failed", false, "the work failed; every reserved quota is refunded whole")
	format := formatFlag(cmd)
	s.withEnforcer(cmd, func(ctx context.Context, args []string, enforcer quotaledgerv1.EnforcerClient) error {
		request.Ticket = args[0]
		answer, err := enforcer.Settle(ctx, request)
		if err != nil {
			return err
		}
		if answer.Unpriced != nil {
			fmt.Fprintf(cmd.ErrOrStderr(), "The call's %q has no price. It is kept and flagged, and the rest is charged.\n", answer.GetUnpriced())
		}
		rows := output.New(cmd.OutOrStdout(), *format, "settled", "reason", "decision_id")
		rows.Add(output.Bool(answer.GetSettled()), output.Text(answer.GetReason()), output.Text(answer.GetDecisionId()))
		return rows.Close()
	})
	return cmd
}
