// Package verify checks the ledger against itself and against Redis, and names each difference.
// It changes no count, and may run under traffic.
package verify

import (
	"context"
	"fmt"
	"slices"
	"time"

	"quotaledger/internal/health"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
	"quotaledger/ledger/recorder"
	"quotaledger/policy"
	"quotaledger/reconcile"
)

// Counters is a region's Redis.
type Counters interface {
	Take(ctx context.Context, take counter.Take) (counter.Outcome, error)
	health.Registry
	Time(context.Context) (policy.Instant, error)
	Proven(context.Context) (bool, error)
	Wake(context.Context) error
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
	// Now is the machine's clock.
	Now func() time.Time
	// Billing checks the closed periods.
	Billing Check
	// LogFaults, if set, returns what the ledger lacks of Kafka.
	LogFaults func(context.Context) ([]recorder.Fault, error)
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
	for _, step := range []func(context.Context) error{v.awaitLedger, v.checkLog, v.checkHealth, v.checkCounters, v.checkEntries, v.checkBilling} {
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
		// A user who may not write to Redis only waits longer.
		_ = v.Counters.Wake(ctx)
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
