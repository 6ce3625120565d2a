package main

import (
	"time"

	"github.com/spf13/cobra"

	"quotaledger/internal/balances"
	"quotaledger/internal/credit"
	"quotaledger/internal/node"
	"quotaledger/internal/output"
	"quotaledger/policy"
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
	cmd.RunE = s.withStores(func(cmd *cobra.Command, args []string, stores *node.Stores) error {
		if _, err := recordedBiller(cmd, stores); err != nil {
			return err
		}
		reader, err := stores.Balances(cmd.Context())
		if err != nil {
			return err
		}
		if err := balances.CheckTenant(reader.History, args[0]); err != nil {
			return err
		}
		rows := output.New(cmd.OutOrStdout(), *format, "tenant", "limit_name", "subject", "id", "status", "starts_at", "expires_at",
			"granted", "used", "expired", "left", "currency", "paid", "paid_currency")
		unlisted := 0
		err = reader.Grants(cmd.Context(), policy.Normalize(args[0]), policy.InstantOf(time.Now()), func(g credit.Grant, status balances.Status) {
			switch {
			case *limit != "" && g.Limit != policy.Normalize(*limit):
			case !*all && (status == balances.Future || status == balances.Voided):
				unlisted++
			default:
				rows.Add(grantCells(g, status)...)
			}
		})
		if err != nil {
			return err
		}
		if unlisted > 0 {
			defer cmd.PrintErrf("Grants that are voided or have not begun: %d. --all lists them.\n", unlisted)
		}
		return rows.Close()
	})
	return cmd
}

func grantCells(g credit.Grant, status balances.Status) []output.Cell {
	amount := func(units int64) output.Cell {
		if g.Currency == "" {
			return output.Int(units)
		}
		return output.Money(balances.Amount(units, g.Currency).String())
	}
	var expires, paid output.Cell
	if g.Expires != policy.Forever {
		expires = output.Time(g.Expires.Time())
	}
	if g.Paid != "" {
		paid = output.Money(g.Paid)
	}
	return []output.Cell{
		output.Text(g.Tenant), output.Text(g.Limit), output.Text(g.Subject), output.Text(g.ID), output.Text(string(status)), output.Time(g.At.Time()), expires,
		amount(g.Units), amount(g.Used), amount(g.Expired), amount(g.Left), textOrNull(g.Currency), paid, textOrNull(g.PaidCurrency),
	}
}
