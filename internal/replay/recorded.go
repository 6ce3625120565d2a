package replay

import (
	"context"
	"time"

	"quotaledger/internal/tables"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

const (
	// longestWarmUp bounds how much is read from before the span.
	longestWarmUp = 24 * time.Hour
	// longestMonth reaches back to the start of any month that is open.
	longestMonth = 32 * 24 * time.Hour
)

// Options say what to replay.
type Options struct {
	// Policy is tried as if it had been released at the start of Span.
	Policy *policy.Policy
	Span   policy.Window
	// Tenants is empty for all of them.
	Tenants []string
	// Progress, if set, is told often how many entries are done.
	Progress func(done, total int64)
}

// Recorded compares the ledger's answers and bills with those that a policy would have given.
func Recorded(ctx context.Context, store *clickhouse.Store, history *policy.History, o Options) (*Report, error) {
	fork, err := history.Fork(o.Policy, o.Span.Start)
	if err != nil {
		return nil, err
	}
	// The policy overtakes price corrections too, by a later one that covers all the span's periods.
	err = fork.AddCorrection(policy.PriceCorrection{
		Span: policy.Window{Start: o.Span.Start, End: o.Span.End.Add(policy.LongestPeriod)}, Version: fork.Latest().Version, Made: policy.Forever,
	})
	if err != nil {
		return nil, err
	}
	var tenants []string
	for _, tenant := range o.Tenants {
		tenants = append(tenants, policy.Normalize(tenant))
	}
	from := &source{store: store, history: history, filter: tables.EntryFilter{Tenants: tenants}}
	live, since := history.At(o.Span.Start).Policy, o.Span.Start.Add(-longestMonth)
	if fork.HasLongSpans() {
		since = o.Span.Start.Add(-policy.LongestPeriod)
	}
	// A price correction can put usage under any release.
	var policies []*policy.Policy
	for version := range fork.Latest().Version {
		if release := fork.Release(version + 1); release != nil {
			policies = append(policies, release.Policy)
		}
	}

	// The ledger's own usage, at the span's end, is what the bills are compared with.
	was := newPlayer(history, o.Span.End, policies...)
	if len(was.usage.limits) > 0 {
		if err := from.load(ctx, since, was); err != nil {
			return nil, err
		}
	}
	r := &rerun{player: newPlayer(fork.History, o.Span.Start, policies...), report: Report{Span: o.Span}, latest: history.Latest().Version}
	if err := from.load(ctx, since, r.player); err != nil {
		return nil, err
	}
	if r.entered, r.rows, err = from.enteredIn(ctx, o.Span, fork.History); err != nil {
		return nil, err
	}
	warmed := policy.Window{Start: o.Span.Start.Add(-warmUp(longestWarmUp, o.Policy)), End: o.Span.End}
	if err := from.read(ctx, warmed, o.Progress, func(e event) error { return r.take(ctx, e) }); err != nil {
		return nil, err
	}
	if err := r.enterUpTo(ctx, o.Span.End); err != nil {
		return nil, err
	}
	r.report.finish(side{history, was.usage}, side{fork.History, r.usage}, tenants)
	r.explain(o, live)
	return &r.report, nil
}

// rerun is a replay of recorded calls under way.
type rerun struct {
	*player
	report  Report
	entered []tables.Usage
	rows    importedRows
	// latest is the live release's version.
	latest uint32
	// degraded and otherReleases count the calls that were answered without Redis, or by another release.
	// Both make a replay less than exact.
	degraded, otherReleases int64
}

func (r *rerun) take(ctx context.Context, e event) error {
	if e.at < r.report.Span.Start {
		return r.warm(ctx, e)
	}
	if err := r.enterUpTo(ctx, e.at); err != nil {
		return err
	}
	if e.settles {
		return r.settle(ctx, e)
	}
	if e.unjudged {
		r.report.Skipped += e.count
		return nil
	}
	if e.degraded {
		r.degraded += e.count
	}
	if e.version != r.latest {
		r.otherReleases += e.count
	}
	for range e.count {
		after, err := r.decide(ctx, e, &e.part, e.setting)
		if err == nil {
			err = r.report.count(e.part.Tenant, e.recorded, after)
		} else if err = ignoreInvalid(err); err == nil {
			r.report.Skipped++
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *rerun) enterUpTo(ctx context.Context, at policy.Instant) error {
	for ; len(r.entered) > 0 && r.entered[0].At <= at; r.entered = r.entered[1:] {
		r.now = max(r.now, r.entered[0].At)
		if err := r.addStored(ctx, r.entered[0]); err != nil {
			return err
		}
		if err := r.setCredit(ctx, r.entered[0].Account); err != nil {
			return err
		}
	}
	return nil
}

func (r *rerun) explain(o Options, live *policy.Policy) {
	report := &r.report
	report.Caveats = o.Policy.Unrecorded(live)
	report.noteDeferred(live, o.Policy)
	if r.otherReleases > 0 {
		report.caveat("%d calls were answered by another release than version %d, and are compared with those answers", r.otherReleases, r.latest)
	}
	r.rows.explain(report, r.latest)
	if r.degraded > 0 {
		report.caveat("%d calls were answered without Redis, and are replayed as if it had been up", r.degraded)
	}
	if report.Skipped > 0 {
		report.caveat("%d calls are left out: repeats of an idempotency key, blocked calls, refusals in an outage, or too large for the policy", report.Skipped)
	}
	if len(o.Tenants) > 0 && len(o.Policy.Limits("", "")) > 0 {
		report.caveat("limits across tenants see only the named tenants' calls")
	}
}
