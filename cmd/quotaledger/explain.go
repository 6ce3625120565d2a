package main

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quotaledger/internal/explain"
	"quotaledger/internal/node"
	"quotaledger/internal/output"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func newExplainCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain [TENANT] ID",
		Short: "Say in plain words why a call was allowed or denied, or who entered usage or moved money, and what it was charged",
		Example: `  quotaledger explain 3k7qv2m4xw6zt5ab-42
  quotaledger explain acme order-813
  quotaledger explain wrong-file      # a void of imports, which has no tenant`,
		Args: cobra.RangeArgs(1, 2),
	}
	format := formatFlag(cmd)
	tenant := cmd.Flags().String("tenant", "", "only an entry of this tenant; a tenant's token must name its own")
	tell := func(cmd *cobra.Command, args []string, conn grpc.ClientConnInterface) error {
		d, err := quotaledgerv1.NewReportsClient(conn).GetDecision(cmd.Context(), &quotaledgerv1.GetDecisionRequest{Id: args[len(args)-1], Tenant: *tenant})
		if status.Code(err) == codes.NotFound && *tenant == "" {
			if _, notEntry := explain.ParseID(args[len(args)-1]); notEntry != nil {
				return usagef("%v; for an id of one tenant's, name that tenant first", notEntry)
			}
			return fmt.Errorf("%w, and `quotaledger streams` shows how far its stream has come", err)
		}
		if err != nil {
			return err
		}
		return printExplanation(cmd.OutOrStdout(), *format, d)
	}
	run := s.withAPIOr(tell, func(cmd *cobra.Command, args []string, stores *node.Stores) error {
		conn, err := stores.DecisionsAPI(cmd.Context())
		if err != nil {
			return err
		}
		return tell(cmd, args, conn)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 2 {
			*tenant = args[0]
		}
		return run(cmd, args)
	}
	return cmd
}

func printExplanation(out io.Writer, format output.Format, d *quotaledgerv1.Decision) error {
	switch {
	case format == output.Table:
		for _, line := range d.GetExplanation() {
			fmt.Fprintf(out, "%-11s%s\n", line.GetTopic(), line.GetText())
		}
		return nil
	case format == output.JSONLines && d.GetRecord() != "":
		return json.NewEncoder(out).Encode(json.RawMessage(d.GetRecord()))
	}
	rows := output.New(out, format, "topic", "text")
	for _, line := range d.GetExplanation() {
		rows.Add(output.Text(line.GetTopic()), output.Text(line.GetText()))
	}
	return rows.Close()
}
