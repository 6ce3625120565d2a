// Package verify checks the ledger against itself and against Redis, and names each difference.
// It writes nothing, and may run under traffic.
package verify

import (
	"context"
	"fmt"
	"slices"
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
	"quotaledger/reconcile"
)

// Counters is a region's Redis.
type Counters interface {
	Time(context.Context) (policy.Instant, error)
	Proven(context.Context) (bool, error)
	Read(context.Context, []ledger.AccountWindow) ([]counter.State, error)
}

// Check is a further check, which returns a sentence for each difference.
type Check func(context.Context, *clickhouse.Store) ([]string, error)

// Config says what to verify.
type Config struct {
	Store    *clickhouse.Store
	Counters Counters
	Region   string
	// Homes is nil for a single region.
	Homes *reconcile.Homes
	// Wait is how long to wait for the ledger to be complete up to the call, and for the counters to agree with it.
	Wait time.Duration
	// Billing checks the closed periods.
	Billing Check
}

// Kind names what was compared.
type Kind string

// The kinds of difference.
const (
	Incomplete Kind = "watermark"
	Gap        Kind = "gap"
	Removed    Kind = "entry"
	Tally      Kind = "tally"
	Fold       Kind = "daily_total"
	Counter    Kind = "counter"
	Billing    Kind = "billing"
)

// Difference is one thing that does not agree. Fields that do not apply are zero.
type Difference struct {
	Kind    Kind
	Account ledger.AccountWindow
	Stream  string
	// FirstSeq and LastSeq bound the entries concerned.
	FirstSeq, LastSeq uint64
	// Message says all of it in one sentence.
	Message string
}

// Report is what a verification looked at, and what it found.
type Report struct {
	Watermark         policy.Instant
	Streams, Counters int
	Entries           uint64
	Differences       []Difference
	// Notes are facts that the ledger has already accounted for, such as an abandoned stream.
	Notes []string
}

// Summary says in a line what was compared.
func (r Report) Summary() string {
	complete := "no watermark yet"
	if r.Watermark > 0 {
		complete = "complete up to " + r.Watermark.String()
	}
	return fmt.Sprintf("entries %d, streams %d, counters %d, differences %d; %s", r.Entries, r.Streams, r.Counters, len(r.Differences), complete)
}

// Run verifies. An error means that it could not look; what it found is in the report.
func Run(ctx context.Context, config Config) (Report, error) {
	v := &verifier{Config: config, deadline: time.Now().Add(config.Wait)}
	for _, step := range []func(context.Context) error{v.awaitLedger, v.checkCounters, v.checkEntries, v.checkBilling} {
		if err := step(ctx); err != nil {
			return Report{}, err
		}
	}
	return v.report, nil
}

type verifier struct {
	Config
	deadline time.Time
	report   Report
}

const pollEvery = 200 * time.Millisecond

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

func (v *verifier) differ(d Difference, format string, args ...any) {
	d.Message = fmt.Sprintf(format, args...)
	v.report.Differences = append(v.report.Differences, d)
}

func (v *verifier) note(format string, args ...any) {
	v.report.Notes = append(v.report.Notes, fmt.Sprintf(format, args...))
}

// await reports whether the watermark reached the instant by the deadline.
func (v *verifier) await(ctx context.Context, instant policy.Instant, deadline time.Time) (reached bool, err error) {
	for {
		v.report.Watermark, err = v.Store.CompleteUpTo(ctx)
		if reached = v.report.Watermark >= instant; reached || err != nil || time.Now().After(deadline) {
			return reached, err
		}
		if err := pause(ctx, pollEvery); err != nil {
			return false, err
		}
	}
}

func (v *verifier) awaitLedger(ctx context.Context) error {
	called, err := v.Counters.Time(ctx)
	if err != nil {
		return err
	}
	if reached, err := v.await(ctx, called, v.deadline); reached || err != nil || v.Wait == 0 {
		return err
	}
	streams, err := v.Store.OpenStreams(ctx)
	if err != nil {
		return err
	}
	behind := fmt.Sprintf("after %s the ledger is complete only up to %s", v.Wait, v.report.Watermark)
	if v.report.Watermark == 0 {
		behind = fmt.Sprintf("after %s the ledger has no watermark", v.Wait)
	}
	streams = slices.DeleteFunc(streams, func(s ledger.Stream) bool { return s.Kind != ledger.EnforcerStream || s.CompleteTime >= called })
	for _, s := range streams {
		v.differ(Difference{Kind: Incomplete, Stream: s.Name, FirstSeq: s.HighestSeq, LastSeq: s.HighestSeq},
			"%s: stream %s of enforcer %q is complete up to %s", behind, s.Name, s.Enforcer, s.CompleteTime)
	}
	if len(streams) == 0 {
		v.differ(Difference{Kind: Incomplete}, "%s: no recorder is running, it is behind, or an enforcer cannot reach Kafka", behind)
	}
	return nil
}

