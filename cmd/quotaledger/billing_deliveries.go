package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/billing/books"
	"quotaledger/internal/node"
	"quotaledger/internal/output"
	"quotaledger/policy"
)

func newBillingDeliveriesCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "deliveries [ID]...",
		Short: "List what the sinks have done with each message",
		Long:  "List the messages to webhooks and Stripe, or only those with these ids or of the events with these ids.",
		Example: `  quotaledger billing deliveries --state dead,disabled
  quotaledger billing deliveries --sink stripe --tenant acme`,
	}
	format := formatFlag(cmd)
	name := cmd.Flags().String("sink", "", "only those to the sink of this `NAME`")
	tenant := cmd.Flags().String("tenant", "", "only this tenant's")
	states := cmd.Flags().StringSlice("state", nil, fmt.Sprintf("only those in these `STATES`, of %s", books.DeliveryStates()))
	cmd.RunE = s.withStores(func(cmd *cobra.Command, ids []string, stores *node.Stores) error {
		filter := books.DeliveryFilter{Sink: *name, Tenant: policy.Normalize(*tenant), IDs: ids}
		for _, state := range *states {
			if !slices.Contains(books.DeliveryStates(), books.DeliveryState(state)) {
				return usagef("--state: %q is none of %s", state, books.DeliveryStates())
			}
			filter.States = append(filter.States, books.DeliveryState(state))
		}
		store, err := stores.ClickHouse(cmd.Context())
		if err != nil {
			return err
		}
		rows := output.New(cmd.OutOrStdout(), *format, "sink", "message_id", "type", "tenant", "state", "attempts", "next_attempt_at", "detail")
		err = books.New(store).Deliveries(cmd.Context(), filter, func(d books.Delivery) error {
			var next time.Time
			if d.State.Waits() {
				next = d.DueAt.Time().Truncate(time.Second)
			}
			rows.Add(output.Text(d.Sink), output.Text(d.MessageID), output.Text(string(d.Type)), output.Text(d.Tenant),
				output.Text(string(d.State)), output.Int(d.Attempts), output.Time(next), output.Text(d.Detail))
			return nil
		})
		return errors.Join(err, rows.Close())
	})
	return cmd
}
