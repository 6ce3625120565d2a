package main

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/internal/node"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

// maxChangesShown keeps a review readable; `policy diff` lists every change.
const maxChangesShown = 30

// review prints a proposal's warnings and what it changes, and returns the errors that block it.
func review(cmd *cobra.Command, stores *node.Stores, proposal *release.Proposal) error {
	next, err := proposal.Policy()
	if err != nil {
		return err
	}
	history, _, err := stores.History(cmd.Context())
	if err != nil {
		return err
	}
	var blocking []error
	findings := history.LintRelease(next, max(proposal.Effective, policy.InstantOf(time.Now())))
	if trial := cmp.Or(proposal.Trial, proposal.TryAs); trial != nil {
		cmd.PrintErrf("Version %d is %s.\n", proposal.Version, describeTrial(trial))
		if trial.GetCanaryBasisPoints() > 0 {
			findings = append(findings, history.LintCanary(next)...)
		}
	}
	for _, finding := range findings {
		if finding.Blocks {
			blocking = append(blocking, errors.New(finding.String()))
		} else {
			cmd.PrintErrln(finding)
		}
	}
	if latest := history.Latest(); latest != nil && latest.Version < proposal.Version && len(blocking) == 0 {
		changes := policy.Diff(latest.Policy, next)
		cmd.PrintErrf("Changes in meaning from version %d: %d\n", latest.Version, len(changes))
		for _, c := range changes[:min(len(changes), maxChangesShown)] {
			cmd.PrintErrln(" ", describeChange(c))
		}
		if len(changes) > maxChangesShown {
			cmd.PrintErrln("  `quotaledger policy diff` lists the rest.")
		}
	}
	return errors.Join(blocking...)
}

func describeChange(c policy.Change) string {
	switch {
	case c.Key != "":
		return fmt.Sprintf("%s: %s %s -> %s", c.Subject, c.Key, cmp.Or(c.Old, "(default)"), cmp.Or(c.New, "(default)"))
	case c.Old == "":
		return c.Subject + ": added " + c.New
	}
	return c.Subject + ": removed"
}
