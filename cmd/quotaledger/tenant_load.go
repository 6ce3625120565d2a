package main

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/internal/node"
	"quotaledger/internal/tenants"
	"quotaledger/ledger/sheet"
)

func newTenantLoadCommand(s *settings) *cobra.Command {
	var calendar sheet.Calendar
	var zone string
	var writer tenantWriter
	cmd := &cobra.Command{
		Use:   "load FILE",
		Short: "Set many tenants from CSV or JSON Lines",
		Long: `Set a tenant for each row of FILE. The columns are tenant, and any of plan, timezone,
billing_day, status, home, at, discount, discount_expires_at and discount_id. If any row is
wrong, nothing is written. Rows that would change nothing are left out, so loading a file twice
is safe. The amounts that change are listed on standard error.`,
		Example: `  quotaledger tenant load customers.csv --dry-run
  quotaledger tenant load customers.csv --date-order dmy`,
		Args: cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	flags.Var(&calendar.Order, "date-order", "whether 01/02/2027 starts with its day or its month")
	flags.StringVar(&zone, "timezone", "", "the `ZONE` of times in the at column that name none (default each tenant's own)")
	writer.add(cmd)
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
		changes, err := writer.write(cmd, stores, func(c *tenants.Changes) error {
			c.Calendar = calendar
			if err := c.AddFile(file, args[0]); err != nil {
				return fmt.Errorf("nothing was written:\n%w", err)
			}
			return nil
		})
		if err != nil {
			return err
		}
		if !writer.dryRun {
			fmt.Fprintf(cmd.OutOrStdout(), "Wrote %d records; %d rows change nothing.\n", len(changes.Records), changes.Unchanged)
			return nil
		}
		err = printTenants(cmd.OutOrStdout(), *format, changes.Records, nil)
		cmd.PrintErrf("Would write %d records; %d rows change nothing.\n", len(changes.Records), changes.Unchanged)
		return err
	})
	return cmd
}
