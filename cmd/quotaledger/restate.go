package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/billing"
	"quotaledger/internal/node"
	"quotaledger/internal/output"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

func newRestateCommand(s *settings) *cobra.Command {
	var r billing.Restatement
	var from, to, keyPath string
	var all bool
	cmd := &cobra.Command{
		Use:   "restate (TENANT --from TIME | --all) --reason TEXT",
		Short: "Rate past usage again, or correct a price",
		Long: `Rate past usage again, under the plans and prices as they are now known, and list the amounts that
change. Closed periods get adjustments. With --release, first record that the plans of that release
govern the span, which corrects a price or supplies a missing one.`,
		Example: `  quotaledger restate acme --from 2026-03-01 --release 7 --reason "overage is 0.05, not 0.50" --dry-run
  quotaledger restate --all --reason "plan changes from before the upgrade"`,
		Args: cobra.MaximumNArgs(1),
	}
	flags := cmd.Flags()
	flags.BoolVar(&all, "all", false, "restate every tenant")
	flags.StringVar(&from, "from", "", "the `TIME` at which the span starts; without a zone it is the tenant's, or UTC with --all")
	flags.StringVar(&to, "to", "", "the `TIME` at which the span ends (default now, or with --release where that release took effect or was replaced)")
	flags.Uint32Var(&r.Release, "release", 0, "the `VERSION` whose plans govern the span")
	flags.StringVar(&keyPath, "key", "", "for --release: key `FILE` with the role tenants (default keys.tenants in the config)")
	flags.StringVar(&r.Reason, "reason", "", "why, as `TEXT`")
	flags.BoolVar(&r.DryRun, "dry-run", false, "list the amounts, and record nothing")
	format := formatFlag(cmd)
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		switch {
		case all == (len(args) == 1) || !all && args[0] == "":
			return usagef("name a tenant, or give --all")
		case r.Reason == "":
			return usagef("give --reason")
		case from == "" && (!all || r.Release != 0):
			return usagef("give --from; only --all without --release may leave it out")
		case r.Release == 0 && (flags.Changed("release") || keyPath != ""):
			return usagef("--release takes a version from 1 on, and --key is only for signing that")
		case !all:
			r.Tenant = args[0]
		}
		return nil
	}
	cmd.RunE = s.withStores(func(cmd *cobra.Command, _ []string, stores *node.Stores) (err error) {
		ctx := cmd.Context()
		if r.Span, err = tenantSpan(ctx, stores, r.Tenant, from, to); err != nil {
			return err
		}
		if r.Region = stores.Config.Region; r.Release != 0 && !r.DryRun {
			if r.Publish, err = correctionPublisher(ctx, stores, keyPath, r.Actor); err != nil {
				return err
			}
		}
		biller, err := recordedBiller(cmd, stores)
		if err != nil {
			return err
		}
		done, err := biller.Restate(ctx, r)
		if err != nil {
			return err
		}
		if r.Release != 0 {
			cmd.PrintErrf("Release %d governs from %s to %s.\n", r.Release, done.Span.Start, done.Span.End)
		}
		result := "Restated."
		if done.Entries == 0 && len(done.Effects) == 0 {
			result = "No usage had to be restated."
		}
		return showCorrection(cmd, *format, done, r.DryRun, result)
	})
	actorFlag(cmd, &r.Actor)
	return cmd
}

// tenantSpan reads two times, of which either may be empty, in the tenant's time zone.
func tenantSpan(ctx context.Context, stores *node.Stores, tenant, from, to string) (span policy.Window, err error) {
	calendar, err := tenantCalendar(ctx, stores, tenant)
	if err != nil {
		return span, err
	}
	read := func(flag, text string) (policy.Instant, error) {
		if text == "" {
			return 0, nil
		}
		at, err := calendar.Time(text)
		if err != nil {
			return 0, usagef("--%s: %w", flag, err)
		}
		return min(max(1, policy.InstantOf(at)), policy.Forever), nil
	}
	if span.Start, err = read("from", from); err == nil {
		span.End, err = read("to", to)
	}
	return span, err
}

func correctionPublisher(ctx context.Context, stores *node.Stores, keyPath, actor string) (func(context.Context, ...policy.PriceCorrection) error, error) {
	key, err := signingKey(cmp.Or(keyPath, stores.Config.Keys.Tenants), release.Tenants, "--key")
	if err != nil {
		return nil, err
	}
	log, err := stores.Releases(ctx)
	return func(ctx context.Context, corrections ...policy.PriceCorrection) error {
		return log.PublishBatch(ctx, key, release.TenantBatch{Corrections: corrections, Signed: policy.InstantOf(time.Now()), Actor: actor})
	}, err
}

func showCorrection(cmd *cobra.Command, format output.Format, done billing.Correction, dryRun bool, result string) error {
	for _, warning := range done.Warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", warning)
	}
	if len(done.Effects) > 0 || format != output.Table {
		if err := writeEffects(cmd.OutOrStdout(), format, done.Effects); err != nil {
			return err
		}
	}
	summarizeEffects(cmd, done.Effects, done.Credits)
	if dryRun {
		result = "This was a dry run, and nothing was recorded."
	}
	fmt.Fprintln(cmd.ErrOrStderr(), result)
	return nil
}
