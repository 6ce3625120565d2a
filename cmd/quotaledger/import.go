package main

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/billing"
	"quotaledger/internal/inforce"
	"quotaledger/internal/node"
	"quotaledger/internal/output"
	"quotaledger/reconcile/importer"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// importFlags are the flags of import that must be parsed before they can become the importer's options.
type importFlags struct {
	importer.Options
	columns                       map[string]string
	attributes, meters, constants []string
	timezone                      string
	wait                          time.Duration
}

func newImportCommand(s *settings) *cobra.Command {
	f := &importFlags{}
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Record usage that no enforcer saw",
		Long: `Record usage that no enforcer saw, and list the amounts that change. FILE is CSV, JSON,
CloudEvents or an access log, plain or gzipped, or - for standard input. Rows have time and
tenant, and may have id, app, endpoint, meter and units (default 1). A bad row imports
nothing, and a row that is known already adds nothing.`,
		Example: `  quotaledger import usage.csv
  quotaledger import export.csv --column tenant=Customer --timezone Europe/Paris --date-order dmy --dry-run
  quotaledger import llm.csv --set tenant=acme --meter requests=calls --meter input_tokens --meter output_tokens
  quotaledger import fixed.csv --replaces 3k7qv2m4xw6zt5ab --reason "the export was wrong"
  quotaledger import --access-log access.log.gz`,
		Args: cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	flags.StringToStringVar(&f.columns, "column", nil, "read a field from a column of another name, as `FIELD=HEADER`")
	flags.StringSliceVar(&f.attributes, "attribute", nil, "read an attribute that limits match on or count by, as `KEY[=HEADER]`")
	flags.StringSliceVar(&f.meters, "meter", nil, "read a meter's units from a column of its own, as `NAME[=COLUMN]`")
	flags.StringArrayVar(&f.constants, "set", nil, "give every row a field, an attribute or the units of a --meter, as `FIELD=VALUE`")
	flags.StringArrayVar(&f.Replaces, "replaces", nil, "put the file in place of the import that wrote this `STREAM`, voided or not")
	flags.StringVar(&f.Reason, "reason", "", "why, as `TEXT`, for the record")
	flags.StringVar(&f.timezone, "timezone", "", "the `ZONE` of times that name none, such as UTC or Europe/Paris")
	flags.Var(&f.Calendar.Order, "date-order", "whether 01/02/2026 starts with the day or the month")
	flags.Var(&f.Decimal, "decimal", "the mark that starts a fraction, where 1,000 could be either")
	flags.BoolVar(&f.AccessLog, "access-log", false, "FILE is a gateway's access log: bill only the calls that it served and no enforcer charged")
	flags.BoolVar(&f.DryRun, "dry-run", false, "check, count and list the amounts, and record nothing")
	flags.DurationVar(&f.wait, "wait", 10*time.Second, "how long to wait for the rows to show in SQL")
	format := formatFlag(cmd)
	cmd.RunE = s.withStores(func(cmd *cobra.Command, args []string, stores *node.Stores) error {
		options, err := f.options()
		if err != nil {
			return err
		}
		file, err := openInput(cmd, args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		biller, err := recordedBiller(cmd, stores)
		if err != nil {
			return err
		}
		if options.Replaces, err = wholeImports(cmd, stores, options.Replaces); err != nil {
			return err
		}
		change := &importChange{void: billing.Void{Imports: options.Replaces, Actor: f.Actor, Reason: f.Reason}, units: map[string]int64{}}
		options.Preview = func(entries iter.Seq2[*ledgerv1.Entry, error]) error {
			return change.add(cmd.Context(), biller, entries)
		}
		options.Void = func() error { return change.writeVoid() }
		im, err := newImporter(cmd.Context(), stores)
		if err != nil {
			return err
		}
		if options.AccessLog {
			defer stores.KeepAwake(cmd.Context())()
		}
		shown := time.Now()
		options.Progress = func(stage string, rows int64) {
			if time.Since(shown) > 2*time.Second {
				shown = time.Now()
				fmt.Fprintf(cmd.ErrOrStderr(), "%s %d rows\n", stage, rows)
			}
		}
		result, err := im.Import(cmd.Context(), file, args[0], options)
		if err != nil {
			return err
		}
		if !im.AwaitRecorded(cmd.Context(), result, f.wait) {
			result.Warnings = append(result.Warnings, "the rows are safe in Kafka, and will show in SQL once a recorder has read them")
		} else if !f.DryRun && result.Imported+int64(change.Rows) > 0 {
			result.Warnings = append(result.Warnings, stores.InForce().Await(cmd.Context(), inforce.Write{Backdated: true})...)
		}
		return showImport(cmd, *format, result, change, f.DryRun)
	})
	actorFlag(cmd, &f.Actor)
	return cmd
}

// importChange is what an import's new rows do, together with the void of those that they replace.
type importChange struct {
	billing.Correction
	void      billing.Void
	writeVoid func() error
	// units are the new rows', by meter.
	units map[string]int64
}

func (c *importChange) add(ctx context.Context, biller *billing.Biller, entries iter.Seq2[*ledgerv1.Entry, error]) error {
	change, err := biller.NewChange(ctx)
	if err != nil {
		return err
	}
	for entry, err := range entries {
		if err == nil {
			err = change.AddEntry(entry)
		}
		if err != nil {
			return err
		}
		for _, amount := range entry.GetImported().GetUsage() {
			c.units[amount.GetMeter()] += amount.GetUnits()
		}
	}
	if len(c.void.Imports) > 0 {
		c.Correction, c.writeVoid, err = change.AddVoid(ctx, c.void)
	} else if c.Effects, err = change.Effects(ctx); err == nil {
		c.Credits, err = change.Credits(ctx)
	}
	return err
}

func showImport(cmd *cobra.Command, format output.Format, result importer.Result, change *importChange, dryRun bool) error {
	printWarnings(cmd, slices.Concat(result.Warnings, change.Warnings))
	rows := output.New(cmd.OutOrStdout(), format, "rows", "imported", "units", "known", "skipped", "dry_run", "voided", "stream")
	rows.Add(output.Int(result.Rows), output.Int(result.Imported), output.Int(result.Units), output.Int(result.Known), output.Int(result.Skipped),
		output.Bool(dryRun), output.Int(result.Voided), output.Text(result.Stream))
	if err := rows.Close(); err != nil {
		return err
	}
	var units []string
	for _, meter := range slices.Sorted(maps.Keys(change.units)) {
		units = append(units, fmt.Sprintf("%d of %q", change.units[meter], meter))
	}
	if len(units) > 0 {
		fmt.Fprintf(cmd.ErrOrStderr(), "New units: %s.\n", strings.Join(units, ", "))
	}
	if len(change.void.Imports) > 0 {
		fmt.Fprintf(cmd.ErrOrStderr(), "Rows that this voids: %d.\n", change.Rows)
	}
	return noteEffects(cmd, change.Effects, change.Credits)
}

// pairs reads the values of a flag as NAME=VALUE. If the value is optional, it is the name by default.
func pairs(flag string, values []string, optional bool) (map[string]string, error) {
	byName := map[string]string{}
	for _, pair := range values {
		name, value, _ := strings.Cut(pair, "=")
		if name, value = strings.TrimSpace(name), strings.TrimSpace(value); optional {
			value = cmp.Or(value, name)
		}
		if name == "" || value == "" {
			return nil, usagef("--%s: write %q as NAME=VALUE", flag, pair)
		}
		if earlier, twice := byName[name]; twice && earlier != value {
			return nil, usagef("--%s gives %s both %q and %q; keep one", flag, name, earlier, value)
		}
		byName[name] = value
	}
	return byName, nil
}

func (f *importFlags) options() (options importer.Options, err error) {
	options = f.Options
	options.Columns = map[importer.Field]string{}
	for name, header := range f.columns {
		field, err := importer.ParseField(name)
		if err != nil {
			return options, usagef("--column: %w", err)
		}
		options.Columns[field] = header
	}
	if options.Attributes, err = pairs("attribute", f.attributes, true); err != nil {
		return options, err
	}
	if options.Meters, err = pairs("meter", f.meters, true); err != nil {
		return options, err
	}
	if options.Constants, err = pairs("set", f.constants, false); err != nil {
		return options, err
	}
	if err := options.Check(); err != nil {
		return options, usagef("%w", err)
	}
	if f.timezone != "" {
		zone, err := time.LoadLocation(f.timezone)
		if err != nil {
			return options, usagef("--timezone: %w", err)
		}
		options.Calendar.Zone = zone
	}
	return options, nil
}

func newImporter(ctx context.Context, stores *node.Stores) (*importer.Importer, error) {
	history, _, err := stores.History(ctx)
	if err != nil {
		return nil, err
	}
	log, err := stores.Kafka(ctx)
	if err != nil {
		return nil, err
	}
	store, err := stores.ClickHouse(ctx)
	return &importer.Importer{History: history, Ledger: store, Log: log, Region: stores.Config.Region, Now: time.Now}, err
}

// wholeImports adds the unfinished runs of the named imports, and says so.
func wholeImports(cmd *cobra.Command, stores *node.Stores, named []string) ([]string, error) {
	store, err := stores.ClickHouse(cmd.Context())
	if err != nil || len(named) == 0 {
		return nil, err
	}
	streams, warnings, err := importer.WholeImports(cmd.Context(), store, named)
	printWarnings(cmd, warnings)
	return streams, err
}
