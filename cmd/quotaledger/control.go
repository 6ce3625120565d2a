package main

import (
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"quotaledger/internal/api/convert"
	"quotaledger/internal/output"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// controlFlags are what the commands override, budget, block and reset share.
type controlFlags struct {
	tenant, id, reason string
	// end is the id of the control to end.
	end          string
	list, dryRun bool
	format       *output.Format
}

// add gives a command the flags. making names its own flags for a new control, and needed those of them that one must have.
// Call it after setting RunE.
func (f *controlFlags) add(cmd *cobra.Command, canEnd bool, making, needed []string) {
	kind, flags := cmd.Name(), cmd.Flags()
	flags.StringVar(&f.id, "id", "", "names the "+kind+" among the tenant's; the same id twice is one "+kind+" (default: a new one)")
	flags.StringVar(&f.reason, "reason", "", "why it is done")
	flags.BoolVar(&f.list, "list", false, "list the "+kind+"s, past ones too, latest first")
	flags.BoolVar(&f.dryRun, "dry-run", false, "check it, and write nothing")
	flags.String("key", "", "key `FILE` with the role tenants (default keys.tenants in the config)")
	if canEnd {
		flags.StringVar(&f.end, "end", "", "end the "+kind+" with this `ID`")
	}
	f.format = formatFlag(cmd)
	actorFlag(cmd, new(string))
	making = append(making, "id")
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			if f.tenant = args[0]; strings.TrimSpace(f.tenant) == "" {
				return usagef("the tenant is empty")
			}
		}
		switch {
		case flags.Changed("end") && f.end == "":
			return usagef("--end needs the id of the %s", kind)
		case f.list:
			return refuseFlags(flags, "--list", append(making, "end", "reason", "dry-run"))
		case f.end != "":
			return refuseFlags(flags, "--end", making)
		}
		for _, name := range append(needed, "reason") {
			if !flags.Changed(name) {
				return usagef("a new %s needs --%s", kind, name)
			}
		}
		if !flags.Changed("id") {
			f.id = time.Now().UTC().Format("20060102-150405-") + strings.ToLower(rand.Text()[:4])
		}
		return nil
	}
}

func refuseFlags(flags *pflag.FlagSet, with string, names []string) error {
	if i := slices.IndexFunc(names, flags.Changed); i >= 0 {
		return usagef("--%s does not go with %s", names[i], with)
	}
	return nil
}

func (f *controlFlags) ending() *quotaledgerv1.EndRequest {
	return &quotaledgerv1.EndRequest{Id: f.end, Tenant: f.tenant, Reason: f.reason, DryRun: f.dryRun}
}

func (f *controlFlags) page(after string) *quotaledgerv1.ListRequest {
	return &quotaledgerv1.ListRequest{Tenant: f.tenant, After: after, PageSize: convert.MaxPageSize}
}

// controlCalls are the calls of the API for one kind of control, and how its answers are printed.
type controlCalls[Control interface{ GetOutcome() *quotaledgerv1.Outcome }] struct {
	create, end func() (Control, error)
	list        func(after string) (page []Control, next string, err error)
	columns     []string
	cells       func(Control) []output.Cell
}

// run makes the call that the flags ask for. The rows go to standard output, and all else to standard error.
func (c controlCalls[Control]) run(cmd *cobra.Command, f *controlFlags) (err error) {
	all := make([]Control, 1)
	switch {
	case f.list:
		all, err = convert.All(c.list)
	case f.end != "":
		all[0], err = c.end()
	default:
		all[0], err = c.create()
	}
	if err != nil {
		return err
	}
	rows := output.New(cmd.OutOrStdout(), *f.format, c.columns...)
	for _, control := range all {
		rows.Add(c.cells(control)...)
		printWarnings(cmd, control.GetOutcome().GetWarnings())
		if control.GetOutcome().GetRepeat() {
			cmd.PrintErrln("This was done before; nothing was written.")
		} else if control.GetOutcome().GetDryRun() {
			cmd.PrintErrln("This was a dry run, and nothing was written.")
		}
	}
	return rows.Close()
}

// matchCell is an object in JSON, and otherwise as a subject is written.
func matchCell(format output.Format, match map[string]string) output.Cell {
	if format != output.JSONLines {
		return output.Text(convert.SubjectText(match))
	}
	if match == nil {
		match = map[string]string{}
	}
	encoded, _ := json.Marshal(match) // Strings always encode.
	return output.JSON(encoded)
}
