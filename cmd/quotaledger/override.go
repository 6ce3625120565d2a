package main

import (
	"context"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"quotaledger/internal/api/convert"
	"quotaledger/internal/output"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// overrideCalls are the calls of the API for overrides, or for budgets, which have the same fields.
type overrideCalls struct {
	set  func(quotaledgerv1.ControlsClient, context.Context, *quotaledgerv1.OverrideRequest, ...grpc.CallOption) (*quotaledgerv1.Override, error)
	end  func(quotaledgerv1.ControlsClient, context.Context, *quotaledgerv1.EndRequest, ...grpc.CallOption) (*quotaledgerv1.Override, error)
	list func(quotaledgerv1.ControlsClient, context.Context, *quotaledgerv1.ListRequest) (page []*quotaledgerv1.Override, next string, err error)
}

func newOverrideCommand(s *settings) *cobra.Command {
	return overrideCalls{
		set: quotaledgerv1.ControlsClient.SetOverride, end: quotaledgerv1.ControlsClient.EndOverride,
		list: func(client quotaledgerv1.ControlsClient, ctx context.Context, r *quotaledgerv1.ListRequest) ([]*quotaledgerv1.Override, string, error) {
			page, err := client.ListOverrides(ctx, r)
			return page.GetOverrides(), page.GetNext(), err
		},
	}.command(s, &cobra.Command{
		Use:   "override TENANT (--limit L --value N --reason TEXT | --end ID | --list)",
		Short: "Give one of a tenant's limits another number, without a release",
		Long: `Lower a limit, or raise it as far as its adjustable allows. An override changes what is admitted,
and never shrinks the allowance that is billed against. It replaces an earlier one for the same account.`,
		Example: `  quotaledger override acme --limit budget --subject app=web --value 250.00 --reason "the customer's own budget"
  quotaledger override acme --limit burst --value 10 --expires 2027-03-01 --id case-81 --reason "a retry storm"
  quotaledger override acme --end case-81
  quotaledger override acme --list`,
	})
}

func newBudgetCommand(s *settings) *cobra.Command {
	return overrideCalls{
		set: quotaledgerv1.ControlsClient.SetBudget, end: quotaledgerv1.ControlsClient.EndBudget,
		list: func(client quotaledgerv1.ControlsClient, ctx context.Context, r *quotaledgerv1.ListRequest) ([]*quotaledgerv1.Override, string, error) {
			page, err := client.ListBudgets(ctx, r)
			return page.GetBudgets(), page.GetNext(), err
		},
	}.command(s, &cobra.Command{
		Use:   "budget TENANT (--limit L --value N --reason TEXT | --end ID | --list)",
		Short: "Set, end or list the caps that a tenant may set for itself",
		Long: `Set a budget on a tenant's behalf, on a quota whose adjustable has "by: tenant". Unlike an override,
the tenant can change or end it. While both are in force, the lower one counts.`,
		Example: `  quotaledger budget acme --limit budget --subject app=web --value 250.00 --id case-82 --reason "asked for by phone"
  quotaledger budget acme --end case-82
  quotaledger budget acme --list`,
	})
}

// command completes a command that has only its help.
func (calls overrideCalls) command(s *settings, cmd *cobra.Command) *cobra.Command {
	var f controlFlags
	cmd.Args = cobra.ExactArgs(1)
	flags := cmd.Flags()
	limit := flags.String("limit", "", "the limit's `NAME`")
	subject := flags.String("subject", "", "one account of a limit with per keys, as `KEY=VALUE,...` (default: each of them)")
	value := flags.String("value", "", "the limit's new number: `N` units, or money on a money meter")
	expires := flags.String("expires", "", "the `TIME` at which it stops, or how long it lasts, as in 2h or 7d; a time without a zone is the tenant's (default never)")
	cmd.RunE = s.withAPI(func(cmd *cobra.Command, _ []string, conn grpc.ClientConnInterface) error {
		ctx, client := cmd.Context(), quotaledgerv1.NewControlsClient(conn)
		return controlCalls[*quotaledgerv1.Override]{
			create: func() (*quotaledgerv1.Override, error) {
				return calls.set(client, ctx, &quotaledgerv1.OverrideRequest{
					Id: f.id, Reason: f.reason, Tenant: f.tenant, Limit: *limit, Subject: convert.SubjectMap(*subject),
					Value: *value, ExpiresAt: *expires, DryRun: f.dryRun,
				})
			},
			end: func() (*quotaledgerv1.Override, error) { return calls.end(client, ctx, f.ending()) },
			list: func(after string) ([]*quotaledgerv1.Override, string, error) {
				return calls.list(client, ctx, f.page(after))
			},
			columns: []string{"tenant", "id", "limit_name", "subject", "value", "currency", "status", "starts_at", "expires_at", "actor", "reason", "ended_at", "ended_by", "note"},
			cells: func(o *quotaledgerv1.Override) []output.Cell {
				return []output.Cell{
					output.Text(o.GetTenant()), output.Text(o.GetId()), output.Text(o.GetLimit()), output.Text(convert.SubjectText(o.GetSubject())),
					amountCell(o.GetValue(), o.GetCurrency()), textOrNull(o.GetCurrency()), output.Text(o.GetStatus()),
					timestampOrNull(o.GetAt()), timestampOrNull(o.GetExpiresAt()), output.Text(o.GetActor()), output.Text(o.GetReason()),
					timestampOrNull(o.GetEndedAt()), textOrNull(o.GetEndedBy()), textOrNull(o.GetNote()),
				}
			},
		}.run(cmd, &f)
	})
	f.add(cmd, true, []string{"limit", "subject", "value", "expires"}, []string{"limit", "value"})
	return cmd
}
