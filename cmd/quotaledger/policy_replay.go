package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/internal/node"
	"quotaledger/internal/output"
	"quotaledger/internal/replay"
	"quotaledger/ledger/sheet"
	"quotaledger/policy"
)

// replayWait is how long a replay waits for the ledger to be complete up to its end.
const replayWait = 10 * time.Second

// replayFlags say which calls to replay.
type replayFlags struct {
	since, until, against string
	tenants, flows        []string
	length                time.Duration
}

func newPolicyReplayCommand(s *settings) *cobra.Command {
	var f replayFlags
	cmd := &cobra.Command{
		Use:   "replay FILE",
		Short: "Show whom a policy would have denied or allowed, and how bills would have moved; exit 1 if anything differs",
		Long: `Decide the recorded calls again, as if FILE had been released at --since, and compare the
answers and the bills with the ledger's. Imported rows are charged under FILE too, and are never
denied. Nothing is written.

--synthetic makes calls up instead, and compares FILE with the live release or with --against.
A flow needs a rate. It may have tenant, plan, app, endpoint, method, path, usage.METER, lasts
(how long a call holds its slots) and any attribute. {N} in a value counts from 1 to N in turn.`,
		Example: `  quotaledger policy replay policy.yaml --since 24h
  quotaledger policy replay policy.yaml --since 2027-03-01T00:00:00Z --until 7d --tenant acme --format csv
  quotaledger policy replay policy.yaml --synthetic 'rate=50/second,tenant=acme,user=u{100}' --for 1h`,
		Args: cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	flags.StringVar(&f.since, "since", "24h", "the start: a `TIME` with a zone, or how long ago, such as 90m or 7d")
	flags.StringVar(&f.until, "until", "0s", "the end, as a `TIME` or how long ago")
	flags.StringArrayVar(&f.tenants, "tenant", nil, "replay only the tenant `ID`; may be repeated")
	flags.StringArrayVar(&f.flows, "synthetic", nil, "make up a `FLOW` of calls; may be repeated")
	flags.DurationVar(&f.length, "for", time.Hour, "how long the made-up calls go on, from now")
	flags.StringVar(&f.against, "against", "", "compare made-up calls with this policy `FILE`, and use no store")
	for _, recorded := range []string{"since", "until", "tenant"} {
		cmd.MarkFlagsMutuallyExclusive("synthetic", recorded)
	}
	format := formatFlag(cmd)
	cmd.RunE = s.withStores(func(cmd *cobra.Command, args []string, stores *node.Stores) error {
		_, next, err := readPolicy(args[0])
		if err != nil {
			return err
		}
		began := time.Now()
		shown := began
		options := replay.Options{Policy: next, Tenants: f.tenants, Progress: func(done, total int64) {
			if time.Since(shown) > 2*time.Second {
				shown = time.Now()
				cmd.PrintErrf("replayed %d of %d\n", done, total)
			}
		}}
		run := f.recorded
		if len(f.flows) > 0 {
			run = f.synthetic
		} else if flags.Changed("for") || f.against != "" {
			return usagef("--for and --against need --synthetic FLOW")
		}
		report, err := run(cmd, stores, options)
		if errors.Is(err, replay.ErrTooLarge) {
			return fmt.Errorf("%w; replay a shorter time, or fewer tenants", err)
		} else if err != nil {
			return err
		}
		return printReplay(cmd, *format, report, time.Since(began))
	})
	return cmd
}

// instantOrAge reads a time, or a length of time before now.
func instantOrAge(flag, text string, now time.Time) (policy.Instant, error) {
	age, err := time.ParseDuration(text)
	if digits, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(digits, 10, 14)
		age = time.Duration(days) * 24 * time.Hour
	}
	at := now.Add(-age)
	if err != nil {
		at, err = sheet.Calendar{}.Time(text)
	}
	if err != nil || at.After(now) || at.Unix() < 0 {
		return 0, usagef("%s %q is neither a past time with a zone, such as 2027-03-01T09:00:00Z, nor an age, such as 24h or 7d", flag, text)
	}
	return policy.InstantOf(at), nil
}

func (f *replayFlags) recorded(cmd *cobra.Command, stores *node.Stores, o replay.Options) (*replay.Report, error) {
	ctx, now := cmd.Context(), time.Now()
	since, sinceErr := instantOrAge("--since", f.since, now)
	until, err := instantOrAge("--until", f.until, now)
	if err := errors.Join(sinceErr, err); err != nil {
		return nil, err
	} else if since >= until {
		return nil, usagef("--since %s is not before --until %s", since, until)
	}
	store, err := stores.ClickHouse(ctx)
	if err != nil {
		return nil, err
	}
	complete, err := awaitComplete(ctx, stores, until, replayWait)
	if err != nil {
		return nil, err
	} else if complete <= since {
		return nil, fmt.Errorf("the ledger is complete only up to %s; `quotaledger streams` shows what holds it back", complete)
	} else if complete < until {
		cmd.PrintErrf("warning: the ledger is complete only up to %s, so the replay ends there\n", complete)
	}
	history, _, err := stores.History(ctx)
	if err != nil {
		return nil, err
	}
	o.Span = policy.Window{Start: since, End: min(until, complete)}
	return replay.Recorded(ctx, store, history, o)
}

