package main

import (
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"quotaledger/internal/api"
	"quotaledger/internal/api/convert"
	"quotaledger/internal/output"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// correctionID returns the id of a void, a restatement or a discount. The API needs one, so a command that was given none makes it up.
func correctionID(cmd *cobra.Command, conn grpc.ClientConnInterface, prefix, given string, dryRun bool) string {
	if _, onStores := conn.(*api.Set); onStores || given != "" {
		return given
	}
	id := prefix + "-" + strings.ToLower(rand.Text()[:12])
	if !dryRun {
		cmd.PrintErrf("Its id is %s; if this is cut short, repeat it with --id %[1]s.\n", id)
	}
	return id
}

func printWarnings(cmd *cobra.Command, warnings []string) {
	for _, warning := range warnings {
		cmd.PrintErrln("warning:", warning)
	}
}

// showOutcome writes a write's effects as the command's rows, and the rest to standard error.
func showOutcome(cmd *cobra.Command, format output.Format, outcome *quotaledgerv1.Outcome) error {
	effects, credits, err := convert.Effects(outcome)
	if err != nil {
		return err
	}
	printWarnings(cmd, outcome.GetWarnings())
	if len(effects) > 0 || format != output.Table {
		if err := writeEffects(cmd.OutOrStdout(), format, effects); err != nil {
			return err
		}
	}
	summarizeEffects(cmd, effects, credits)
	return nil
}

func showCorrection(cmd *cobra.Command, format output.Format, done *quotaledgerv1.Correction) error {
	if err := showOutcome(cmd, format, done.GetOutcome()); err != nil {
		return err
	}
	noteStatus(cmd, done)
	return nil
}

// noteStatus says what a write gives away, and what has become of it.
func noteStatus(cmd *cobra.Command, done *quotaledgerv1.Correction) {
	for _, note := range done.GetNotes() {
		cmd.PrintErrln(note)
	}
	switch outcome := done.GetOutcome(); {
	case outcome.GetRepeat() && done.GetStatus() != "pending":
		cmd.PrintErrf("Already recorded %q: %s.\n", done.GetId(), done.GetDescription())
	case outcome.GetDryRun():
		cmd.PrintErrln("This was a dry run, and nothing was recorded.")
	case done.GetStatus() == "pending":
		cmd.PrintErrln(howToApprove(done.GetTenant(), done.GetId()))
	}
}

func howToApprove(tenant, id string) string {
	names := fmt.Sprintf("%q", id)
	if tenant != "" {
		names = fmt.Sprintf("%q %s", tenant, names)
	}
	return "Nothing has changed yet. Another person makes it with: quotaledger approve " + names + " --reason TEXT"
}
