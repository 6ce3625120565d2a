package main

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"quotaledger/internal/node"
	"quotaledger/ledger/release"
	"quotaledger/ledger/sheet"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// draftFlags are what an author says of a change.
type draftFlags struct {
	reason, impact, effective, key string
	ttl                            time.Duration
}

func (d *draftFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&d.reason, "reason", "", "why the policy changes, as `TEXT`")
	flags.StringVar(&d.impact, "impact", "", "what it is expected to do to tenants, as `TEXT`")
	flags.StringVar(&d.effective, "effective", "", "the `TIME` at which all enforcers switch, such as 2027-03-01T09:00:00Z (default on publication)")
	flags.DurationVar(&d.ttl, "ttl", 0, "how long an enforcer may go without the log before it is stale (default the last release's, or 1h)")
	flags.StringVar(&d.key, "key", "", "the author's key `FILE` (default keys.author in the config)")
}

// propose signs a policy as the release after the latest.
func (d *draftFlags) propose(cmd *cobra.Command, stores *node.Stores, path string, text []byte, trial *ledgerv1.Trial) (*release.Proposal, error) {
	if strings.TrimSpace(d.reason) == "" {
		return nil, usagef("say why %s changes, with --reason TEXT", path)
	}
	draft := release.Draft{Name: path, Document: text, Reason: d.reason, Impact: d.impact, TTL: d.ttl, Trial: trial}
	if d.effective != "" {
		at, err := sheet.Calendar{}.Time(d.effective)
		if err != nil {
			return nil, usagef("--effective %q is no time with a zone, such as 2027-03-01T09:00:00Z", d.effective)
		}
		if draft.Effective = policy.InstantOf(at); at.Before(time.Now()) {
			return nil, usagef("--effective %s has passed, and a release never changes the past", draft.Effective)
		}
	}
	key, err := signingKey(cmp.Or(d.key, stores.Config.Keys.Author), release.Author, "--key")
	if err != nil {
		return nil, err
	}
	log, err := stores.Releases(cmd.Context())
	if err != nil {
		return nil, err
	}
	now := policy.InstantOf(time.Now())
	if _, err := stores.Config.Keys.Trusted.Signer(key, release.Author, now); err != nil {
		return nil, err
	}
	latest, err := log.Latest(cmd.Context())
	if err != nil {
		return nil, err
	}
	if latest != nil && latest.Checksum == release.ChecksumOf(text) && cmp.Or(d.ttl, latest.TTL) == latest.TTL && latest.Trial == nil &&
		(latest.Effective <= now || d.effective == "" || draft.Effective == latest.Effective) {
		return nil, fmt.Errorf("%s %w %d", path, errUnchanged, latest.Version)
	}
	if latest != nil && latest.Trial != nil {
		// A job that runs twice must not start its trial again.
		if latest.Checksum == release.ChecksumOf(text) && proto.Equal(latest.Trial, trial) {
			return nil, fmt.Errorf("%s %w %d", path, errUnchanged, latest.Version)
		}
		cmd.PrintErrf("warning: this release will end the %s of version %d\n", latest.Stage(), latest.Version)
	}
	return release.Propose(latest, draft, key, now)
}

var errUnchanged = errors.New("is already published, as version")

func newPolicyProposeCommand(s *settings) *cobra.Command {
	var draft draftFlags
	var try trialFlags
	var out string
	cmd := &cobra.Command{
		Use:   "propose FILE --reason TEXT",
		Short: "Check a policy, and sign it as the next release for someone else to approve",
		Example: `  quotaledger policy propose policy.yaml --key alice.key --reason "Raise the pro quota" --impact "Fewer denials"
  quotaledger policy propose policy.yaml --key ci.key --reason "New prices" --effective 2027-03-01T00:00:00Z`,
		Args: cobra.ExactArgs(1),
		RunE: s.withNewStores(func(cmd *cobra.Command, args []string, stores *node.Stores) error {
			path := cmp.Or(out, strings.TrimSuffix(args[0], filepath.Ext(args[0]))+".proposal")
			if filepath.Clean(path) == filepath.Clean(args[0]) {
				return usagef("the proposal would replace %s: name another file with --out", path)
			}
			text, err := readPolicyText(args[0])
			if err != nil {
				return err
			}
			trial, err := try.read(cmd)
			if err != nil {
				return err
			}
			proposal, err := draft.propose(cmd, stores, args[0], text, trial)
			if err != nil {
				return err
			}
			if err := review(cmd, stores, proposal); err != nil {
				return err
			}
			return handOver(cmd, proposal, path)
		}),
	}
	draft.add(cmd)
	try.add(cmd)
	cmd.Flags().StringVar(&out, "out", "", "`FILE` for the proposal (default FILE with the extension .proposal)")
	return cmd
}

func handOver(cmd *cobra.Command, proposal *release.Proposal, path string) error {
	if err := writeProposal(proposal, path); err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Proposed version %d. Next, someone else runs: quotaledger policy approve %s\n", proposal.Version, path)
	cmd.PrintErrln("They add --key FILE with their own key, unless their config sets keys.approver.")
	return nil
}

func writeProposal(proposal *release.Proposal, path string) error {
	text, err := proposal.Encode()
	if err != nil {
		return err
	}
	if err := renameio.WriteFile(path, text, 0o644); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}
