package main

import (
	"errors"

	"github.com/spf13/cobra"

	"quotaledger/internal/output"
	"quotaledger/policy"
)

func newPolicyDiffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff OLD NEW",
		Short: "List what differs in meaning between two policies, and exit 1 if anything does",
		Example: `  quotaledger policy diff old.yaml policy.yaml
  quotaledger policy diff <(git show HEAD:policy.yaml) policy.yaml --format json`,
		Args: cobra.ExactArgs(2),
	}
	format := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		_, old, oldErr := readPolicy(paths[0])
		_, next, err := readPolicy(paths[1])
		if err := errors.Join(oldErr, err); err != nil {
			return err
		}
		changes := policy.Diff(old, next)
		if len(changes) == 0 && *format == output.Table {
			cmd.PrintErrln("The policies mean the same.")
			return nil
		}
		rows := output.New(cmd.OutOrStdout(), *format, "change", "subject", "key", "old", "new", "starts")
		for _, c := range changes {
			verb, starts := "changed", "at once"
			if c.Key == "" && c.Old == "" {
				verb = "added"
			} else if c.Key == "" {
				verb = "removed"
			}
			if c.Deferred {
				starts = "next boundary"
			}
			rows.Add(output.Text(verb), output.Text(c.Subject), output.Text(c.Key), output.Text(c.Old), output.Text(c.New), output.Text(starts))
		}
		if err := rows.Close(); err != nil || len(changes) == 0 {
			return err
		}
		return errors.New("the policies differ")
	}
	return cmd
}
