package main

import (
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"quotaledger/internal/api/convert"
	"quotaledger/internal/output"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func newHistoryCommand(s *settings) *cobra.Command {
	request := new(quotaledgerv1.UsageHistoryRequest)
	cmd := &cobra.Command{
		Use:   "history TENANT",
		Short: "Show a tenant's usage over time, by project, endpoint or attribute",
		Long: `Show a tenant's usage of each meter, by hour, day or month on its own calendar. A time without
a zone is the tenant's. Units are money where there is a currency.`,
		Example: `  quotaledger history acme
  quotaledger history acme --from 2026-03-01 --to 2026-04-01 --group-by app,model --format csv`,
		Args: cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	flags.Var((*tenantTimeValue)(&request.From), "from", "the start (default: that of the tenant's month)")
	flags.Var((*tenantTimeValue)(&request.To), "to", "the end, which is not included (default: that of today)")
	flags.StringVar(&request.Step, "step", "day", "hour, day or month")
	completeFlag(cmd, "step", "hour", "day", "month")
	flags.StringSliceVar(&request.GroupBy, "group-by", nil, "app, endpoint, method, or attributes that the policy keeps, as `KEY,...`")
	flags.StringVar(&request.Meter, "meter", "", "show only this meter")
	flags.StringArrayVar(&request.Where, "where", nil, "count only the calls with this `KEY=VALUE`; repeat it for more keys")
	format := formatFlag(cmd)
	cmd.RunE = s.withAPI(func(cmd *cobra.Command, args []string, conn grpc.ClientConnInterface) error {
		request.Tenant = args[0]
		complete := policy.Forever
		found, err := convert.All(func(after string) ([]*quotaledgerv1.UsageRow, string, error) {
			request.After = after
			page, err := quotaledgerv1.NewReportsClient(conn).UsageHistory(cmd.Context(), request)
			complete = min(complete, convert.InstantOr(page.GetCompleteUntil(), 0))
			return page.GetRows(), page.GetNext(), err
		})
		if err != nil {
			return err
		}
		rows := output.New(cmd.OutOrStdout(), *format, "start", "group", "meter", "units", "currency")
		for _, r := range found {
			rows.Add(output.Time(r.GetStart().AsTime()), output.Text(convert.SubjectText(r.GetGroup())), output.Text(r.GetMeter()),
				amountCell(r.GetUnits(), r.GetCurrency()), textOrNull(r.GetCurrency()))
		}
		if complete != 0 {
			defer cmd.PrintErrf("The ledger has every call up to %s.\n", complete.Time().Format(time.RFC3339))
		}
		return rows.Close()
	})
	return cmd
}
