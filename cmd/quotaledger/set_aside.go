package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/internal/node"
	"quotaledger/internal/tables"
	"quotaledger/ledger/recorder"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

func newSetAsideCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set-aside ID",
		Short: "Give up on records of the log that the ledger cannot get",
		Long: `A record that claims a newer format holds its partition, and with it the watermark. If a later release
wrote it, upgrade the recorders. If another program did, this command makes recorders pass over it and
over any record with the same bytes, now and in a rebuild; the view set_aside keeps them. It also accepts
the loss of records that Kafka deleted before the ledger had them, and stops status from failing for a
stranger's key, whose records never counted. Take the ID from status or verify.`,
		Example: `  quotaledger set-aside 5b1c0e7a9d3f2468 --reason "a test wrote to the wrong topic"`,
		Args:    cobra.ExactArgs(1),
	}
	reason := cmd.Flags().String("reason", "", "why, for the record")
	var actor string
	cmd.RunE = s.withStores(func(cmd *cobra.Command, args []string, stores *node.Stores) error {
		ctx, id := cmd.Context(), args[0]
		store, err := stores.ClickHouse(ctx)
		if err != nil {
			return err
		}
		faults, err := stores.LogFaults(ctx)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(faults, func(f recorder.Fault) bool { return f.ID == id }) && len(stores.Config.Keys.Trusted) > 0 {
			if faults, err = stores.KeyFaults(ctx); err != nil {
				return err
			}
		}
		earlier, err := tables.Of(store).SetAsideBy(ctx, id)
		if earlier != "" {
			fmt.Fprintf(cmd.OutOrStdout(), "%s is already set aside, by %s.\n", id, earlier)
		}
		if err != nil || earlier != "" {
			return err
		}
		if id == "" || !slices.ContainsFunc(faults, func(f recorder.Fault) bool { return f.ID == id }) {
			return fmt.Errorf("no record with the id %q holds a recorder or is lost, and no untrusted key has it; `quotaledger status` lists the ids", id)
		}
		log, err := stores.Kafka(ctx)
		if err != nil {
			return err
		}
		decision := &ledgerv1.Operation{
			Id: "set-aside:" + id, TimeUs: int64(policy.InstantOf(time.Now())), Region: stores.Config.Region,
			Body: &ledgerv1.Operation_Action{Action: &ledgerv1.Action{Kind: tables.SetAsideAction, Actor: actor, Detail: id, Reason: *reason}},
		}
		if err := log.PublishOperations(ctx, decision); err != nil {
			return err
		}
		// The ledger gets it directly too, so that `status` shows it at once.
		if err := store.RecordOperations(ctx, []*ledgerv1.Operation{decision}); err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Set %s aside. Recorders that it held go on within seconds.\n", id)
		return nil
	})
	actorFlag(cmd, &actor)
	return cmd
}
