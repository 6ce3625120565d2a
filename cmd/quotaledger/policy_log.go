package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/internal/node"
	"quotaledger/internal/output"
	"quotaledger/internal/trial"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

func newPolicyLogCommand(s *settings) *cobra.Command {
	var ignored bool
	cmd := &cobra.Command{
		Use:   "log",
		Short: "List the releases, oldest first",
		Example: `  quotaledger policy log
  quotaledger policy log --format json
  quotaledger policy log --ignored`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().BoolVar(&ignored, "ignored", false, "list the records that count for nothing instead, and why")
	format := formatFlag(cmd)
	cmd.RunE = s.withStores(func(cmd *cobra.Command, _ []string, stores *node.Stores) error {
		log, err := stores.Releases(cmd.Context())
		if err != nil {
			return err
		}
		if ignored {
			rows := output.New(cmd.OutOrStdout(), *format, "offset", "logged_at", "cause")
			_, err := log.Walk(cmd.Context(), nil, func(i release.Ignored) {
				rows.Add(output.Int(i.Offset), output.Time(i.Logged.Time()), output.Text(i.Cause.Error()))
			})
			return errors.Join(err, rows.Close())
		}
		var releases []*release.Release
		skipped := 0
		_, err = log.Walk(cmd.Context(), func(r *release.Release) { releases = append(releases, trial.WithoutPolicy(r)) }, func(release.Ignored) { skipped++ })
		if err != nil {
			return err
		}
		rows := output.New(cmd.OutOrStdout(), *format, fitting(*format,
			"version", "effective_at", "stage", "author", "approver", "restores", "reason",
			"impact", "published_at", "ttl", "rollback_to", "checksum", "bytes", "delta", "verdict", "state")...)
		for _, r := range trial.States(releases, policy.InstantOf(time.Now())) {
			rows.Add(fitting(*format,
				output.Int(r.Version), output.Time(r.Effective.Time()), output.Text(string(r.Stage())), output.Text(r.Author.Name),
				textOrNull(r.Approver.Name), countOrNull(r.Restores), output.Text(r.Reason),
				output.Text(r.Impact), output.Time(r.Published.Time()), output.Text(r.TTL.String()), countOrNull(r.RollbackTo),
				output.Text(r.Checksum.String()), output.Int(r.Bytes), output.Bool(r.Delta), textOrNull(string(r.Verdict)), output.Text(string(r.State)))...)
		}
		err = rows.Close()
		if skipped > 0 {
			cmd.PrintErrf("Records that count for nothing: %d; --ignored says why.\n", skipped)
		}
		return err
	})
	return cmd
}

// fitting keeps, for a table, the columns of a release that fit a terminal: the first seven and the last.
func fitting[Column any](format output.Format, columns ...Column) []Column {
	if format != output.Table {
		return columns
	}
	return append(columns[:7:7], columns[len(columns)-1])
}
