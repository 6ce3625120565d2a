package main

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"quotaledger/internal/output"
	"quotaledger/ledger/money"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func newUsageCommand(s *settings) *cobra.Command {
	request := &quotaledgerv1.UsageRequest{}
	cmd := &cobra.Command{
		Use:   "usage TENANT",
		Short: "Show a tenant's quotas in their current windows",
		Long: `Show a tenant's quotas in their current windows, as Redis counts them. Units that
enforcers hold in leases count as used for up to a second; the statements view is exact.
The column limit is the cap, with top-ups, credit, borrowing, overage, overrides and resets
counted in, and remaining is what is left of it.`,
		Example: `  quotaledger usage acme
  quotaledger usage acme --app billing --format json`,
		Args: cobra.MaximumNArgs(1),
	}
	flags := cmd.Flags()
	flags.StringVar(&request.Tenant, "tenant", "", "the tenant, in place of the argument")
	flags.StringVar(&request.App, "app", "", "the app, for quotas that count per app")
	flags.StringVar(&request.Endpoint, "endpoint", "", "the endpoint, for quotas that count per endpoint")
	flags.StringToStringVar(&request.Attributes, "attribute", nil, "`KEY=VALUE`, for quotas that count per attribute")
	format := formatFlag(cmd)
	s.withEnforcer(cmd, func(ctx context.Context, args []string, enforcer quotaledgerv1.EnforcerClient) error {
		if len(args) > 0 {
			request.Tenant = args[0]
		}
		if request.GetTenant() == "" {
			return usagef("name a tenant")
		}
		answer, err := enforcer.Usage(ctx, request)
		if err != nil {
			return err
		}
		if answer.GetDegraded() {
			fmt.Fprintln(cmd.ErrOrStderr(), "Redis does not answer, or has not been proven since it restarted, so these counts may be low.")
		}
		return printUsage(cmd.OutOrStdout(), *format, answer)
	})
	return cmd
}

// printUsage shows a quota on a money meter in money, and adds columns for the currency and for credit if a quota has either.
// The cap is the last column, so that scripts find the others in their places.
func printUsage(out io.Writer, format output.Format, answer *quotaledgerv1.UsageResponse) error {
	columns := []string{
		"tenant", "plan", "limit_name", "subject", "meter", "window_start", "window_end",
		"quota", "used", "remaining", "included", "borrowed", "overage", "excess",
	}
	if slices.ContainsFunc(answer.GetLimits(), func(q *quotaledgerv1.QuotaUsage) bool { return q.Currency != nil || q.Credit != nil }) {
		columns = append(columns, "credit", "currency")
	}
	rows := output.New(out, format, append(columns, "limit")...)
	for _, q := range answer.GetLimits() {
		count, unlimited := output.Int[int64], q.GetLimit() >= policy.Unbounded
		if q.Currency != nil {
			count = func(units int64) output.Cell {
				return output.Money(money.OfBillionths(units, q.GetCurrency()).String())
			}
			unlimited = q.LimitAmount == nil
		}
		remaining, limit := count(q.GetRemaining()), count(q.GetLimit())
		if format == output.Table && unlimited {
			remaining, limit = output.Text("unlimited"), output.Text("unlimited")
		}
		cells := []output.Cell{
			output.Text(answer.GetTenant()), output.Text(answer.GetPlan()), output.Text(q.GetName()), output.Text(q.GetSubject()),
			output.Text(q.GetMeter()), output.Time(q.GetWindowStart().AsTime()), timestampOrNull(q.GetWindowEnd()), count(q.GetQuota()), count(q.GetUsed()), remaining,
			count(q.GetIncluded()), count(q.GetBorrowed()), count(q.GetOverage()), count(q.GetExcess()), count(q.GetCredit()), output.Text(q.GetCurrency()),
		}
		rows.Add(append(cells[:len(columns)], limit)...)
	}
	return rows.Close()
}
