package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"quotaledger/internal/adjustments"
	"quotaledger/internal/api/convert"
	"quotaledger/ledger/money"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func newAdjustCommand(s *settings) *cobra.Command {
	r := new(quotaledgerv1.AdjustRequest)
	var subject string
	var grant, usage unitsValue
	var at tenantTimeValue
	var expires expiryValue
	cmd := &cobra.Command{
		Use:   "adjust TENANT --id ID --reason TEXT (--limit L --grant N [--expires TIME|never [--paid MONEY]] | --limit L --usage N | --amount MONEY | --call DECISION_ID --used METER=UNITS)",
		Short: "Record a top-up, a lasting grant, a usage correction or a credit",
		Long: `Record a top-up, a lasting grant, a usage correction or a credit. The same id twice is one
adjustment. One that is dated in a closed period becomes an adjustment of that period. It lists the
amounts before and after on standard error, and refuses to take back more units than there are.

A grant with --expires outlives its window, and covers usage from --at on. It is signed, as a tenant
record is. For a quota on a money meter, --grant and --usage are money.

--call replaces a reserved call's usage, on every quota of the plan and at the call's own prices. It is signed too.`,
		Example: `  quotaledger adjust acme --id order-812 --reason "bought a top-up" --limit daily --grant 10000
  quotaledger adjust acme --id order-813 --reason "prepaid credit" --limit spend --grant 110.00 --expires never --paid 100.00
  quotaledger adjust acme --id case-77 --reason "our retries" --limit daily --usage -250 --at 2026-03-14T12:00:00Z
  quotaledger adjust acme --id case-78 --reason "service credit" --amount -25.00 --dry-run
  quotaledger adjust acme --id case-79 --reason "the provider's count" --call 3k7qv2m4xw6zt5ab-42 --used output_tokens=800`,
		Args: cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	flags.StringVar(&r.Id, "id", "", "names the adjustment among the tenant's")
	flags.StringVar(&r.Reason, "reason", "", "why it is made")
	flags.StringVar(&r.Limit, "limit", "", "the quota to top up or correct")
	flags.StringVar(&subject, "subject", "", "the account of a quota with per keys, as the statements view shows it")
	flags.Var(&grant, "grant", "`N` units or money to add to the window's allowance, or to grant until --expires")
	flags.Var(&expires, "expires", "makes the grant a lasting one, which covers usage before this; without a zone it is the tenant's")
	flags.StringVar(&r.Paid, "paid", "", "`MONEY` to charge for a lasting grant, in the plan's currency")
	flags.String("key", "", "for --expires or --call: key `FILE` with the role tenants (default keys.tenants in the config)")
	flags.Var(&usage, "usage", "`N` units or money to add to what was used; negative takes back")
	flags.StringVar(&r.Amount, "amount", "", "`MONEY` to add to the period, in the plan's currency; negative is a credit")
	flags.Var(&at, "at", "picks the window or the period, or starts a lasting grant; without a zone it is the tenant's (default now)")
	flags.StringVar(&r.DecisionId, "call", "", "the `DECISION_ID` of a reserved call to correct")
	flags.StringToInt64Var(&r.Used, "used", nil, "that call's real amounts, as `METER=UNITS`; a meter left out stays as it is")
	flags.BoolVar(&r.DryRun, "dry-run", false, "list the amounts, and record nothing")
	wait := flags.Duration("wait", 30*time.Second, "how long to wait for the ledger to show it, up to a minute")
	cmd.MarkFlagsOneRequired("grant", "usage", "amount", "call")
	cmd.MarkFlagsMutuallyExclusive("grant", "usage", "amount", "call")
	cmd.MarkFlagsRequiredTogether("call", "used")
	cmd.MarkFlagsMutuallyExclusive("limit", "amount")
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		r.Tenant = args[0]
		if r.GetId() == "" || r.GetReason() == "" || r.GetAmount()+r.GetLimit()+r.GetDecisionId() == "" {
			return usagef("give --id and --reason, and --limit with a grant or a usage")
		}
		switch lasting := flags.Changed("expires"); {
		case lasting && grant == "":
			return usagef("--expires is only for a --grant")
		case !lasting && flags.Changed("paid"):
			return usagef("--paid is for a lasting grant: add --expires TIME, or --expires never")
		case flags.Changed("paid") && r.GetPaid() == "":
			return usagef("--paid is empty; leave it out for a gift")
		case r.GetAmount() == "":
			return nil
		}
		number, _, _ := strings.Cut(r.GetAmount(), " ")
		if _, err = money.Parse(number); err != nil {
			return usagef("--amount: %w", err)
		}
		return nil
	}
	cmd.RunE = s.withAPI(func(cmd *cobra.Command, _ []string, conn grpc.ClientConnInterface) error {
		r.Grant, r.Usage, r.At, r.ExpiresAt = string(grant), string(usage), string(at), expires.String()
		r.Subject, r.Wait = convert.SubjectMap(subject), durationpb.New(min(max(*wait, 0), adjustments.LongestWait))
		done, err := quotaledgerv1.NewAdjustmentsClient(conn).Adjust(cmd.Context(), r)
		if err != nil {
			return asReleased(r, err)
		}
		return showAdjustment(cmd, done)
	})
	actorFlag(cmd, new(string))
	return cmd
}

