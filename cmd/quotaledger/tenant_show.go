package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"quotaledger/internal/node"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func newTenantShowCommand(s *settings) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Show a tenant as it is now, or all of its records",
		Example: `  quotaledger tenant show acme
  quotaledger tenant show acme --history`,
		Args: cobra.ExactArgs(1),
	}
	cmd.Flags().BoolVar(&all, "history", false, "list each record, future ones too, with only what it changed, and who made it and why")
	format := formatFlag(cmd)
	throughAPI := func(cmd *cobra.Command, args []string, conn grpc.ClientConnInterface) error {
		known, err := quotaledgerv1.NewTenantsClient(conn).Get(cmd.Context(), &quotaledgerv1.GetTenantRequest{Tenant: args[0]})
		if err != nil {
			return err
		}
		shown := known.GetRecords()
		author := func(row int) (actor, reason string) { return shown[row].GetActor(), shown[row].GetReason() }
		if !all {
			if last := shown[len(shown)-1].GetAt().AsTime(); last.After(time.Now()) {
				cmd.PrintErrf("A change is due at %s; --history shows it.\n", policy.InstantOf(last))
			}
			shown, author = []*quotaledgerv1.Tenant{known.GetCurrent()}, nil
		}
		records, err := recordsOf(shown...)
		if err != nil {
			return err
		}
		return printTenants(cmd.OutOrStdout(), *format, records, author)
	}
	cmd.RunE = s.withAPIOr(throughAPI, func(cmd *cobra.Command, args []string, stores *node.Stores) error {
		history, follower, err := stores.History(cmd.Context())
		if err != nil {
			return err
		}
		records, now := history.Records(args[0]), policy.InstantOf(time.Now())
		if len(records) == 0 {
			return fmt.Errorf("tenant %q has no record; `quotaledger tenant list` shows those that have", args[0])
		}
		if all {
			return printTenants(cmd.OutOrStdout(), *format, records, func(row int) (actor, reason string) { return follower.Author(records[row]) })
		}
		var current []policy.TenantRecord
		if state, found := history.Tenant(args[0], now); found {
			current = append(current, state)
		}
		for _, r := range records {
			if start, waits := history.CalendarStart(r); waits && r.At <= now && start > now {
				cmd.PrintErrf("The time zone and billing day shown start at %s.\n", start)
				break
			}
		}
		if last := records[len(records)-1]; last.At > now {
			cmd.PrintErrf("A change is due at %s; --history shows it.\n", last.At)
		}
		return printTenants(cmd.OutOrStdout(), *format, current, nil)
	})
	return cmd
}
