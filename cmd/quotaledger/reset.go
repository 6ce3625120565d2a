package main

import (
	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"quotaledger/internal/api/convert"
	"quotaledger/internal/output"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func newResetCommand(s *settings) *cobra.Command {
	var f controlFlags
	cmd := &cobra.Command{
		Use:   "reset TENANT (--limit L --reason TEXT | --list)",
		Short: "Empty a rate or slots, or give a quota its room back",
		Long: `Empty a rate or slots, or give a quota its room back until its window ends. A reset erases no usage,
and cannot be undone. What it admits beyond the plan's cap is overage if the limit prices overage,
and otherwise included.`,
		Example: `  quotaledger reset acme --limit burst --reason "our outage caused the retries"
  quotaledger reset acme --limit budget --subject app=web --reason "a runaway job" --dry-run
  quotaledger reset acme --list`,
		Args: cobra.ExactArgs(1),
	}
	limit := cmd.Flags().String("limit", "", "the limit's `NAME`")
	subject := cmd.Flags().String("subject", "", "the account of a limit with per keys, as `KEY=VALUE,...`")
	cmd.RunE = s.withAPI(func(cmd *cobra.Command, _ []string, conn grpc.ClientConnInterface) error {
		ctx, client := cmd.Context(), quotaledgerv1.NewControlsClient(conn)
		return controlCalls[*quotaledgerv1.Reset]{
			create: func() (*quotaledgerv1.Reset, error) {
				return client.ResetLimit(ctx, &quotaledgerv1.ResetRequest{
					Id: f.id, Reason: f.reason, Tenant: f.tenant, Limit: *limit, Subject: convert.SubjectMap(*subject), DryRun: f.dryRun,
				})
			},
			list: func(after string) ([]*quotaledgerv1.Reset, string, error) {
				page, err := client.ListResets(ctx, f.page(after))
				return page.GetResets(), page.GetNext(), err
			},
			columns: []string{"tenant", "id", "limit_name", "subject", "room", "currency", "starts_at", "actor", "reason"},
			cells: func(r *quotaledgerv1.Reset) []output.Cell {
				return []output.Cell{
					output.Text(r.GetTenant()), output.Text(r.GetId()), output.Text(r.GetLimit()), output.Text(convert.SubjectText(r.GetSubject())),
					amountCell(r.GetRoom(), r.GetCurrency()), textOrNull(r.GetCurrency()), timestampOrNull(r.GetAt()),
					output.Text(r.GetActor()), output.Text(r.GetReason()),
				}
			},
		}.run(cmd, &f)
	})
	f.add(cmd, false, []string{"limit", "subject"}, []string{"limit"})
	return cmd
}
