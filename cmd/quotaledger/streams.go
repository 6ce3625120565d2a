package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"quotaledger/internal/node"
	"quotaledger/internal/output"
	"quotaledger/ledger"
)

func newStreamsCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "streams",
		Short: "List the streams of enforcers and imports, and what is missing from each",
		Example: `  quotaledger streams
  quotaledger streams --open
  quotaledger streams abandon 3k7qv2m4xw6zt5ab --reason "the disk is gone"`,
		Args: cobra.NoArgs,
	}
	open := cmd.Flags().Bool("open", false, "list only the streams that may still bring entries")
	format := formatFlag(cmd)
	cmd.RunE = s.withStores(func(cmd *cobra.Command, _ []string, stores *node.Stores) error {
		store, err := stores.ClickHouse(cmd.Context())
		if err != nil {
			return err
		}
		list := store.Streams
		if *open {
			list = func(ctx context.Context) ([]ledger.Stream, error) { return store.OpenStreams(ctx) }
		}
		streams, err := list(cmd.Context())
		if err != nil {
			return err
		}
		rows := output.New(cmd.OutOrStdout(), *format, "stream", "kind", "region", "writer", "state", "last_seq", "last_time", "policy_version", "missing")
		for _, stream := range streams {
			rows.Add(output.Text(stream.Name), output.Text(string(stream.Kind)), output.Text(stream.Region),
				output.Text(cmp.Or(stream.Enforcer, stream.Source)), output.Text(string(stream.State())), output.Int(stream.HighestSeq),
				output.Time(stream.LastTime.Time()), output.Int(stream.PolicyVersion), output.Text(listGaps(stream.Gaps)))
		}
		return rows.Close()
	})
	cmd.AddCommand(newAbandonCommand(s))
	return cmd
}

func listGaps(gaps []ledger.Gap) string {
	const most = 5
	var names []string
	for _, gap := range gaps[:min(most, len(gaps))] {
		names = append(names, gap.String())
	}
	if len(gaps) > most {
		names = append(names, fmt.Sprintf("and %d more gaps", len(gaps)-most))
	}
	return strings.Join(names, ", ")
}
