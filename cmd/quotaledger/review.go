package main

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/billing"
	"quotaledger/internal/node"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

// maxChangesShown keeps a review readable; `policy diff` lists every change.
const maxChangesShown = 30

// review prints a proposal's warnings and what it changes, and returns the errors that block it.
func review(cmd *cobra.Command, stores *node.Stores, proposal *release.Proposal) error {
	history, _, err := stores.History(cmd.Context())
	if err != nil {
		return err
	}
	now := policy.InstantOf(time.Now())
	next, err := proposal.KeepPlans(history, now)
	if err != nil {
		return err
	}
	var blocking []error
	effective := max(proposal.Effective, now)
	findings := history.LintRelease(next, effective)
	trial := cmp.Or(proposal.Trial, proposal.TryAs)
	if trial != nil {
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
		proposed := policy.Release{Version: proposal.Version, Effective: effective, Policy: next}
		compared, err := compare(cmd, stores, latest, proposed)
		if err != nil {
			return err
		}
		changes := compared.Changes
		cmd.PrintErrf("Changes in meaning from version %d: %d\n", compared.Base, len(changes))
		for _, c := range changes[:min(len(changes), maxChangesShown)] {
			cmd.PrintErrln(" ", describeChange(c))
		}
		if len(changes) > maxChangesShown {
			cmd.PrintErrln("  `quotaledger policy diff` lists the rest.")
		}
		if trial == nil || trial.GetCanaryBasisPoints() > 0 {
			// A release, and above all a rollback, must not need ClickHouse.
			if err := noteRestated(cmd, stores, history, proposed, now); err != nil {
				cmd.PrintErrln("warning: the amounts cannot be shown:", err)
			}
		}
	}
	return errors.Join(blocking...)
}

// noteRestated shows what a release does to the bills of the tenants whose earlier usage it restates.
func noteRestated(cmd *cobra.Command, stores *node.Stores, history *policy.History, next policy.Release, now policy.Instant) error {
	_, tenants, err := history.TryRelease(next, now)
	if err != nil || len(tenants) == 0 {
		return err
	}
	cmd.PrintErrf("This changes where open windows are split, and so restates earlier usage. Tenants: %d, such as %q.\n", len(tenants), tenants[0])
	warn := func(format string, args ...any) { cmd.PrintErrf("warning: "+format+"\n", args...) }
	effects, credits, err := effectsOf(cmd, stores, warn, func(c *billing.Change) error { return c.AddRelease(cmd.Context(), next) })
	if err != nil {
		return err
	}
	return noteEffects(cmd, effects, credits)
}

// compare compares a release with the one in force, and prints the warnings. latest is the history's.
func compare(cmd *cobra.Command, stores *node.Stores, latest *policy.Release, next policy.Release) (policy.Comparison, error) {
	replaced := []policy.Release{*latest}
	if latest.Effective >= next.Effective {
		log, err := stores.Releases(cmd.Context())
		if err == nil {
			replaced, err = log.Replaced(cmd.Context(), latest.Version+1, next.Effective)
		}
		if err != nil {
			return policy.Comparison{}, err
		}
	}
	compared := policy.Compare(replaced, next)
	printWarnings(cmd, compared.Warnings[:min(len(compared.Warnings), maxChangesShown)])
	if more := len(compared.Warnings) - maxChangesShown; more > 0 {
		cmd.PrintErrf("warning: and %d more of that kind\n", more)
	}
	return compared, nil
}

func describeChange(c policy.Change) string {
	if c.From != "" {
		c.Subject = "from " + c.From + ", " + c.Subject
	}
	switch {
	case c.Key != "":
		return fmt.Sprintf("%s: %s %s -> %s", c.Subject, c.Key, cmp.Or(c.Old, "(default)"), cmp.Or(c.New, "(default)"))
	case c.Old == "":
		return c.Subject + ": added " + c.New
	}
	return c.Subject + ": removed"
}
