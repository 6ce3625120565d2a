package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/billing"
	"quotaledger/billing/books"
	"quotaledger/internal/balances"
	"quotaledger/internal/grants"
	"quotaledger/internal/node"
	"quotaledger/ledger/money"
	"quotaledger/policy"
)

func newAdjustCommand(s *settings) *cobra.Command {
	var a billing.Adjustment
	var amount, paid, keyPath string
	var grant, usage unitsValue
	var at tenantTimeValue
	var expires expiryValue
	cmd := &cobra.Command{
		Use:   "adjust TENANT --id ID --reason TEXT (--limit L --grant N [--expires TIME|never [--paid MONEY]] | --limit L --usage N | --amount MONEY)",
		Short: "Record a top-up, a lasting grant, a usage correction or a credit",
		Long: `Record a top-up, a lasting grant, a usage correction or a credit. The same id twice is one
adjustment. One that is dated in a closed period becomes an adjustment of that period. It lists the
amounts before and after on standard error, and refuses to take back more units than there are.

A grant with --expires outlives its window, and covers usage from --at on. It is signed, as a tenant
record is. For a quota on a money meter, --grant and --usage are money.`,
		Example: `  quotaledger adjust acme --id order-812 --reason "bought a top-up" --limit daily --grant 10000
  quotaledger adjust acme --id order-813 --reason "prepaid credit" --limit spend --grant 110.00 --expires never --paid 100.00
  quotaledger adjust acme --id case-77 --reason "our retries" --limit daily --usage -250 --at 2026-03-14T12:00:00Z
  quotaledger adjust acme --id case-78 --reason "service credit" --amount -25.00 --dry-run`,
		Args: cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	flags.StringVar(&a.ID, "id", "", "names the adjustment among the tenant's")
	flags.StringVar(&a.Reason, "reason", "", "why it is made")
	flags.StringVar(&a.Limit, "limit", "", "the quota to top up or correct")
	flags.StringVar(&a.Subject, "subject", "", "the account of a quota with per keys, as the statements view shows it")
	flags.Var(&grant, "grant", "`N` units or money to add to the window's allowance, or to grant until --expires")
	flags.Var(&expires, "expires", "makes the grant a lasting one, which covers usage before this; without a zone it is the tenant's")
	flags.StringVar(&paid, "paid", "", "`MONEY` to charge for a lasting grant, in the plan's currency")
	flags.StringVar(&keyPath, "key", "", "for --expires: key `FILE` with the role tenants (default keys.tenants in the config)")
	flags.Var(&usage, "usage", "`N` units or money to add to what was used; negative takes back")
	flags.StringVar(&amount, "amount", "", "`MONEY` to add to the period, in the plan's currency; negative is a credit")
	flags.Var(&at, "at", "picks the window or the period, or starts a lasting grant; without a zone it is the tenant's (default now)")
	flags.BoolVar(&a.DryRun, "dry-run", false, "list the amounts, and record nothing")
	wait := flags.Duration("wait", 30*time.Second, "how long to wait for the ledger to show it")
	cmd.MarkFlagsOneRequired("grant", "usage", "amount")
	cmd.MarkFlagsMutuallyExclusive("grant", "usage", "amount")
	cmd.MarkFlagsMutuallyExclusive("limit", "amount")
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		a.Tenant = args[0]
		if a.ID == "" || a.Reason == "" || amount == "" && a.Limit == "" {
			return usagef("give --id and --reason, and --limit with a grant or a usage")
		}
		switch lasting := flags.Changed("expires"); {
		case lasting && grant == "":
			return usagef("--expires is only for a --grant")
		case !lasting && flags.Changed("paid"):
			return usagef("--paid is for a lasting grant: add --expires TIME, or --expires never")
		case flags.Changed("paid") && paid == "":
			return usagef("--paid is empty; leave it out for a gift")
		case amount == "":
			return nil
		}
		number, currency, _ := strings.Cut(amount, " ")
		a.Currency = strings.ToUpper(currency)
		if a.Amount, err = money.Parse(number); err != nil {
			return usagef("--amount: %w", err)
		}
		return nil
	}
	cmd.RunE = s.withStores(func(cmd *cobra.Command, _ []string, stores *node.Stores) (err error) {
		if a.At, err = at.of(cmd.Context(), stores, a.Tenant); err != nil {
			return err
		}
		if flags.Changed("expires") {
			r := grants.Request{
				Tenant: a.Tenant, ID: a.ID, Limit: a.Limit, Subject: a.Subject, Amount: string(grant), Paid: paid,
				Actor: a.Actor, Reason: a.Reason, DryRun: a.DryRun,
			}
			if flags.Changed("at") {
				r.At = cmp.Or(a.At, -1) // The start of 1970 must be refused, and not read as now.
			}
			return makeGrant(cmd, stores, r, expires.tenantTimeValue, keyPath)
		}
		if a.Grant, err = grant.of(cmd, stores, "grant", a); err != nil {
			return err
		}
		if a.Usage, err = usage.of(cmd, stores, "usage", a); err != nil {
			return err
		}
		a.Region = stores.Config.Region
		return recordAdjustment(cmd, stores, a, *wait)
	})
	actorFlag(cmd, &a.Actor)
	return cmd
}