func (f *replayFlags) synthetic(cmd *cobra.Command, stores *node.Stores, o replay.Options) (*replay.Report, error) {
	if f.length < time.Millisecond || f.length > 366*24*time.Hour {
		return nil, usagef("--for must be from a millisecond to a year")
	}
	flows := make([]replay.Flow, len(f.flows))
	for i, text := range f.flows {
		var err error
		if flows[i], err = replay.ParseFlow(text); err != nil {
			return nil, usagef("--synthetic: %w", err)
		}
	}
	history, err := f.baseline(cmd.Context(), stores)
	if err != nil {
		return nil, err
	}
	now := policy.InstantOf(time.Now())
	o.Span = policy.Window{Start: now, End: now.Add(f.length)}
	return replay.Synthetic(cmd.Context(), history, flows, o)
}

// baseline returns what synthetic calls are compared with: the policy in --against, or else the
// releases in Kafka, or without either a policy that allows everything.
func (f *replayFlags) baseline(ctx context.Context, stores *node.Stores) (*policy.History, error) {
	if f.against == "" && len(stores.Config.Kafka) > 0 {
		history, _, err := stores.History(ctx)
		return history, err
	}
	p, err := policy.Parse("no limits", []byte("unmatched: allow\nshared: {all: {unlimited: true}}"))
	if f.against != "" {
		_, p, err = readPolicy(f.against)
	}
	if err != nil {
		return nil, err
	}
	history := policy.NewHistory(policy.PrivateKey{})
	return history, history.AddRelease(policy.Release{Version: 1, Policy: p})
}

var (
	denialColumns = []string{"limit", "denied_before", "denied_after", "newly_denied", "newly_allowed"}
	billColumns   = []string{"period_start", "currency", "bill_before", "bill_after", "bill_change"}
)

func printReplay(cmd *cobra.Command, format output.Format, r *replay.Report, took time.Duration) error {
	var denials, bills [][]output.Cell
	for _, d := range r.Denials {
		denials = append(denials, []output.Cell{
			output.Text(d.Tenant), output.Text(d.Limit), output.Int(d.Before), output.Int(d.After), output.Int(d.NewlyDenied), output.Int(d.NewlyAllowed),
		})
	}
	for _, b := range r.Bills {
		bills = append(bills, []output.Cell{
			output.Text(b.Tenant), output.Time(b.PeriodStart.Time()), output.Text(b.Currency),
			output.Money(b.Before.String()), output.Money(b.After.String()), output.Money(b.Change().String()),
		})
	}
	write := writeReplayRows
	if format == output.Table {
		write = writeReplayTables
	}
	if err := write(cmd, format, denials, bills); err != nil {
		return err
	}
	for _, caveat := range r.Caveats {
		cmd.PrintErrln("note:", caveat)
	}
	replayed := fmt.Sprint(r.Calls, " calls")
	if r.Rows > 0 {
		replayed += fmt.Sprint(" and ", r.Rows, " imported rows")
	}
	cmd.PrintErrf("Replayed %s from %s to %s in %s: %d newly denied, %d newly allowed; bills that move: %d.\n", replayed,
		r.Span.Start.Time().Format(time.RFC3339), r.Span.End.Time().Format(time.RFC3339), took.Round(time.Millisecond), r.NewlyDenied, r.NewlyAllowed, len(r.Bills))
	if len(denials)+len(bills) > 0 {
		return errors.New("the policy would make a difference")
	}
	return nil
}

func writeReplayTables(cmd *cobra.Command, format output.Format, denials, bills [][]output.Cell) error {
	var errs []error
	for i, table := range [][][]output.Cell{denials, bills} {
		if len(table) == 0 {
			continue
		}
		rows := output.New(cmd.OutOrStdout(), format, append([]string{"tenant"}, [][]string{denialColumns, billColumns}[i]...)...)
		for _, row := range table {
			rows.Add(row...)
		}
		errs = append(errs, rows.Close())
		fmt.Fprintln(cmd.OutOrStdout())
	}
	return errors.Join(errs...)
}

// writeReplayRows gives both kinds of row the same columns, and leaves the other kind's null.
func writeReplayRows(cmd *cobra.Command, format output.Format, denials, bills [][]output.Cell) error {
	rows := output.New(cmd.OutOrStdout(), format, slices.Concat([]string{"kind", "tenant"}, denialColumns, billColumns)...)
	for _, row := range denials {
		rows.Add(slices.Concat([]output.Cell{output.Text("denials")}, row, make([]output.Cell, len(billColumns)))...)
	}
	for _, row := range bills {
		rows.Add(slices.Concat([]output.Cell{output.Text("bill"), row[0]}, make([]output.Cell, len(denialColumns)), row[1:])...)
	}
	return rows.Close()
}
