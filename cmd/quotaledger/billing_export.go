package main

import (
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"quotaledger/billing/books"
	"quotaledger/billing/export"
	"quotaledger/internal/node"
	"quotaledger/internal/output"
)

func newBillingExportCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Write the closed lines and adjustments as CSV, JSON Lines, Parquet, FOCUS or journal lines",
		Long: `Write what was billed. The same selection gives the same bytes until more is posted to it;
--posted-before pins it for good. With --out, the file appears whole or not at all, and its row count,
totals and SHA-256 are printed and saved in FILE` + export.ControlSuffix + `. Without, they go to standard error.`,
		Example: `  quotaledger billing export --period 2026-03 --out march.csv
  quotaledger billing export --format journal --posted-since 2026-04-01 --posted-before 2026-05-01
  quotaledger billing export --format focus --tenant acme --out acme.csv`,
		Args: cobra.NoArgs,
	}
	selection := selectionFlags(cmd)
	name := cmd.Flags().String("format", "", "csv, json (one object a line), parquet, focus or journal (default: by the extension of --out, or csv)")
	path := cmd.Flags().StringP("out", "o", "", "the `FILE` to write (default: standard output)")
	cmd.RunE = s.withStores(func(cmd *cobra.Command, _ []string, stores *node.Stores) (err error) {
		o := export.Options{Format: export.CSV, Company: stores.Config.Billing.Company}
		if o.Selection, err = selection(); err != nil {
			return err
		}
		if *name != "" {
			if o.Format, err = export.ParseFormat(*name); err != nil {
				return usagef("--format: %w", err)
			}
		} else if i := slices.IndexFunc(export.Formats(), func(f export.Format) bool {
			extension, _ := f.File()
			return extension == filepath.Ext(*path)
		}); i >= 0 {
			o.Format = export.Formats()[i]
		}
		store, err := stores.ClickHouse(cmd.Context())
		if err != nil {
			return err
		}
		var control export.Control
		report := cmd.OutOrStdout()
		if *path == "" || *path == "-" {
			report = cmd.ErrOrStderr()
			control, err = export.Write(cmd.Context(), store, cmd.OutOrStdout(), o)
		} else {
			control, err = export.WriteFile(cmd.Context(), store, *path, o)
		}
		if err != nil {
			return err
		}
		if len(control.Totals) == 0 {
			_, err := fmt.Fprintln(report, nothingBilled(o.Selection))
			return err
		}
		return printControl(report, control)
	})
	return cmd
}

// nothingBilled explains an export without rows.
func nothingBilled(s books.Selection) string {
	text := "0 rows: nothing that was selected has been billed. `billing status` says when the next periods close."
	if s.Month != 0 {
		text += "\n--period picks a period by its first month, so for a quarter or a year give the month in which it starts."
	}
	return text
}

func printControl(out io.Writer, c export.Control) error {
	columns := []string{"currency", "rows", "amount"}
	if c.Format == export.Journal {
		columns = append(columns, "debit", "credit")
	}
	rows := output.New(out, output.Table, columns...)
	for _, t := range c.Totals {
		cells := []output.Cell{output.Text(t.Currency), output.Int(t.Rows), output.Money(t.Amount.String())}
		if t.Debit != nil {
			cells = append(cells, output.Money(t.Debit.String()), output.Money(t.Credit.String()))
		}
		rows.Add(cells...)
	}
	if err := rows.Close(); err != nil {
		return err
	}
	_, err := fmt.Fprintf(out, "%d rows, SHA-256 %s\n", c.Rows, c.SHA256)
	return err
}
