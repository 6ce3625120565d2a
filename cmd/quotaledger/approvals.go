package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"quotaledger/internal/api/convert"
	"quotaledger/internal/output"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func newApprovalsCommand(s *settings) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "approvals [TENANT]",
		Short: "List the writes that wait for a second person",
		Example: `  quotaledger approvals
  quotaledger approvals acme --history`,
		Args: cobra.MaximumNArgs(1),
	}
	cmd.Flags().BoolVar(&all, "history", false, "also list those that were made, were rejected or have expired")
	format := formatFlag(cmd)
	cmd.RunE = s.withAPI(func(cmd *cobra.Command, args []string, conn grpc.ClientConnInterface) error {
		request := &quotaledgerv1.ListRequest{PageSize: convert.MaxPageSize}
		if len(args) > 0 {
			request.Tenant = args[0]
		}
		approvals, err := convert.All(func(after string) ([]*quotaledgerv1.Approval, string, error) {
			request.After = after
			page, err := quotaledgerv1.NewAdjustmentsClient(conn).ListApprovals(cmd.Context(), request)
			return page.GetApprovals(), page.GetNext(), err
		})
		if err != nil {
			return err
		}
		rows := output.New(cmd.OutOrStdout(), *format, "tenant", "id", "status", "worth", "description", "actor", "reason", "asked_at", "expires_at", "approver")
		for _, a := range approvals {
			if all || a.GetStatus() == "pending" || a.GetStatus() == "begun" {
				rows.Add(textOrNull(a.GetTenant()), output.Text(a.GetId()), output.Text(a.GetStatus()), output.Text(a.GetWorth()), output.Text(a.GetDescription()),
					output.Text(a.GetActor()), output.Text(a.GetReason()), output.Time(a.GetAskedAt().AsTime()), output.Time(a.GetExpiresAt().AsTime()), textOrNull(a.GetApprover()))
			}
		}
		return rows.Close()
	})
	return cmd
}

func newApproveCommand(s *settings) *cobra.Command {
	r := new(quotaledgerv1.ApproveRequest)
	cmd := &cobra.Command{
		Use:   "approve [TENANT] ID --reason TEXT",
		Short: "Make a write that another person asked for, or reject it",
		Long: `Make a write that waits for a second person, under both names, and list the amounts that change.
A void of imports and a restatement of all tenants have no TENANT.`,
		Example: `  quotaledger approve acme case-90 --reason "agreed with finance" --dry-run
  quotaledger approve acme case-91 --reason "too much" --reject`,
		Args: cobra.RangeArgs(1, 2),
	}
	flags := cmd.Flags()
	flags.StringVar(&r.Reason, "reason", "", "why, as `TEXT`")
	flags.BoolVar(&r.Reject, "reject", false, "reject the write, or withdraw your own")
	flags.BoolVar(&r.DryRun, "dry-run", false, "list the amounts as they would be now, and decide nothing")
	flags.String("key", "", "key `FILE` with the role tenants (default keys.tenants in the config)")
	format := formatFlag(cmd)
	cmd.RunE = s.withAPI(func(cmd *cobra.Command, args []string, conn grpc.ClientConnInterface) error {
		if r.Id = args[len(args)-1]; len(args) == 2 {
			r.Tenant = args[0]
		}
		done, err := quotaledgerv1.NewAdjustmentsClient(conn).Approve(cmd.Context(), r)
		if err != nil {
			return err
		}
		if !r.GetReject() && !done.GetOutcome().GetRepeat() {
			if err := showOutcome(cmd, *format, done.GetOutcome()); err != nil {
				return err
			}
		} else {
			printWarnings(cmd, done.GetOutcome().GetWarnings())
		}
		result := fmt.Sprintf("%q, %s, is %s.", done.GetId(), done.GetDescription(), done.GetStatus())
		if r.GetDryRun() {
			result += " This was a dry run, and nothing was decided."
		}
		cmd.PrintErrln(result)
		return nil
	})
	actorFlag(cmd, new(string))
	return cmd
}
