package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"quotaledger/billing/sink"
	"quotaledger/internal/node"
	"quotaledger/policy"
)

func newBillingRedeliverCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "redeliver --sink NAME [ID]...",
		Short: "Send a sink's failed messages again",
		Long: `Queue the messages with these ids, or of the events with these ids, delivered ones too.
Without ids, queue all that have failed. That also lets a disabled sink go on. A running biller sends them.`,
		Example: `  quotaledger billing redeliver --sink erp
  quotaledger billing redeliver --sink stripe --tenant acme --force`,
	}
	force := cmd.Flags().Bool("force", false, "also send what Stripe may have taken more than 23 hours ago, and would count twice")
	withLetters(s, cmd, func(courier *sink.Courier, which sink.Letters) error {
		queued, held, err := courier.Redeliver(cmd.Context(), which, *force)
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Messages queued: %d.\n", queued)
		if held > 0 {
			return fmt.Errorf("messages held back: %d; Stripe may have them, and would count them twice. Look there, then use `billing dismiss` or --force", held)
		}
		return nil
	})
	return cmd
}

func newBillingDismissCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "dismiss --sink NAME --reason TEXT [ID]...",
		Short:   "Mark a sink's dead letters as settled in some other way",
		Long:    "Mark the dead letters with these ids, or of the events with these ids, or else all of them. They stay in `billing deliveries`.",
		Example: `  quotaledger billing dismiss --sink stripe --tenant acme --reason "invoiced by hand"`,
	}
	reason := cmd.Flags().String("reason", "", "how they were settled")
	withLetters(s, cmd, func(courier *sink.Courier, which sink.Letters) error {
		if strings.TrimSpace(*reason) == "" {
			return usagef("say with --reason how the dead letters were settled")
		}
		dismissed, err := courier.Dismiss(cmd.Context(), which, *reason)
		if err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "Dead letters dismissed: %d.\n", dismissed)
		}
		return err
	})
	return cmd
}

// withLetters makes a command act on the messages that its flags and arguments pick.
func withLetters(s *settings, cmd *cobra.Command, act func(*sink.Courier, sink.Letters) error) {
	name := cmd.Flags().String("sink", "", "the sink's `NAME`")
	tenant := cmd.Flags().String("tenant", "", "only this tenant's")
	cmd.RunE = s.withStores(func(cmd *cobra.Command, ids []string, stores *node.Stores) error {
		if *name == "" {
			return usagef("name a sink with --sink")
		}
		to, err := sink.Named(stores.Config.Billing.Sinks, *name)
		if err != nil {
			return err
		}
		courier, err := stores.Courier(cmd.Context(), to)
		if err != nil {
			return err
		}
		return act(courier, sink.Letters{Tenant: policy.Normalize(*tenant), IDs: ids})
	})
}
