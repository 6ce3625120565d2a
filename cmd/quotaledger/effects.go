package main

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/billing"
	"quotaledger/internal/amounts"
	"quotaledger/internal/balances"
	"quotaledger/internal/node"
	"quotaledger/internal/output"
	"quotaledger/ledger/recorder"
)

// recordedWait is how long a command that shows amounts waits for ClickHouse to catch up with Kafka.
const recordedWait = 5 * time.Second

// recordedBiller returns a biller whose ledger has all that was sent before the command began, or else warns.
func recordedBiller(cmd *cobra.Command, stores *node.Stores) (*billing.Biller, error) {
	ctx := cmd.Context()
	store, err := stores.ClickHouse(ctx)
	if err != nil {
		return nil, err
	}
	log, err := stores.Kafka(ctx)
	if err != nil {
		return nil, err
	}
	offsets, err := recorder.NewOffsets(ctx, log.Config(), store)
	if err != nil {
		return nil, err
	}
	defer offsets.Close()
	caughtUp, err := offsets.Await(ctx, recordedWait)
	if err != nil {
		return nil, err
	}
	if !caughtUp {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning: the recorders are behind, so the amounts leave out the latest entries")
	}
	return stores.Biller(ctx)
}

// effectsOf returns what the change that add makes would do to the bills and to credit.
func effectsOf(cmd *cobra.Command, stores *node.Stores, warn func(format string, args ...any), add func(*billing.Change) error) ([]billing.Effect, []billing.CreditEffect, error) {
	biller, err := recordedBiller(cmd, stores)
	if err != nil {
		return nil, nil, err
	}
	return amounts.Of(cmd.Context(), biller, warn, add)
}

// writeEffects has the columns of what is earned only if that changes in some row.
func writeEffects(out io.Writer, format output.Format, effects []billing.Effect) error {
	columns := []string{"tenant", "period_start", "period_end", "closed", "currency", "before", "after", "difference"}
	if slices.ContainsFunc(effects, func(e billing.Effect) bool { return !e.EarnedBefore.Equal(e.EarnedAfter) }) {
		columns = append(columns, "earned_before", "earned_after")
	}
	rows := output.New(out, format, columns...)
	for _, e := range effects {
		cells := []output.Cell{
			output.Text(e.Tenant), output.Time(e.PeriodStart.Time()), output.Time(e.PeriodEnd.Time()), output.Bool(e.Closed), output.Text(e.Currency),
			output.Money(e.Before.String()), output.Money(e.After.String()), output.Money(e.After.Sub(e.Before).String()),
			output.Money(e.EarnedBefore.String()), output.Money(e.EarnedAfter.String()),
		}
		rows.Add(cells[:len(columns)]...)
	}
	return rows.Close()
}

// noteEffects shows what a command does to the bills and to credit. It writes to standard error, for the commands whose
// standard output has rows of its own.
func noteEffects(cmd *cobra.Command, effects []billing.Effect, credits []billing.CreditEffect) error {
	if len(effects) > 0 {
		if err := writeEffects(cmd.ErrOrStderr(), output.Table, effects); err != nil {
			return err
		}
	}
	summarizeEffects(cmd, effects, credits)
	return nil
}

func summarizeEffects(cmd *cobra.Command, effects []billing.Effect, credits []billing.CreditEffect) {
	closed := len(slices.DeleteFunc(slices.Clone(effects), func(e billing.Effect) bool { return !e.Closed }))
	switch {
	case len(effects) == 0 && len(credits) > 0:
		fmt.Fprintln(cmd.ErrOrStderr(), "No period's total changes.")
	case len(effects) == 0:
		fmt.Fprintln(cmd.ErrOrStderr(), "No amount changes.")
	case closed == 1:
		fmt.Fprintln(cmd.ErrOrStderr(), "This touches a closed period. Its close stays as it is, and the difference is posted as an adjustment.")
	case closed > 1:
		fmt.Fprintf(cmd.ErrOrStderr(), "This touches %d closed periods. Their closes stay as they are, and the differences are posted as adjustments.\n", closed)
	}
	for _, e := range credits {
		writeCredit(cmd.ErrOrStderr(), e)
	}
}

func writeCredit(out io.Writer, e billing.CreditEffect) {
	account, when := fmt.Sprintf("%q of %q", e.Limit, e.Tenant), ""
	if e.Subject != "" {
		account += fmt.Sprintf(" for %q", e.Subject)
	}
	if e.At != 0 {
		when = fmt.Sprintf(" at %s", e.At)
	}
	change := func(what string, before, after int64) {
		if before != after {
			fmt.Fprintf(out, "The %s on %s%s goes from %s to %s.\n", what, account, when, balances.Amount(before, e.Currency), balances.Words(after, e.Currency))
		}
	}
	change("credit left", e.Before.Left, e.After.Left)
	change("expired credit", e.Before.Expired, e.After.Expired)
	if more := e.After.Waived - e.Before.Waived; more > 0 {
		fmt.Fprintf(out, "warning: %s of usage on %s becomes excess, which is waived and so free; a quota with `excess: bill` charges for it\n",
			balances.Words(more, e.Currency), account)
	} else {
		change("waived excess", e.Before.Waived, e.After.Waived)
	}
	if e.Stranded > 0 {
		fmt.Fprintf(out, "warning: no quota can draw on the %s of credit left on %s, which needs one of that name on the meter %q; the credit stays until it expires\n",
			balances.Words(e.Stranded, e.Currency), account, e.Meter)
	}
}
