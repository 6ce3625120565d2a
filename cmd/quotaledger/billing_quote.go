package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/billing/rating"
	"quotaledger/internal/output"
	"quotaledger/ledger/money"
	"quotaledger/policy"
)

func newBillingQuoteCommand() *cobra.Command {
	var path, plan, tenant, on, discount string
	var calls rating.Calls
	cmd := &cobra.Command{
		Use:   "quote --policy FILE --plan NAME [LIMIT=AMOUNT]...",
		Short: "Price one period in which each limit used that many units, or that much money, in one window",
		Example: `  quotaledger billing quote --policy policy.yaml --plan pro daily=80000 tokens=12000000
  quotaledger billing quote --policy policy.yaml --plan team spend=120.50
  quotaledger billing quote --policy policy.yaml --plan team --count 5000 --usage input_tokens=1200,output_tokens=300 --attribute model=large`,
	}
	format := formatFlag(cmd)
	cmd.Flags().StringVar(&path, "policy", "", "the policy `FILE`")
	cmd.Flags().StringVar(&plan, "plan", "", "the plan's `NAME`")
	cmd.Flags().StringVar(&tenant, "tenant", "", "apply this tenant's own limits too")
	cmd.Flags().StringVar(&on, "on", "", "use the plan's prices on this `DATE`, such as 2027-02-01 (default today, in UTC)")
	cmd.Flags().StringVar(&discount, "discount", "0%", "take this `PERCENT` off, within the plan's negotiable")
	cmd.Flags().Int64Var(&calls.Count, "count", 1, "how many calls to add, each as --usage, --attribute, --app and --endpoint say")
	usageFlag(cmd.Flags(), &calls.Request.Usage, "one call's amounts, as `METER=UNITS`")
	cmd.Flags().StringToStringVar(&calls.Request.Attributes, "attribute", nil, "the calls' attributes, as `KEY=VALUE`")
	cmd.Flags().StringVar(&calls.Request.App, "app", "", "the calls' app")
	cmd.Flags().StringVar(&calls.Request.Endpoint, "endpoint", "", "the `NAME` of the calls' endpoint")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if path == "" || plan == "" {
			return usagef("give both --policy and --plan")
		}
		date, err := time.Parse(time.DateOnly, cmp.Or(on, time.Now().UTC().Format(time.DateOnly)))
		if err != nil {
			return usagef("--on %q is no date such as 2027-02-01", on)
		}
		off, err := policy.ParsePercent(discount)
		if err != nil {
			return usagef("--discount %v", err)
		}
		if calls.Count < 1 {
			return usagef("--count must be at least 1")
		}
		if calls.Day = policy.DayOf(date); !slices.ContainsFunc([]string{"count", "usage", "attribute", "app", "endpoint"}, cmd.Flags().Changed) {
			calls.Count = 0
		}
		_, p, err := readPolicy(path)
		if err != nil {
			return err
		}
		p = p.On(calls.Day)
		used := map[string]int64{}
		for _, arg := range args {
			name, number, _ := strings.Cut(arg, "=")
			units, ok := quotedUnits(p.Limit(policy.Normalize(plan), tenant, policy.Normalize(name)), number)
			if _, twice := used[name]; !ok || units < 0 || twice {
				return usagef("%q: name each limit once, as LIMIT=UNITS with a whole number of 0 or more, or like LIMIT=12.50 for a money limit", arg)
			}
			used[name] = units
		}
		quote, err := rating.NewQuoteOfCalls(p, plan, tenant, used, calls, off)
		if err != nil {
			return err
		}
		if *format == output.JSONLines {
			return json.NewEncoder(cmd.OutOrStdout()).Encode(quote)
		}
		for _, limit := range slices.Sorted(maps.Keys(quote.Usage)) {
			if excess := quote.Usage[limit].Excess; excess > 0 {
				fmt.Fprintf(cmd.ErrOrStderr(), "%q: %d units are past the cap. An enforcer would refuse them; they are billed only with `excess: bill`.\n", limit, excess)
			}
		}
		for _, limit := range slices.Sorted(maps.Keys(quote.Spend)) {
			if excess := quote.Spend[limit].Excess; excess.Sign() > 0 {
				fmt.Fprintf(cmd.ErrOrStderr(), "%q: %s is past the cap. An enforcer would refuse it; it is billed only with `excess: bill`.\n", limit, excess)
			}
		}
		return printRatedLines(cmd.OutOrStdout(), *format, quote.Lines, quote.Currency)
	}
	return cmd
}

// quotedUnits reads money for a money limit. For an unknown limit it does too, so that the quote gets to name the known ones.
func quotedUnits(limit *policy.Limit, text string) (units int64, ok bool) {
	if limit != nil && limit.Currency == "" {
		units, err := strconv.ParseInt(text, 10, 64)
		return units, err == nil
	}
	amount, err := money.Parse(text)
	units, ok = amount.Billionths()
	return units, err == nil && (ok || limit == nil)
}

// printRatedLines adds the total of each currency, but only to a table: in a CSV it would be summed with the lines.
// As in exports, subkinds get columns only if a line has one.
func printRatedLines(out io.Writer, format output.Format, lines []rating.Line, own string) error {
	columns := []string{"kind", "plan", "limit_name", "price", "reference", "units", "amount", "currency"}
	if slices.ContainsFunc(lines, func(l rating.Line) bool { return l.Subkind != "" }) {
		columns = append(columns, "subkind", "earned")
	}
	rows, none := output.New(out, format, columns...), output.Cell{}
	add := func(cells ...output.Cell) { rows.Add(cells[:len(columns)]...) }
	for _, l := range lines {
		earned := none
		if !l.Earned.IsZero() {
			earned = output.Money(l.Earned.String())
		}
		add(output.Text(string(l.Kind)), output.Text(l.Plan), output.Text(l.Limit), output.Text(l.Price), output.Text(l.Reference),
			output.Int(l.Units), output.Money(l.Amount.String()), output.Text(l.Currency), output.Text(string(l.Subkind)), earned)
	}
	if format == output.Table {
		for _, currency := range rating.Currencies(own, lines) {
			add(output.Text("total"), none, none, none, none, none, output.Money(rating.Total(lines, currency).String()), output.Text(currency), none, none)
		}
	}
	return rows.Close()
}
