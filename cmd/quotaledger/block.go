package main

import (
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"quotaledger/internal/output"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func newBlockCommand(s *settings) *cobra.Command {
	var f controlFlags
	cmd := &cobra.Command{
		Use:   "block (TENANT | --all) (--match KEY=VALUE... --reason TEXT | --end ID | --list)",
		Short: "Deny the calls of a key, an address or anything else that checks bring",
		Long: `Deny every check that has all the values of --match, with the reason "blocked". The keys are app,
endpoint, method and any attribute. Usage that has happened is still charged.`,
		Example: `  quotaledger block acme --match app=key-7 --reason "the key leaked"
  quotaledger block --all --match ip=203.0.113.9 --expires 2027-03-01 --id scraper --reason "scraping"
  quotaledger block --all --end scraper
  quotaledger block acme --list`,
		Args: cobra.MaximumNArgs(1),
	}
	flags := cmd.Flags()
	all := flags.Bool("all", false, "for every tenant, and for checks that name none")
	pairs := flags.StringArray("match", nil, "a `KEY=VALUE` that a check must have; repeat it for several")
	expires := flags.String("expires", "", "the `TIME` at which it stops, or how long it lasts, as in 2h or 7d; a time without a zone is the tenant's, or UTC with --all (default never)")
	cmd.RunE = s.withAPI(func(cmd *cobra.Command, _ []string, conn grpc.ClientConnInterface) error {
		if *all == (f.tenant != "") {
			return usagef("give either a tenant or --all")
		}
		match, err := readMatch(*pairs)
		if err != nil {
			return err
		}
		ctx, client := cmd.Context(), quotaledgerv1.NewControlsClient(conn)
		return controlCalls[*quotaledgerv1.Block]{
			create: func() (*quotaledgerv1.Block, error) {
				return client.SetBlock(ctx, &quotaledgerv1.BlockRequest{
					Id: f.id, Reason: f.reason, Tenant: f.tenant, Match: match, ExpiresAt: *expires, DryRun: f.dryRun,
				})
			},
			end: func() (*quotaledgerv1.Block, error) { return client.EndBlock(ctx, f.ending()) },
			list: func(after string) ([]*quotaledgerv1.Block, string, error) {
				page, err := client.ListBlocks(ctx, f.page(after))
				return page.GetBlocks(), page.GetNext(), err
			},
			columns: []string{"tenant", "id", "match", "status", "starts_at", "expires_at", "actor", "reason", "ended_at", "ended_by"},
			cells: func(b *quotaledgerv1.Block) []output.Cell {
				return []output.Cell{
					output.Text(b.GetTenant()), output.Text(b.GetId()), matchCell(*f.format, b.GetMatch()), output.Text(b.GetStatus()),
					timestampOrNull(b.GetAt()), timestampOrNull(b.GetExpiresAt()), output.Text(b.GetActor()), output.Text(b.GetReason()),
					timestampOrNull(b.GetEndedAt()), textOrNull(b.GetEndedBy()),
				}
			},
		}.run(cmd, &f)
	})
	f.add(cmd, true, []string{"match", "expires"}, []string{"match"})
	return cmd
}

func readMatch(pairs []string) (map[string]string, error) {
	match := map[string]string{}
	for _, pair := range pairs {
		key, value, found := strings.Cut(pair, "=")
		if !found {
			return nil, usagef("--match: %q is not KEY=VALUE", pair)
		}
		if _, twice := match[key]; twice {
			return nil, usagef("--match: %q is given twice, and no check has two values of it; make a block for each", key)
		}
		match[key] = value
	}
	return match, nil
}
