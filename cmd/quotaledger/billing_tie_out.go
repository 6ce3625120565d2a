package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"quotaledger/billing/sink"
	"quotaledger/billing/tieout"
	"quotaledger/internal/node"
	"quotaledger/internal/output"
	"quotaledger/ledger/money"
)

func newBillingTieOutCommand(s *settings) *cobra.Command {
	var o tieout.Options
	cmd := &cobra.Command{
		Use:   "tie-out --against FILE",
		Short: "Compare the ledger, what was delivered, and a provider's file",
		Long: `List each missing, doubled or differing line with its likely cause, and exit 1 if there is any.
FILE is CSV as a spreadsheet saves it, or JSON Lines, or - for standard input. It needs an amount, and
a line_id to be compared line by line or else a tenant to be compared by totals.`,
		Example: `  quotaledger billing tie-out --against invoiced.csv --period 2026-03
  quotaledger billing tie-out --against invoices.csv --period 2026-03 --column tenant=Kunde --column amount=Netto --decimal comma
  quotaledger billing tie-out --against meter-events.csv --sink stripe`,
		Args: cobra.NoArgs,
	}
	format, selection := formatFlag(cmd), selectionFlags(cmd)
	cmd.Flags().StringVar(&o.Name, "against", "", "the provider's `FILE`")
	name := cmd.Flags().String("sink", "", "the `NAME` of the sink that feeds the provider: expect what it sends, and expect that delivered")
	columns := cmd.Flags().StringToString("column", nil, "read a field from a column of another name, as `FIELD=HEADER`")
	cmd.Flags().Var(&o.Decimal, "decimal", "the mark that starts a fraction, where 1,000 could be either")
	cmd.RunE = s.withStores(func(cmd *cobra.Command, _ []string, stores *node.Stores) (err error) {
		if o.Name == "" {
			return usagef("name the provider's file with --against")
		}
		o.Columns = map[tieout.Field]string{}
		for name, header := range *columns {
			field, err := tieout.ParseField(name)
			if err != nil {
				return usagef("--column: %w", err)
			}
			o.Columns[field] = header
		}
		if o.Selection, err = selection(); err != nil {
			return err
		}
		if *name != "" {
			if o.Sink, err = sink.Named(stores.Config.Billing.Sinks, *name); err != nil {
				return err
			}
		}
		file, err := openInput(cmd, o.Name)
		if err != nil {
			return err
		}
		defer file.Close()
		store, err := stores.ClickHouse(cmd.Context())
		if err != nil {
			return err
		}
		rows := output.New(cmd.OutOrStdout(), *format, "kind", "tenant", "id", "file_lines", "ledger", "file", "currency", "cause")
		summary, err := tieout.Run(cmd.Context(), store, file, o, func(d tieout.Difference) {
			rows.Add(output.Text(string(d.Kind)), output.Text(d.Tenant), output.Text(d.ID), output.Text(strings.Trim(fmt.Sprint(d.Lines), "[]")),
				side(d.Ledger), side(d.File), output.Text(d.Currency), output.Text(d.Cause))
		})
		if err != nil {
			return err
		}
		counts := fmt.Sprintf("%d of the file's %d rows agree", summary.Matched, summary.Rows)
		if summary.Outside > 0 {
			counts += fmt.Sprintf(", and %d are outside the selection", summary.Outside)
		}
		if summary.Differences > 0 {
			return errors.Join(rows.Close(), fmt.Errorf("differences: %d; %s", summary.Differences, counts))
		}
		if *format == output.Table {
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "No differences: %s.\n", counts)
			return err
		}
		return rows.Close()
	})
	return cmd
}

func side(amount *money.Amount) output.Cell {
	if amount == nil {
		return output.Cell{}
	}
	return output.Money(amount.String())
}
