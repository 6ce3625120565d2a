package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/internal/node"
	"quotaledger/ledger"
	"quotaledger/ledger/watermark"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

func newRetireCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retire REGION",
		Short: "Give up on a region that is gone, so that billing goes on and the others get its shares",
		Long: `Release a policy without the region first, and stop whatever still runs there. This abandons its open
streams, takes it out of the watermark, and lets the rebalancer hand on its shares, less what the ledger
says that it used. Units that it admitted and never shipped may be granted again.`,
		Example: `  quotaledger regions retire ap --reason "the site is closed"`,
		Args:    cobra.ExactArgs(1),
	}
	reason := cmd.Flags().String("reason", "", "why, for the record")
	var actor string
	cmd.RunE = s.withStores(func(cmd *cobra.Command, args []string, stores *node.Stores) error {
		ctx, name := cmd.Context(), args[0]
		known, err := readRegions(cmd, stores)
		i := slices.IndexFunc(known, func(k knownRegion) bool { return k.Name == name })
		switch {
		case err != nil:
			return err
		case i < 0:
			return fmt.Errorf("there is no region %q; `quotaledger regions` lists them", name)
		case known[i].state == regionListed:
			return fmt.Errorf("the policy in force still gives region %q a share; release one without it first", name)
		case known[i].state == regionRetired:
			fmt.Fprintf(cmd.OutOrStdout(), "Region %s is already retired.\n", name)
			return nil
		}
		store, err := stores.ClickHouse(ctx)
		if err != nil {
			return err
		}
		streams, err := store.OpenStreams(ctx)
		if err != nil {
			return err
		}
		now := max(policy.InstantOf(time.Now()), known[i].watermark)
		var operations []*ledgerv1.Operation
		for _, stream := range streams {
			if stream.Region == name && stream.Kind == ledger.EnforcerStream {
				operations = append(operations, watermark.Abandon(stream, max(now, stream.LastTime), actor, cmp.Or(*reason, "its region was retired")))
			}
		}
		log, err := stores.Kafka(ctx)
		if err != nil {
			return err
		}
		err = log.PublishOperations(ctx, append(operations, &ledgerv1.Operation{
			Id: fmt.Sprintf("retire:%s:%d", name, now), TimeUs: int64(now), Region: name,
			Body: &ledgerv1.Operation_Retirement{Retirement: &ledgerv1.Retirement{Actor: actor, Reason: *reason}},
		})...)
		if err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "Retired region %s. Streams abandoned: %d.\n", name, len(operations))
		}
		return err
	})
	actorFlag(cmd, &actor)
	return cmd
}