// unitsValue is a flag that takes units, or money if its quota turns out to count that.
type unitsValue string

func (v *unitsValue) Set(text string) error {
	*v = unitsValue(text)
	if _, err := strconv.ParseInt(text, 0, 64); err == nil {
		return nil
	}
	number, _, _ := strings.Cut(text, " ")
	if _, err := money.Parse(number); err != nil {
		return errors.New("write a whole number of units, or money such as 12.50")
	}
	return nil
}

func (v *unitsValue) String() string { return string(*v) }

// Type is the released one, every value of which the flag still takes.
func (*unitsValue) Type() string { return "int64" }

// of returns the units for an adjustment's quota, or 0 if the flag was not given. It warns of what may not be meant.
func (v *unitsValue) of(cmd *cobra.Command, stores *node.Stores, flag string, a billing.Adjustment) (int64, error) {
	if *v == "" {
		return 0, nil
	}
	history, _, err := stores.History(cmd.Context())
	if err != nil {
		return 0, err
	}
	var currency string
	quota, found := history.Quota(a.Tenant, a.Limit, a.At)
	if found {
		currency = quota.Limit.Currency
	}
	units, err := grants.ParseAmount(flag, string(*v), currency)
	if err != nil && !found {
		return 0, errors.New(balances.NoQuota(history, a.Tenant, a.Limit, a.At))
	}
	for _, doubt := range grants.Doubts(flag, string(*v), currency) {
		cmd.PrintErrln("warning:", doubt)
	}
	lasting := func(g policy.Grant) bool { return g.Limit == quota.Limit.Name && g.Subject == a.Subject }
	if flag == "grant" && units > 0 && found && (quota.Limit.Window == policy.Lifetime || slices.ContainsFunc(history.Grants(a.Tenant), lasting)) {
		cmd.PrintErrln("warning: this is a top-up of the quota's window, which `grants` does not list and `void` cannot undo; for a lasting grant, add --expires TIME or --expires never")
	}
	return units, namingFlag(err)
}

func recordAdjustment(cmd *cobra.Command, stores *node.Stores, a billing.Adjustment, wait time.Duration) error {
	ctx := cmd.Context()
	biller, err := recordedBiller(cmd, stores)
	if err != nil {
		return err
	}
	log, err := stores.Kafka(ctx)
	if err != nil {
		return err
	}
	store, err := stores.ClickHouse(ctx)
	if err != nil {
		return err
	}
	done, err := biller.MakeAdjustment(ctx, log, a)
	if err != nil {
		return err
	}
	recorded, repeat := done.Adjustment, done.Repeat
	if repeat && cmd.Flags().Changed("at") && recorded.At != a.At {
		return fmt.Errorf("tenant %q already has the adjustment %q, at %s: to move it, enter its opposite and then this one, each with another --id", recorded.Tenant, recorded.ID, recorded.At)
	}
	if a.Grant > 0 && !repeat {
		history, _, err := stores.History(ctx)
		if err != nil {
			return err
		}
		// A top-up is for the window at its own time, so only the status then matters.
		for _, warning := range grants.WarnOfClosed(history, recorded.Tenant, recorded.At) {
			cmd.PrintErrln("warning:", warning)
		}
	}
	if err := noteEffects(cmd, done.Effects, done.Credits); err != nil {
		return err
	}
	if a.DryRun && !repeat {
		fmt.Fprintf(cmd.OutOrStdout(), "Would record %q for %q: %s, at %s.\n", recorded.ID, recorded.Tenant, recorded, recorded.At)
		return nil
	}
	shown, err := pollFor(ctx, wait, pollEvery, func() (bool, error) {
		found, err := books.New(store).Adjustment(ctx, recorded.Tenant, recorded.ID)
		if found != nil && found.String() != recorded.String() {
			return false, fmt.Errorf("tenant %q got a different adjustment %q at the same time (%s, by %s), and that one counts: give this one another --id",
				found.Tenant, found.ID, found, found.Actor)
		}
		return found != nil, err
	})
	if err != nil {
		return err
	}
	verb := "Recorded"
	if repeat {
		verb = "Already recorded"
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s %q for %q: %s, at %s.\n", verb, recorded.ID, recorded.Tenant, recorded, recorded.At)
	if !shown {
		fmt.Fprintln(cmd.ErrOrStderr(), "It is safe in Kafka, but no recorder has stored it yet.")
	}
	return nil
}
