package main

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/internal/node"
	"quotaledger/internal/output"
	"quotaledger/internal/tenants"
	"quotaledger/ledger/release"
	"quotaledger/ledger/sheet"
	"quotaledger/policy"
)

func newTenantSetCommand(s *settings) *cobra.Command {
	var record policy.TenantRecord
	var at, keyPath string
	cmd := &cobra.Command{
		Use:   "set ID",
		Short: "Sign a tenant up, change its plan, suspend it or close it",
		Long:  "Append a dated record to a tenant. What it leaves out stays as it was.",
		Example: `  quotaledger tenant set acme --plan pro --timezone Europe/Paris
  quotaledger tenant set acme --status suspended
  quotaledger tenant set acme --plan free --at 2027-03-01`,
		Args: cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	flags.StringVar(&record.Plan, "plan", "", "the plan's `NAME`")
	flags.StringVar(&record.Timezone, "timezone", "", "the IANA `ZONE` that the tenant's days are in")
	flags.IntVar(&record.BillingDay, "billing-day", 0, "the `DAY` of the month on which its periods start")
	flags.StringVar((*string)(&record.Status), "status", "", "`active|suspended|closed`")
	flags.StringVar(&record.Home, "home", "", "the `REGION` that decides its limits of scope home, or any")
	flags.StringVar(&at, "at", "", "the `TIME` that the change starts; without a zone it is the tenant's (default now)")
	flags.StringVar(&keyPath, "key", "", "key `FILE` with the role tenants (default keys.tenants in the config)")
	cmd.MarkFlagsOneRequired("plan", "timezone", "billing-day", "status", "home")
	format := formatFlag(cmd)
	cmd.RunE = s.withStores(func(cmd *cobra.Command, args []string, stores *node.Stores) error {
		if flags.Changed("billing-day") && record.BillingDay == 0 {
			return usagef("--billing-day must be from 1 to 31")
		}
		record.Tenant = args[0]
		var from policy.Instant
		changes, err := changeTenants(cmd, stores, keyPath, func(c *tenants.Changes) (err error) {
			from, err = c.Add(record, at)
			return err
		})
		if err != nil {
			return err
		}
		if len(changes.Records) == 0 {
			cmd.PrintErrln("The tenant is so already; nothing was written.")
		}
		history, _, err := stores.History(cmd.Context())
		if err != nil {
			return err
		}
		state, _ := history.Tenant(args[0], from)
		rows := output.New(cmd.OutOrStdout(), *format, tenantColumns...)
		rows.Add(tenantCells(state)...)
		return rows.Close()
	})
	return cmd
}

func newTenantLoadCommand(s *settings) *cobra.Command {
	var calendar sheet.Calendar
	var zone, keyPath string
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "load FILE",
		Short: "Set many tenants from CSV or JSON Lines",
		Long: `Set a tenant for each row of FILE. The columns are tenant, and any of plan, timezone,
billing_day, status, home and at. If any row is wrong, nothing is written. Rows that would
change nothing are left out, so loading a file twice is safe.`,
		Example: `  quotaledger tenant load customers.csv --dry-run
  quotaledger tenant load customers.csv --date-order dmy`,
		Args: cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	flags.BoolVar(&dryRun, "dry-run", false, "check the file, list the records that it would write, and write nothing")
	flags.Var(&calendar.Order, "date-order", "whether 01/02/2027 starts with its day or its month")
	flags.StringVar(&zone, "timezone", "", "the `ZONE` of times in the at column that name none (default each tenant's own)")
	flags.StringVar(&keyPath, "key", "", "key `FILE` with the role tenants (default keys.tenants in the config)")
	format := formatFlag(cmd)
	cmd.RunE = s.withStores(func(cmd *cobra.Command, args []string, stores *node.Stores) error {
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		if zone != "" {
			if calendar.Zone, err = time.LoadLocation(zone); err != nil {
				return usagef("unknown --timezone %q; give an IANA name, such as Europe/Paris", zone)
			}
		}
		read := func(c *tenants.Changes) error {
			c.Calendar = calendar
			if err := c.AddFile(file, args[0]); err != nil {
				return fmt.Errorf("nothing was written:\n%w", err)
			}
			return nil
		}
		if !dryRun {
			changes, err := changeTenants(cmd, stores, keyPath, read)
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "Wrote %d records; %d rows change nothing.\n", len(changes.Records), changes.Unchanged)
			}
			return err
		}
		changes, err := collectChanges(cmd, stores, read)
		if err != nil {
			return err
		}
		rows := output.New(cmd.OutOrStdout(), *format, tenantColumns...)
		for _, record := range changes.Records {
			rows.Add(tenantCells(record)...)
		}
		err = rows.Close()
		cmd.PrintErrf("Would write %d records; %d rows change nothing.\n", len(changes.Records), changes.Unchanged)
		return err
	})
	return cmd
}

func collectChanges(cmd *cobra.Command, stores *node.Stores, collect func(*tenants.Changes) error) (*tenants.Changes, error) {
	history, _, err := stores.History(cmd.Context())
	if err != nil {
		return nil, err
	}
	changes := &tenants.Changes{History: history, Now: policy.InstantOf(time.Now())}
	return changes, collect(changes)
}

func changeTenants(cmd *cobra.Command, stores *node.Stores, keyPath string, collect func(*tenants.Changes) error) (*tenants.Changes, error) {
	key, err := signingKey(cmp.Or(keyPath, stores.Config.Keys.Tenants), release.Tenants, "--key")
	if err != nil {
		return nil, err
	}
	log, err := stores.Releases(cmd.Context())
	if err != nil {
		return nil, err
	}
	changes, err := collectChanges(cmd, stores, collect)
	if err != nil {
		return nil, err
	}
	return changes, log.PublishTenants(cmd.Context(), "", key, policy.InstantOf(time.Now()), changes.Records...)
}
