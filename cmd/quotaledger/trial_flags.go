package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/ledger/release"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// How long a trial lasts unless --for says otherwise.
const (
	canaryLength = 10 * time.Minute
	shadowLength = 24 * time.Hour
)

// trialFlags ask for a release to be tried before it governs every tenant.
type trialFlags struct {
	shadow bool
	canary string
	gates  []string
	length time.Duration
}

func (t *trialFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&t.shadow, "shadow", false, "decide nothing, and compare the policy with the live one on every call")
	flags.StringVar(&t.canary, "canary", "", "govern this `SHARE` of the tenants, such as 5%, and then be promoted or rolled back")
	flags.StringSliceVar(&t.gates, "gate", nil, "a `CONDITION` that a canary must keep: denied=+1%, allowed=+100% and calls=100 by default")
	flags.DurationVar(&t.length, "for", 0, "how long the trial lasts (default 10m for a canary, 24h for a shadow)")
	cmd.MarkFlagsMutuallyExclusive("shadow", "canary")
}

// read returns nil if no trial is asked for.
func (t *trialFlags) read(cmd *cobra.Command) (*ledgerv1.Trial, error) {
	isCanary := cmd.Flags().Changed("canary")
	switch {
	case len(t.gates) > 0 && !isCanary:
		return nil, usagef("--gate needs --canary SHARE")
	case !cmd.Flags().Changed("for"):
	case !isCanary && !t.shadow:
		return nil, usagef("--for needs --canary SHARE or --shadow")
	case t.length < time.Second:
		return nil, usagef("--for must be a second or more")
	}
	if t.shadow {
		return &ledgerv1.Trial{DurationUs: cmp.Or(t.length, shadowLength).Microseconds()}, nil
	} else if !isCanary {
		return nil, nil
	}
	share, err := release.ParseShare(t.canary)
	if err != nil {
		return nil, usagef("--canary %w", err)
	} else if share == 0 {
		return nil, usagef("a canary of 0%% governs nobody: use --shadow")
	}
	gates, err := release.ParseGates(t.gates)
	if err != nil {
		return nil, usageError{err}
	}
	return &ledgerv1.Trial{CanaryBasisPoints: share, Gates: gates.Conditions(), DurationUs: cmp.Or(t.length, canaryLength).Microseconds()}, nil
}

func describeTrial(t *ledgerv1.Trial) string {
	length := time.Duration(t.GetDurationUs()) * time.Microsecond
	if t.GetCanaryBasisPoints() == 0 {
		return fmt.Sprintf("a shadow for %s", length)
	}
	return fmt.Sprintf("a canary on %s of the tenants for %s, with the gates %s",
		release.FormatShare(t.GetCanaryBasisPoints()), length, strings.Join(t.GetGates(), " "))
}
