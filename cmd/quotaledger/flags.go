package main

import (
	"io"
	"os"
	"os/user"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/billing/books"
	"quotaledger/internal/output"
	"quotaledger/ledger/sheet"
	"quotaledger/policy"
)

// formatFlag gives a command that prints rows its --format.
func formatFlag(cmd *cobra.Command) *output.Format {
	format := output.Table
	cmd.Flags().Var(&format, "format", "how to print rows; json is one object a line")
	completeFlag(cmd, "format", output.Table, output.JSONLines, output.CSV)
	return &format
}

// actorFlag gives a command that changes something its --actor. It wraps RunE, so call it after setting RunE.
func actorFlag(cmd *cobra.Command, actor *string) {
	cmd.Flags().StringVar(actor, "actor", "", "who does it, for the record (default: your user name)")
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *actor = strings.TrimSpace(*actor); *actor == "" {
			*actor = userName()
		}
		if *actor == "" {
			return usagef("your user has no name; say who you are with --actor")
		}
		return run(cmd, args)
	}
}

func userName() string {
	if me, err := user.Current(); err == nil {
		return me.Username
	}
	return os.Getenv("USER")
}

// instantValue is a flag that takes a time or a date, in UTC unless it names a zone.
type instantValue policy.Instant

func (v *instantValue) Set(text string) error {
	at, err := sheet.Calendar{Zone: time.UTC}.Time(text)
	*v = instantValue(policy.InstantOf(at))
	return err
}

func (v *instantValue) String() string {
	if *v == 0 {
		return ""
	}
	return policy.Instant(*v).String()
}

func (*instantValue) Type() string { return "TIME" }

// tenantTimeValue is a flag that takes a time or a date, in a tenant's time zone unless it names one.
type tenantTimeValue string

func (v *tenantTimeValue) Set(text string) error {
	*v = tenantTimeValue(text)
	return new(instantValue).Set(text)
}

func (v *tenantTimeValue) String() string { return string(*v) }

func (*tenantTimeValue) Type() string { return "TIME" }

// selectionFlags gives a command the flags that pick closes and adjustments.
func selectionFlags(cmd *cobra.Command) func() (books.Selection, error) {
	var s books.Selection
	cmd.Flags().StringVar(&s.Tenant, "tenant", "", "only this tenant's")
	cmd.Flags().Var(&s.Month, "period", "only the periods that start in this month, with their adjustments")
	cmd.Flags().Var(&s.Through, "through", "with --period: also those that start in the later months, up to and including this one")
	cmd.Flags().Var((*instantValue)(&s.Posted.Start), "posted-since", "only what was posted at or after this time; without a zone it is UTC")
	cmd.Flags().Var((*instantValue)(&s.Posted.End), "posted-before", "only what was posted before this time; without a zone it is UTC")
	return func() (books.Selection, error) {
		if s.Posted.End != 0 && s.Posted.End <= s.Posted.Start {
			return s, usagef("--posted-before must be later than --posted-since")
		}
		if s.Through != 0 && (s.Month == 0 || s.Through < s.Month) {
			return s, usagef("--through needs a --period that is no later")
		}
		s.Tenant = policy.Normalize(s.Tenant)
		return s, nil
	}
}

// openInput opens the file that an argument names, or standard input for "-".
func openInput(cmd *cobra.Command, name string) (io.ReadCloser, error) {
	if name == "-" {
		return io.NopCloser(cmd.InOrStdin()), nil
	}
	return os.Open(name)
}
