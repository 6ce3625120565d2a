package main

import (
	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func newVoidCommand(s *settings) *cobra.Command {
	v := new(quotaledgerv1.VoidRequest)
	cmd := &cobra.Command{
		Use:   "void (TENANT ID... | --import STREAM) --reason TEXT",
		Short: "Take imported rows or lasting grants out",
		Long: `Take imported rows or lasting grants out, and list the amounts that change. Closed periods get adjustments.
Importing a voided row again adds nothing, except with import --replaces. A corrected row may use its id.
A voided grant is as if it had never been made: what was paid is given back, and what it covered falls to other
grants, then to overage, and then is excess, which is free unless the quota has "excess: bill".`,
		Example: `  quotaledger void acme r-1041 r-1042 --reason "test traffic"
  quotaledger void acme order-813 --reason "the payment failed"
  quotaledger void --import 3k7qv2m4xw6zt5ab --reason "the wrong file" --dry-run`,
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&v.Imports, "import", nil, "void every row of the import that wrote this `STREAM`")
	flags.StringVar(&v.Reason, "reason", "", "why, as `TEXT`")
	flags.BoolVar(&v.DryRun, "dry-run", false, "list the amounts, and record nothing")
	flags.StringVar(&v.Only, "only", "", "what the ids name, `rows|grants`, where they could name either")
	flags.StringVar(&v.Id, "id", "", "an `ID` for the void itself; the same id twice is one void")
	flags.String("key", "", "for a grant, or with --id: key `FILE` with the role tenants (default keys.tenants in the config)")
	format := formatFlag(cmd)
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		switch {
		case len(v.Imports) == 0 && len(args) < 2, len(v.Imports) > 0 && len(args) > 0:
			return usagef("name a tenant and the ids of its rows or grants, or give --import")
		case v.Only != "" && v.Only != "rows" && (v.Only != "grants" || len(v.Imports) > 0):
			return usagef("--only takes rows, or grants if there is no --import")
		case v.Reason == "":
			return usagef("give --reason")
		case len(v.Imports) == 0:
			v.Tenant, v.Ids = args[0], args[1:]
		}
		return nil
	}
	cmd.RunE = s.withAPI(func(cmd *cobra.Command, _ []string, conn grpc.ClientConnInterface) error {
		v.Id = correctionID(cmd, conn, "void", v.GetId(), v.GetDryRun())
		done, err := quotaledgerv1.NewAdjustmentsClient(conn).Void(cmd.Context(), v)
		if err != nil {
			return err
		}
		return showCorrection(cmd, *format, done)
	})
	actorFlag(cmd, new(string))
	return cmd
}
