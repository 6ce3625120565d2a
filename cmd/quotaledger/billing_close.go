package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/billing"
	"quotaledger/internal/node"
	"quotaledger/internal/output"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

func newBillingCloseCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "close",
		Short: "Close whatever is due, now",
		Long: `Close the statements and periods that are due, and count the events that this emitted.
It is safe beside running billers; what one of them closed first is not counted.
It lists on standard error what each period had been billed before, and what after.`,
		Example: `  quotaledger billing close
  quotaledger billing close --all --dry-run`,
		Args: cobra.NoArgs,
	}
	format := formatFlag(cmd)
	wait := cmd.Flags().Duration("wait", 15*time.Second, "how long to wait first for the ledger to be complete up to now")
	var closing billing.Closing
	cmd.Flags().BoolVar(&closing.DryRun, "dry-run", false, "list the amounts that are due, and emit nothing")
	cmd.Flags().BoolVar(&closing.All, "all", false, "look at the whole ledger, and not only at what has changed; this posts what verify says was never posted")
	cmd.RunE = s.withStores(func(cmd *cobra.Command, _ []string, stores *node.Stores) error {
		ctx, called := cmd.Context(), policy.InstantOf(time.Now())
		biller, err := stores.Biller(ctx)
		if err != nil {
			return err
		}
		complete, err := awaitComplete(ctx, stores, called, *wait)
		if err != nil {
			return err
		}
		if complete < called && *wait > 0 {
			fmt.Fprintln(cmd.ErrOrStderr(), "The ledger is not complete up to now, so something may stay open; `billing status` says why.")
		}
		emitted, posted, err := biller.CloseWithEffects(ctx, closing)
		if len(posted) > 0 || closing.DryRun && err == nil {
			err = errors.Join(err, noteEffects(cmd, posted, nil))
		}
		if err != nil || closing.DryRun {
			return err
		}
		rows := output.New(cmd.OutOrStdout(), *format, "type", "emitted")
		for _, t := range event.Types() {
			rows.Add(output.Text(string(t)), output.Int(emitted[t]))
		}
		return rows.Close()
	})
	return cmd
}
