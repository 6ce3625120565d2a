package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/internal/node"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

func newPolicyApproveCommand(s *settings) *cobra.Command {
	var keyPath string
	var offline bool
	cmd := &cobra.Command{
		Use:     "approve PROPOSAL",
		Short:   "Add a second person's signature to a proposal",
		Example: `  quotaledger policy approve policy.proposal --key bob.key`,
		Args:    cobra.ExactArgs(1),
		RunE: s.withNewStores(func(cmd *cobra.Command, args []string, stores *node.Stores) error {
			text, err := readPolicyText(args[0])
			if err != nil {
				return err
			}
			proposal, err := release.DecodeProposal(args[0], text)
			if err != nil {
				return err
			}
			author, approver, err := approve(stores, proposal, keyPath, "--key")
			if err != nil {
				return err
			}
			if !offline {
				if err := review(cmd, stores, proposal); err != nil {
					return err
				}
			}
			if err := writeProposal(proposal, args[0]); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Approved by %s: version %d, which %s proposed for %q. Next: quotaledger policy publish %s\n",
				approver.Name, proposal.Version, author.Name, proposal.Reason, args[0])
			return nil
		}),
	}
	cmd.Flags().StringVar(&keyPath, "key", "", "the approver's key `FILE` (default keys.approver in the config)")
	cmd.Flags().BoolVar(&offline, "offline", false, "sign without reaching Kafka, and so without seeing what changes")
	return cmd
}

// approve signs a proposal with the key that a flag or the config names, and returns who has signed it.
func approve(stores *node.Stores, proposal *release.Proposal, keyPath, flag string) (author, approver release.Signer, err error) {
	key, err := signingKey(cmp.Or(keyPath, stores.Config.Keys.Approver), release.Approver, flag)
	if err != nil {
		return author, approver, err
	}
	trusted, now := stores.Config.Keys.Trusted, policy.InstantOf(time.Now())
	if author, err = proposal.Approve(trusted, key, now); err == nil {
		approver, err = trusted.Signer(key, release.Approver, now)
	}
	return author, approver, err
}