// asReleased keeps the first release's exit status. That called it wrong usage only if a number could not be read.
func asReleased(r *quotaledgerv1.AdjustRequest, err error) error {
	fault, ok := errors.AsType[*policy.FieldError](err)
	if !ok || r.GetExpiresAt() != "" {
		return err
	}
	if _, notWhole := strconv.ParseInt(r.GetGrant()+r.GetUsage(), 0, 64); notWhole != nil && (fault.Field == "grant" || fault.Field == "usage") {
		return err
	}
	if fault.Field == "decision_id" {
		return fmt.Errorf("--call: %s", fault.Problem)
	}
	if fault.Field == "tenant" {
		return errors.New(fault.Problem)
	}
	return fmt.Errorf("--%s: %s", fault.Field, fault.Problem)
}

func showAdjustment(cmd *cobra.Command, a *quotaledgerv1.Adjustment) error {
	outcome := a.GetOutcome()
	effects, credits, err := convert.Effects(outcome)
	if err != nil {
		return err
	}
	printWarnings(cmd, outcome.GetWarnings())
	verb, lasting, waits := "Recorded", a.GetKind() == "lasting grant", a.GetStatus() == "pending"
	switch {
	case outcome.GetRepeat() && !waits:
		verb = "Already recorded"
	case outcome.GetDryRun():
		verb = "Would record"
	case waits:
		verb = "Asked for"
	}
	if !lasting || !outcome.GetRepeat() || waits {
		if err := noteEffects(cmd, effects, credits); err != nil {
			return err
		}
	}
	for _, note := range a.GetNotes() {
		cmd.PrintErrln(note)
	}
	what := a.GetDescription()
	if !lasting && a.GetAt() != nil {
		what += fmt.Sprintf(", at %s", convert.InstantOr(a.GetAt(), 0))
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s %q for %q: %s.\n", verb, a.GetId(), a.GetTenant(), what)
	if waits && !outcome.GetDryRun() {
		cmd.PrintErrln(howToApprove(a.GetTenant(), a.GetId()))
	}
	return nil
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

// expiryValue is a tenantTimeValue that also takes "never".
type expiryValue struct{ tenantTimeValue }

func (v *expiryValue) Set(text string) error {
	if strings.EqualFold(text, convert.Never) {
		v.tenantTimeValue = convert.Never
		return nil
	}
	return v.tenantTimeValue.Set(text)
}

func (*expiryValue) Type() string { return "TIME|never" }
