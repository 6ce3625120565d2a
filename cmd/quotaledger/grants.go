package main

import (
	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"quotaledger/internal/api/convert"
	"quotaledger/internal/balances"
	"quotaledger/internal/node"
	"quotaledger/internal/output"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func newGrantsCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "grants TENANT",
		Short: "Show what was granted to a tenant, used, expired and left",
		Long: `Show a tenant's lasting grants and rollover, each account's in the order in which they are drawn.
The amounts are worked out from the ledger now, and do not wait for a biller. They are money
where there is a currency, and otherwise units.`,
		Example: `  quotaledger grants acme
  quotaledger grants acme --limit prepaid --format json`,
		Args: cobra.ExactArgs(1),
	}
	limit := cmd.Flags().String("limit", "", "only the grants to this quota")
	all := cmd.Flags().Bool("all", false, "also list the grants that are voided or have not begun")
	format := formatFlag(cmd)
	list := func(cmd *cobra.Command, args []string, conn grpc.ClientConnInterface) error {
		grants, err := convert.All(func(after string) ([]*quotaledgerv1.Grant, string, error) {
			page, err := quotaledgerv1.NewReportsClient(conn).ListGrants(cmd.Context(), &quotaledgerv1.ListRequest{Tenant: args[0], After: after, PageSize: convert.MaxPageSize})
			return page.GetGrants(), page.GetNext(), err
		})
		if err != nil {
			return err
		}
		rows := output.New(cmd.OutOrStdout(), *format, "tenant", "limit_name", "subject", "id", "status", "starts_at", "expires_at",
			"granted", "used", "expired", "left", "currency", "paid", "paid_currency")
		unlisted := 0
		for _, g := range grants {
			switch status := balances.Status(g.GetStatus()); {
			case *limit != "" && g.GetLimit() != policy.Normalize(*limit):
			case !*all && (status == balances.Future || status == balances.Voided):
				unlisted++
			default:
				rows.Add(grantCells(policy.Normalize(args[0]), g)...)
			}
		}
		if unlisted > 0 {
			defer cmd.PrintErrf("Grants that are voided or have not begun: %d. --all lists them.\n", unlisted)
		}
		return rows.Close()
	}
	cmd.RunE = s.withAPIOr(list, func(cmd *cobra.Command, args []string, stores *node.Stores) error {
		if _, err := recordedBiller(cmd, stores); err != nil {
			return err
		}
		return list(cmd, args, stores.API())
	})
	return cmd
}

func grantCells(tenant string, g *quotaledgerv1.Grant) []output.Cell {
	amount := func(text string) output.Cell { return amountCell(text, g.GetCurrency()) }
	var paid output.Cell
	if g.GetPaid() != "" {
		paid = output.Money(g.GetPaid())
	}
	return []output.Cell{
		output.Text(tenant), output.Text(g.GetLimit()), output.Text(convert.SubjectText(g.GetSubject())), output.Text(g.GetId()), output.Text(g.GetStatus()),
		output.Time(g.GetStartsAt().AsTime()), timestampOrNull(g.GetExpiresAt()),
		amount(g.GetGranted()), amount(g.GetUsed()), amount(g.GetExpired()), amount(g.GetLeft()),
		textOrNull(g.GetCurrency()), paid, textOrNull(g.GetPaidCurrency()),
	}
}
