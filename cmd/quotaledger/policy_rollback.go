package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/internal/node"
	"quotaledger/internal/trial"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

func newPolicyRollbackCommand(s *settings) *cobra.Command {
	var to uint32
	var wait time.Duration
	var reason, keyPath, approverKey, out string
	cmd := &cobra.Command{
		Use:   "rollback",
		Short: "Bring back the previous policy, as a new release",
		Long: `Bring back the previous policy, as a new release. One author's key is enough, because going
back was approved with the release. Going further back, with --to, needs an approval.`,
		Example: `  quotaledger policy rollback --key alice.key --reason "Denials doubled"
  quotaledger policy rollback --key alice.key --to 12 --out rollback.proposal`,
		Args: cobra.NoArgs,
		RunE: s.withStores(func(cmd *cobra.Command, _ []string, stores *node.Stores) error {
			key, err := signingKey(cmp.Or(keyPath, stores.Config.Keys.Author), release.Author, "--key")
			if err != nil {
				return err
			}
			log, err := stores.Releases(cmd.Context())
			if err != nil {
				return err
			}
			proposal, approved, err := log.ProposeRollback(cmd.Context(), to, reason, key, policy.InstantOf(time.Now()))
			switch {
			case err != nil:
				return err
			case out != "":
				return handOver(cmd, proposal, out)
			case !approved && cmp.Or(approverKey, stores.Config.Keys.Approver) == "":
				return fmt.Errorf("going back to version %d needs an approval: pass --out FILE for someone to approve, or --approver-key FILE", proposal.Restores)
			case !approved:
				if _, _, err := approve(stores, proposal, approverKey, "--approver-key"); err != nil {
					return err
				}
			}
			if err := publish(cmd, stores, proposal); err != nil {
				return err
			}
			reportRollback(cmd, stores, proposal.Version, wait)
			return nil
		}),
	}
	flags := cmd.Flags()
	flags.Uint32Var(&to, "to", 0, "the `VERSION` to bring back (default the latest release's rollback pointer)")
	flags.StringVar(&reason, "reason", "rollback", "why, as `TEXT`")
	flags.StringVar(&keyPath, "key", "", "the author's key `FILE` (default keys.author in the config)")
	flags.StringVar(&approverKey, "approver-key", "", "the approver's key `FILE`, for --to (default keys.approver in the config)")
	flags.StringVar(&out, "out", "", "write a proposal to `FILE`, and publish nothing")
	flags.DurationVar(&wait, "wait", 5*time.Second, "how long to wait for every enforcer to have the rollback, before saying which have not")
	return cmd
}

// coverageReadWait is how much longer than --wait a hung ClickHouse may hold the command up.
const coverageReadWait = 3 * time.Second

// reportRollback says which enforcers have a rollback. It fails nothing, because a rollback needs only Kafka.
func reportRollback(cmd *cobra.Command, stores *node.Stores, version uint32, wait time.Duration) {
	ctx, cancel := context.WithTimeout(cmd.Context(), max(wait, 0)+coverageReadWait)
	defer cancel()
	var c trial.Coverage
	store, err := stores.ClickHouse(ctx)
	if err == nil {
		_, err = pollFor(ctx, wait, 250*time.Millisecond, func() (_ bool, err error) {
			c, err = trial.ReadCoverage(ctx, store, version, policy.InstantOf(time.Now()))
			running := c.Running()
			return running.Current() == len(running.Enforcers), err
		})
	}
	if err != nil {
		cmd.PrintErrf("Which enforcers have it is not known: %v\n", err)
		return
	}
	printCoverage(cmd, c)
}