func (v *verifier) checkEntries(ctx context.Context) error {
	audit, err := v.Store.Audit(ctx)
	if err != nil {
		return err
	}
	givenUp := map[string][]ledger.Gap{}
	for _, s := range audit.Streams {
		v.report.Streams++
		v.report.Entries += s.HighestSeq
		open := s.OpenGaps()
		givenUp[s.Name] = s.Gaps[:len(s.Gaps)-len(open)]
		for _, gap := range open {
			v.differ(Difference{Kind: Gap, Stream: s.Name, FirstSeq: gap.First, LastSeq: gap.Last}, "stream %s lacks %s", s.Name, gap)
		}
		for _, gap := range givenUp[s.Name] {
			v.note("stream %s was abandoned without %s", s.Name, gap)
		}
		if s.Abandoned() && !s.Closed {
			v.note("stream %s was abandoned at %s; the ledger knows nothing of it after entry %d", s.Name, s.AbandonedAt, s.HighestSeq)
		}
	}
	if expired := audit.Expired(); expired > 0 {
		v.note("%d entries had expired when the ledger was rebuilt; their tallies come from checkpoints", expired)
	}
	if count, err := audit.SetAsideCount(ctx); err != nil {
		return err
	} else if count > 0 {
		v.note("%d corrupt records were set aside; the view set_aside has them", count)
	}

	removed, err := audit.Removed(ctx)
	if err != nil {
		return err
	}
	for _, r := range removed {
		v.differ(Difference{Kind: Removed, Stream: r.Stream, FirstSeq: r.First, LastSeq: r.Last}, "stream %s had %s, and ClickHouse no longer does", r.Stream, r.Gap)
	}
	tallies, err := audit.Tallies(ctx)
	if err != nil {
		return err
	}
	for _, t := range tallies {
		message := describe(t)
		// A running tally includes the charges of entries that were lost.
		if slices.ContainsFunc(givenUp[t.Stream], func(g ledger.Gap) bool { return g.First <= t.LastSeq && t.FirstSeq <= g.Last }) {
			v.note("%s, because some were abandoned", message)
			continue
		}
		v.differ(Difference{Kind: Tally, Account: t.AccountWindow, Stream: t.Stream, FirstSeq: t.FirstSeq, LastSeq: t.LastSeq}, "%s", message)
	}
	return v.checkFolds(ctx, audit)
}

func describe(t clickhouse.TallyDifference) string {
	tally := fmt.Sprintf("the tally of stream %s, %s,", t.Stream, ledger.Gap{First: t.FirstSeq, Last: t.LastSeq})
	if t.Tally == t.Entries {
		return fmt.Sprintf("%s: %s grants %d units, and the entries %d", t.AccountWindow, tally, t.TallyGranted, t.EntriesGranted)
	}
	return fmt.Sprintf("%s: %s has %d units, and the entries sum to %d", t.AccountWindow, tally, t.Tally, t.Entries)
}

func (v *verifier) checkFolds(ctx context.Context, audit *clickhouse.Audit) error {
	first, err := audit.Folds(ctx)
	if err != nil || len(first) == 0 {
		return err
	}
	// Late usage that was being written is marked by the second look.
	if err := pause(ctx, 2*time.Second); err != nil {
		return err
	}
	second, err := audit.Folds(ctx)
	for _, f := range second {
		if slices.Contains(first, f) {
			v.differ(Difference{Kind: Fold, Account: f.AccountWindow},
				"%s: the total for %s is %d units, and its tallies sum to %d", f.AccountWindow, f.Day, f.Total, f.Tallies)
		}
	}
	return err
}

func (v *verifier) checkBilling(ctx context.Context) error {
	if v.Billing == nil {
		return nil
	}
	messages, err := v.Billing(ctx, v.Store)
	for _, message := range messages {
		v.differ(Difference{Kind: Billing}, "%s", message)
	}
	return err
}
