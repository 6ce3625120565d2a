package tables

import (
	"context"
	"time"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

// Answer picks calls by how they were answered.
type Answer int

// The answers to pick by.
const (
	AnyAnswer Answer = iota
	Allowed
	Denied
	Degraded
	DeniedInShadow
)

var answerConditions = map[Answer]string{
	AnyAnswer: `true`, Allowed: `allowed`, Denied: `NOT allowed`, Degraded: `degraded`, DeniedInShadow: `notEmpty(shadow_denied_by)`,
}

// Search picks the decisions in a span. Any other field that is zero picks all.
type Search struct {
	Span   policy.Window
	Tenant string
	// Text must be the whole of a decision's tenant, app, endpoint, trace id, denying limit or reason.
	Text string
	// Trace is the letters and digits of a trace id, in lower case.
	Trace  string
	Answer Answer
}

// decisions returns the FROM and WHERE clauses of the search, and their parameters.
func (s Search) decisions() (string, chsql.Params) {
	clauses := ` FROM decisions WHERE time >= ` + from + ` AND time < ` + to + ` AND ` + answerConditions[s.Answer]
	if s.Tenant != "" {
		clauses += ` AND tenant = {tenant:String}`
	}
	if s.Text != "" {
		clauses += ` AND (tenant = {text:String} OR app = {text:String} OR endpoint = {text:String}
			OR trace_id = {text:String} OR denied_by = {text:String} OR reason = {text:String})`
	}
	if s.Trace != "" {
		clauses += ` AND ` + hasTrace
	}
	return clauses, between(s.Span).With("tenant", s.Tenant).With("text", s.Text).With("trace", s.Trace)
}

const hasTrace = `trace_id != '' AND replaceRegexpAll(lower(trace_id), '[[:punct:] ]', '') = {trace:String}`

// SpanOfTrace narrows a search's span to the calls with its Trace and Tenant. It is empty if there is none.
// It does without FINAL, which over a long span costs far more than reading the trace ids.
func (t Tables) SpanOfTrace(ctx context.Context, s Search) (policy.Window, error) {
	_, params := s.decisions()
	spans, err := list(ctx, t, "look for a trace", `SELECT toUnixTimestamp64Micro(min(time)), toUnixTimestamp64Micro(max(time)) + 1 FROM entries
		WHERE time >= `+from+` AND time < `+to+` AND kind = 'decision' AND `+ofWantedTenant+` AND `+hasTrace+`
		HAVING count() > 0`, params, Page{Rows: 1}, func(w *policy.Window) []any { return []any{(*int64)(&w.Start), (*int64)(&w.End)} })
	if len(spans) == 0 {
		return policy.Window{}, err
	}
	return spans[0], err
}

// Call is a decision as a list shows it.
type Call struct {
	ID                    string
	Time                  time.Time
	Tenant, App, Endpoint string
	Allowed               bool
	Reason, DeniedBy      string
	Degraded              bool
	// Calls is above 1 for an entry that stands for several equal denials.
	Calls uint32
}

// Calls lists the decisions that a search picks, latest first.
func (t Tables) Calls(ctx context.Context, s Search, page Page) ([]Call, error) {
	decisions, params := s.decisions()
	return list(ctx, t, "search the calls", `SELECT decision_id, time, tenant, app, endpoint, allowed, reason, denied_by, degraded, calls`+
		decisions+` ORDER BY time DESC, stream, seq DESC`, params, page, func(c *Call) []any {
		return []any{&c.ID, &c.Time, &c.Tenant, &c.App, &c.Endpoint, &c.Allowed, &c.Reason, &c.DeniedBy, &c.Degraded, &c.Calls}
	})
}

// Outcome counts the calls that got one answer.
type Outcome struct {
	Allowed          bool
	Reason, DeniedBy string
	Calls            int64
	Last             time.Time
}

// Outcomes counts the decisions that a search picks by their answer: those that were allowed, and then the commonest denials.
func (t Tables) Outcomes(ctx context.Context, s Search, most int) ([]Outcome, error) {
	decisions, params := s.decisions()
	return list(ctx, t, "count the answers", `SELECT allowed, reason, denied_by, toInt64(sum(calls)) AS total, max(time)`+
		decisions+` GROUP BY ALL ORDER BY allowed DESC, total DESC`, params, Page{Rows: most},
		func(o *Outcome) []any { return []any{&o.Allowed, &o.Reason, &o.DeniedBy, &o.Calls, &o.Last} })
}

// Traffic counts calls. Degraded ones may have been allowed or denied, and AdmittedDegraded were allowed.
type Traffic struct{ Calls, Denied, Degraded, AdmittedDegraded int64 }

const trafficColumns = `toInt64(sum(calls)) AS total, toInt64(sumIf(calls, NOT allowed)),
	toInt64(sumIf(calls, degraded)), toInt64(sumIf(calls, degraded AND allowed))`

func intoTraffic(t *Traffic) []any {
	return []any{&t.Calls, &t.Denied, &t.Degraded, &t.AdmittedDegraded}
}

// TrafficStep is the traffic in the step of time that begins at Start.
type TrafficStep struct {
	Traffic
	Start policy.Instant
}

// TrafficOverTime counts a span's calls in steps that begin at multiples of their length, oldest first.
// It leaves out the steps without calls.
func (t Tables) TrafficOverTime(ctx context.Context, span policy.Window, step time.Duration) ([]TrafficStep, error) {
	decisions, params := Search{Span: span}.decisions()
	return list(ctx, t, "count the traffic", `SELECT `+trafficColumns+`, intDiv(toUnixTimestamp64Micro(time), {step:Int64}) * {step:Int64} AS start`+
		decisions+` GROUP BY start ORDER BY start`, params.With("step", step.Microseconds()), Page{Rows: int(span.End.Sub(span.Start)/step) + 1},
		func(s *TrafficStep) []any { return append(intoTraffic(&s.Traffic), (*int64)(&s.Start)) })
}

// BusyTenant is a tenant's traffic, and the plan of its latest call.
type BusyTenant struct {
	Traffic
	Tenant, Plan string
}

// BusiestTenants lists the tenants with the most calls in a span, busiest first.
func (t Tables) BusiestTenants(ctx context.Context, span policy.Window, most int) ([]BusyTenant, error) {
	decisions, params := Search{Span: span}.decisions()
	return list(ctx, t, "count the tenants' traffic", `SELECT `+trafficColumns+`, tenant, toString(argMax(plan, time))`+
		decisions+` AND tenant != '' GROUP BY tenant ORDER BY total DESC, tenant`, params, Page{Rows: most},
		func(b *BusyTenant) []any { return append(intoTraffic(&b.Traffic), &b.Tenant, &b.Plan) })
}

// TrafficOf counts the calls of some tenants since an instant.
func (t Tables) TrafficOf(ctx context.Context, tenants []string, since policy.Instant) (map[string]Traffic, error) {
	byTenant := map[string]Traffic{}
	var tenant string
	var traffic Traffic
	err := t.db.Each(ctx, "count the tenants' traffic", `SELECT `+trafficColumns+`, tenant FROM decisions
		WHERE time >= `+from+` AND tenant IN {names:Array(String)} GROUP BY tenant`, startingAt(since).With("names", tenants),
		append(intoTraffic(&traffic), &tenant), func() error { byTenant[tenant] = traffic; return nil })
	return byTenant, err
}

// Outages lists the outages that overlap a span, latest first.
func (t Tables) Outages(ctx context.Context, span policy.Window, most int) ([]clickhouse.Outage, error) {
	return list(ctx, t, "read outages", `
		SELECT started_at, ended_at, region, enforcers, tenants, degraded_decisions, admitted, refused, approximate, excess, repaired_at,
			CAST(excess_amounts, 'Map(String, String)'), ongoing
		FROM outages WHERE (ongoing OR ended_at >= `+from+`) AND started_at < `+to+` ORDER BY started_at DESC, region`,
		between(span), Page{Rows: most}, func(o *clickhouse.Outage) []any {
			return []any{&o.StartedAt, &o.EndedAt, &o.Region, &o.Enforcers, &o.Tenants, &o.DegradedDecisions, &o.Admitted, &o.Refused, &o.Approximate, &o.Excess, &o.RepairedAt, &o.ExcessAmounts, &o.Ongoing}
		})
}
