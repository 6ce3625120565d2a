package main

import (
	"io"

	"github.com/spf13/cobra"

	"quotaledger/internal/node"
	"quotaledger/internal/output"
)

// maxQueryBytes is more than ClickHouse accepts, so that its own message says when a query is too long.
const maxQueryBytes = 1 << 20

func newSQLCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sql QUERY",
		Short: "Run read-only SQL on the views",
		Long:  "Run one ClickHouse query, which the server holds to reading. A QUERY of - is read from standard input.",
		Example: `  quotaledger sql "SELECT tenant, reason, sum(calls) FROM decisions GROUP BY ALL"
  quotaledger sql --format csv "SELECT * FROM statements WHERE tenant = 'acme'"`,
		Args: cobra.ExactArgs(1),
	}
	format := formatFlag(cmd)
	cmd.RunE = s.withStores(func(cmd *cobra.Command, args []string, stores *node.Stores) error {
		query := args[0]
		if query == "-" {
			text, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), maxQueryBytes))
			if err != nil {
				return err
			}
			query = string(text)
		}
		store, err := stores.ReadOnlyClickHouse(cmd.Context())
		if err != nil {
			return err
		}
		result, err := store.Query(cmd.Context(), query)
		if err != nil {
			return err
		}
		return output.Query(cmd.OutOrStdout(), *format, result)
	})
	return cmd
}
