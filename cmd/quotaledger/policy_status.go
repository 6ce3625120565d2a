package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/internal/node"
	"quotaledger/internal/output"
	"quotaledger/internal/trial"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

func newPolicyStatusCommand(s *settings) *cobra.Command {
	var wait time.Duration
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the release that each enforcer has in force",
		Example: `  quotaledger policy status
  quotaledger policy publish policy.proposal && quotaledger policy status --wait 30s`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().DurationVar(&wait, "wait", 0, "wait this long for every enforcer to have the release in force, and exit 1 if one does not")
	format := formatFlag(cmd)
	cmd.RunE = s.withStores(func(cmd *cobra.Command, _ []string, stores *node.Stores) error {
		var status coverage
		_, err := pollFor(cmd.Context(), wait, 250*time.Millisecond, func() (_ bool, err error) {
			status, err = readCoverage(cmd.Context(), stores)
			return status.Running().Complete(), err
		})
		if err != nil {
			return err
		}
		rows := output.New(cmd.OutOrStdout(), *format, "enforcer", "region", "stream", "version", "current", "stale", "heard_at", "contact")
		for _, e := range status.Enforcers {
			var heard output.Cell
			if e.Heard != 0 {
				heard = output.Time(e.Heard.Time())
			}
			rows.Add(output.Text(e.Name), output.Text(e.Region), output.Text(e.Stream), output.Int(e.Version),
				output.Bool(e.Version == status.Version), output.Bool(e.Stale), heard, output.Text(string(e.Contact)))
		}
		if err := rows.Close(); err != nil {
			return err
		}
		printCoverage(cmd, status.Coverage)
		if r := status.tried; r != nil {
			cmd.PrintErrf("It is %s, beside version %d; `quotaledger policy trial` compares them.\n", describeTrial(r.Trial), r.RollbackTo)
		}
		if status.due != nil {
			cmd.PrintErrf("Version %d takes effect at %s.\n", status.due.Version, status.due.Effective)
		}
		if wait > 0 && !status.Running().Complete() {
			return fmt.Errorf("after %s, version %d is not in force everywhere", wait, status.Version)
		}
		return nil
	})
	return cmd
}

// printCoverage counts the enforcers that have the version, and says what is known of each other one.
func printCoverage(cmd *cobra.Command, c trial.Coverage) {
	cmd.PrintErrf("Version %d is in force at %d of %d enforcers.\n", c.Version, c.Current(), len(c.Enforcers))
	for _, e := range c.Enforcers {
		if e.Version == c.Version {
			continue
		}
		heard := "has never been heard"
		if e.Heard != 0 {
			heard = fmt.Sprintf("was last heard at %s, on version %d", e.Heard.Time().Format(time.RFC3339), e.Version)
		}
		cmd.PrintErrf("Enforcer %q in region %q %s. %s\n", e.Name, e.Region, heard, e.Contact.Explain())
	}
}

// coverage is which version each enforcer runs. It also names the release that waits for its effective
// time, and the one on trial, if any.
type coverage struct {
	trial.Coverage
	due, tried *release.Release
}

func readCoverage(ctx context.Context, stores *node.Stores) (c coverage, err error) {
	log, logErr := stores.Releases(ctx)
	store, err := stores.ClickHouse(ctx)
	if err := errors.Join(logErr, err); err != nil {
		return c, err
	}
	now := policy.InstantOf(time.Now())
	latest, err := log.Walk(ctx, func(r *release.Release) {
		if !trial.Waits(r, now) {
			c.Version, c.due = r.Version, nil
		} else {
			c.due = r
		}
	}, nil)
	if err != nil {
		return c, err
	} else if latest == nil {
		return c, errNoRelease
	}
	if latest.Trial != nil {
		c.tried = latest
	}
	c.Coverage, err = trial.ReadCoverage(ctx, store, c.Version, now)
	return c, err
}
