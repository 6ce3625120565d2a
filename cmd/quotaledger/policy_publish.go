package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"quotaledger/internal/node"
	"quotaledger/internal/tenants"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

func newPolicyPublishCommand(s *settings) *cobra.Command {
	var draft draftFlags
	var try trialFlags
	var approverKey string
	cmd := &cobra.Command{
		Use:   "publish PROPOSAL|FILE",
		Short: "Put an approved proposal in force",
		Long: `Put an approved proposal in force. That needs no key, and doing it twice is safe.
Whoever holds both an author's and an approver's key may instead give a policy FILE and
--reason, to propose, approve and publish at once.`,
		Example: `  quotaledger policy publish policy.proposal
  quotaledger policy publish policy.proposal --canary 5% --gate denied=+1% --for 30m
  quotaledger policy publish policy.proposal --shadow
  quotaledger policy publish policy.yaml --reason "First release" --key alice.key --approver-key bob.key`,
		Args: cobra.ExactArgs(1),
		RunE: s.withNewStores(func(cmd *cobra.Command, args []string, stores *node.Stores) error {
			text, err := readPolicyText(args[0])
			if err != nil {
				return err
			}
			trial, err := try.read(cmd)
			if err != nil {
				return err
			}
			proposal, err := release.DecodeProposal(args[0], text)
			switch {
			case errors.Is(err, release.ErrNotProposal) && draft.reason != "":
				if proposal, err = draft.propose(cmd, stores, args[0], text, trial); err == nil {
					_, _, err = approve(stores, proposal, approverKey, "--approver-key")
				}
			case errors.Is(err, release.ErrNotProposal):
				return fmt.Errorf("%w, or add --reason if you hold both keys", err)
			case err == nil && (draft != draftFlags{} || approverKey != ""):
				return usagef("%s is signed already, so no flag can change it", args[0])
			case err == nil && proposal.Trial == nil:
				proposal.TryAs = trial
			case err == nil && trial != nil && !proto.Equal(trial, proposal.Trial):
				return usagef("%s is signed as %s, and no flag can change that", args[0], describeTrial(proposal.Trial))
			}
			if errors.Is(err, errUnchanged) {
				fmt.Fprintf(cmd.OutOrStdout(), "%v.\n", err)
				return nil
			} else if err != nil {
				return err
			}
			return publish(cmd, stores, proposal)
		}),
	}
	draft.add(cmd)
	try.add(cmd)
	cmd.Flags().StringVar(&approverKey, "approver-key", "", "the approver's key `FILE` (default keys.approver in the config)")
	return cmd
}

func publish(cmd *cobra.Command, stores *node.Stores, proposal *release.Proposal) error {
	// The proposal is reviewed again, because tenants may since have moved to a plan that it drops.
	if err := review(cmd, stores, proposal); err != nil {
		return err
	}
	log, err := stores.Releases(cmd.Context())
	if err != nil {
		return err
	}
	history, follower, err := stores.History(cmd.Context())
	if err != nil {
		return err
	}
	previous := history.Latest()
	published, err := log.Publish(cmd.Context(), proposal, policy.InstantOf(time.Now()))
	if err != nil {
		return err
	}
	if published.Trial != nil {
		fmt.Fprintf(cmd.OutOrStdout(), "Published version %d as a %s, until %s. Next: quotaledger policy trial\n",
			published.Version, published.Stage(), published.TrialEnd().Time().Format(time.RFC3339))
		return nil
	}
	var restores string
	if published.Restores != 0 {
		restores = fmt.Sprintf(", with the policy of version %d", published.Restores)
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Published version %d%s, effective %s.\n", published.Version, restores, published.Effective.Time().Format(time.RFC3339))
	if next, err := proposal.Policy(); err == nil && previous != nil && previous.Version < published.Version {
		records := policy.CalendarRecords(previous.Policy, policy.Release{Version: published.Version, Effective: published.Effective, Policy: next})
		if len(records) > 0 && follower.CatchUp(cmd.Context()) == nil {
			noteCalendars(cmd, history, records)
		}
	}
	return nil
}

// noteCalendars says which of the records' time zones and billing days wait for a period's end.
func noteCalendars(cmd *cobra.Command, history *policy.History, records []policy.TenantRecord) {
	changes := tenants.Changes{History: history}
	for _, r := range records {
		changes.WarnOfCalendar(r)
	}
	printWarnings(cmd, changes.Warnings)
}
