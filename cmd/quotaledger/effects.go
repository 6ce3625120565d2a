package main

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/billing"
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

// effectsOf returns what the change that add makes would do to the bills.
func effectsOf(cmd *cobra.Command, stores *node.Stores, warn func(format string, args ...any), add func(*billing.Change) error) ([]billing.Effect, error) {
	biller, err := recordedBiller(cmd, stores)
	if err != nil {
		return nil, err
	}
	change, err := biller.NewChange(cmd.Context())
	if err == nil {
		err = add(change)
	}
	if err != nil {
		return nil, err
	}
	for _, refusal := range change.Refusals {
		warn("a restatement is refused, so this usage stays under its old terms: %v", refusal)
	}
	effects, err := change.Effects(cmd.Context())
	for _, warning := range change.Warnings {
		warn("%s", warning)
	}
	return effects, err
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

// noteEffects shows what a command does to the bills. It writes to standard error, for the commands whose
// standard output has rows of its own.
func noteEffects(cmd *cobra.Command, effects []billing.Effect) error {
	if len(effects) > 0 {
		if err := writeEffects(cmd.ErrOrStderr(), output.Table, effects); err != nil {
			return err
		}
	}
	summarizeEffects(cmd, effects)
	return nil
}

func summarizeEffects(cmd *cobra.Command, effects []billing.Effect) {
	closed := len(slices.DeleteFunc(slices.Clone(effects), func(e billing.Effect) bool { return !e.Closed }))
	switch {
	case len(effects) == 0:
		fmt.Fprintln(cmd.ErrOrStderr(), "No amount changes.")
	case closed == 1:
		fmt.Fprintln(cmd.ErrOrStderr(), "This touches a closed period. Its close stays as it is, and the difference is posted as an adjustment.")
	case closed > 1:
		fmt.Fprintf(cmd.ErrOrStderr(), "This touches %d closed periods. Their closes stay as they are, and the differences are posted as adjustments.\n", closed)
	}
}
