package main

import (
	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func newRestateCommand(s *settings) *cobra.Command {
	r := new(quotaledgerv1.RestateRequest)
	var keyPath string
	cmd := &cobra.Command{
		Use:   "restate (TENANT --from TIME | --all) --reason TEXT",
		Short: "Rate past usage again, or correct a price",
		Long: `Rate past usage again, under the plans and prices as they are now known, and list the amounts that
change. Closed periods get adjustments. With --release, first record that the plans of that release
govern the span, which corrects a price or supplies a missing one.`,
		Example: `  quotaledger restate acme --from 2026-03-01 --release 7 --reason "overage is 0.05, not 0.50" --dry-run
  quotaledger restate --all --reason "plan changes from before the upgrade"`,
		Args: cobra.MaximumNArgs(1),
	}
	flags := cmd.Flags()
	flags.BoolVar(&r.All, "all", false, "restate every tenant")
	flags.StringVar(&r.From, "from", "", "the `TIME` at which the span starts; without a zone it is the tenant's, or UTC with --all")
	flags.StringVar(&r.To, "to", "", "the `TIME` at which the span ends (default now, or with --release where that release took effect or was replaced)")
	flags.Uint32Var(&r.Release, "release", 0, "the `VERSION` whose plans govern the span")
	flags.StringVar(&r.Id, "id", "", "an `ID` for the restatement; the same id twice is one restatement")
	flags.StringVar(&keyPath, "key", "", "for --release or --id: key `FILE` with the role tenants (default keys.tenants in the config)")
	flags.StringVar(&r.Reason, "reason", "", "why, as `TEXT`")
	flags.BoolVar(&r.DryRun, "dry-run", false, "list the amounts, and record nothing")
	format := formatFlag(cmd)
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		switch {
		case r.All == (len(args) == 1) || !r.All && args[0] == "":
			return usagef("name a tenant, or give --all")
		case r.Reason == "":
			return usagef("give --reason")
		case r.From == "" && (!r.All || r.Release != 0):
			return usagef("give --from; only --all without --release may leave it out")
		case r.Release == 0 && (flags.Changed("release") || keyPath != "" && r.Id == ""):
			return usagef("--release takes a version from 1 on, and --key is only for signing that or an --id")
		case !r.All:
			r.Tenant = args[0]
		}
		return nil
	}
	cmd.RunE = s.withAPI(func(cmd *cobra.Command, _ []string, conn grpc.ClientConnInterface) error {
		r.Id = correctionID(cmd, conn, "restate", r.GetId(), r.GetDryRun())
		done, err := quotaledgerv1.NewAdjustmentsClient(conn).Restate(cmd.Context(), r)
		if err != nil {
			return err
		}
		return showCorrection(cmd, *format, done)
	})
	actorFlag(cmd, new(string))
	return cmd
}
