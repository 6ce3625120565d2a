package main

import (
	"cmp"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"quotaledger/internal/node"
	"quotaledger/internal/tenants"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func newTenantSetCommand(s *settings) *cobra.Command {
	var record policy.TenantRecord
	var at, id string
	var discount tenants.Discount
	var writer tenantWriter
	cmd := &cobra.Command{
		Use:   "set ID",
		Short: "Sign a tenant up, change its plan, give it a discount, suspend it or close it",
		Long: `Append a dated record to a tenant. What it leaves out stays as it was. The amounts that change
are listed on standard error. A past date restates the usage since then.`,
		Example: `  quotaledger tenant set acme --plan pro --timezone Europe/Paris
  quotaledger tenant set acme --status suspended
  quotaledger tenant set acme --plan free --at 2027-03-01
  quotaledger tenant set acme --discount 10% --expires 2028-01-01 --id deal-41 --reason "two-year contract"
  quotaledger tenant set acme --plan pro --at 2026-03-01 --reason "signed in February" --dry-run`,
		Args: cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	flags.StringVar(&record.Plan, "plan", "", "the plan's `NAME`")
	flags.StringVar(&record.Timezone, "timezone", "", "the IANA `ZONE` that the tenant's days are in")
	flags.IntVar(&record.BillingDay, "billing-day", 0, "the `DAY` of the month on which its months start")
	flags.StringVar((*string)(&record.Status), "status", "", "`active|suspended|closed`")
	flags.StringVar(&record.Home, "home", "", "the `REGION` that decides its limits of scope home, or any")
	flags.StringVar(&discount.Percent, "discount", "", "the `PERCENT` off its fees and usage, such as 10%, within its plan's negotiable; 0% ends a discount")
	flags.StringVar(&discount.Expires, "expires", "", "the `TIME` at which the discount ends (default never)")
	flags.StringVar(&id, "id", "", "an `ID` for the change, which a discount's lines show; the same id twice is one change, even after it was undone")
	flags.StringVar(&at, "at", "", "the `TIME` that the change starts; without a zone it is the tenant's (default now)")
	writer.add(cmd)
	cmd.MarkFlagsOneRequired("plan", "timezone", "billing-day", "status", "home", "discount")
	format := formatFlag(cmd)
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		if err := cmd.ValidateFlagGroups(); err != nil {
			return err
		}
		if flags.Changed("billing-day") && record.BillingDay == 0 {
			return usagef("--billing-day must be from 1 to 31")
		}
		if discount.Percent == "" && (flags.Changed("discount") || discount.Expires != "") {
			return usagef("give --discount a percentage, such as 10%%; --expires belongs to it")
		}
		if flags.Changed("id") && id == "" {
			return usagef("--id is empty")
		}
		if record != (policy.TenantRecord{}) {
			record.ID = id
		}
		if discount.Percent != "" {
			discount.ID = id
		}
		record.Tenant = args[0]
		return nil
	}
	throughAPI := func(cmd *cobra.Command, _ []string, conn grpc.ClientConnInterface) (err error) {
		var answer *quotaledgerv1.Tenant
		if discount.Percent == "" {
			answer, err = setThroughAPI(cmd, conn, record, at, writer)
		} else {
			answer, err = discountThroughAPI(cmd, conn, record, at, discount, writer)
		}
		state, unreadable := recordsOf(answer)
		if err := cmp.Or(err, unreadable); err != nil {
			return err
		}
		return printTenants(cmd.OutOrStdout(), *format, state, nil)
	}
	cmd.RunE = s.withAPIOr(throughAPI, func(cmd *cobra.Command, _ []string, stores *node.Stores) error {
		var held policy.TenantRecord
		changes, err := writer.write(cmd, stores, func(c *tenants.Changes) (err error) {
			held, err = c.Try(record, at, discount)
			return err
		})
		if err != nil {
			return err
		}
		switch {
		case len(changes.Records) == 0 && changes.RepeatsDiscount:
			cmd.PrintErrln("This discount was entered before; nothing was written.")
		case len(changes.Records) == 0:
			noteUnchanged(cmd, record)
		case writer.dryRun:
			cmd.PrintErrln("This was a dry run, and nothing was written.")
		}
		state, _ := changes.History.Tenant(held.Tenant, held.At)
		return printTenants(cmd.OutOrStdout(), *format, []policy.TenantRecord{state}, nil)
	})
	return cmd
}

func noteUnchanged(cmd *cobra.Command, r policy.TenantRecord) {
	if r.ID != "" {
		cmd.PrintErrln("This change was entered before; nothing was written.")
	} else {
		cmd.PrintErrln("The tenant is so already; nothing was written.")
	}
}
