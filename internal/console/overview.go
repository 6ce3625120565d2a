package console

import (
	"time"

	"golang.org/x/sync/errgroup"

	"quotaledger/internal/trial"
	"quotaledger/policy"
)

const (
	topRows = 10
	// worryingLag is well above the few seconds that a healthy ledger is behind.
	worryingLag = 30 * time.Second
)

// counts are the columns of a traffic, for a query on `decisions`.
const counts = `toInt64(sum(calls)) AS total, toInt64(sumIf(calls, NOT allowed)) AS denied,
	toInt64(sumIf(calls, degraded)) AS all_degraded, toInt64(sumIf(calls, degraded AND allowed)) AS admitted_degraded`

var trafficSeries = []string{"allowed", "degraded", "denied"}

type traffic struct {
	Calls            int64 `ch:"total"`
	Denied           int64 `ch:"denied"`
	Degraded         int64 `ch:"all_degraded"`
	AdmittedDegraded int64 `ch:"admitted_degraded"`
}

func (t traffic) values() []int64 {
	return []int64{t.Calls - t.Denied - t.AdmittedDegraded, t.AdmittedDegraded, t.Denied}
}

// Gauge draws the traffic beside one of so many calls.
func (t traffic) Gauge(calls int64) []box { return gauge(calls, trafficSeries, t.values()...) }

type tenantTraffic struct {
	Tenant string `ch:"tenant"`
	Plan   string `ch:"latest_plan"`
	traffic
}

// outcome is the calls that got one answer.
type outcome struct {
	Allowed  bool      `ch:"allowed"`
	Reason   string    `ch:"reason"`
	DeniedBy string    `ch:"denied_by"`
	Calls    int64     `ch:"total"`
	Last     time.Time `ch:"last"`
}

const selectOutcomes = `SELECT allowed, reason, denied_by, toInt64(sum(calls)) AS total, max(time) AS last FROM decisions`

type overviewPage struct {
	Span lookBack
	traffic
	Chart    *chart
	Hot      []tenantTraffic
	Denials  []outcome
	Coverage trial.Coverage
	// Complete is the lowest watermark, and 0 before the first.
	Complete policy.Instant
	Lag      time.Duration
}

func (p overviewPage) Lagging() bool { return p.Lag > worryingLag }

func (c *console) overview(v *visit) (p overviewPage, err error) {
	if v.isTenant() {
		return p, seeOther(link("tenant", "tenant", v.caller.Tenant))
	}
	if p.Span, err = v.lookBack("1h"); err != nil {
		return p, err
	}
	const within = ` WHERE time >= ` + from + ` AND time < ` + to
	args := between(p.Span.Window)
	reads, ctx := errgroup.WithContext(v.ctx)
	reads.Go(func() (err error) {
		p.Hot, err = selectRows[tenantTraffic](ctx, c.Store, topRows, `SELECT tenant, toString(argMax(plan, time)) AS latest_plan, `+counts+
			` FROM decisions`+within+` AND tenant != '' GROUP BY tenant ORDER BY total DESC, tenant`, args)
		return err
	})
	reads.Go(func() (err error) {
		p.Denials, err = selectRows[outcome](ctx, c.Store, topRows, selectOutcomes+within+` AND NOT allowed GROUP BY ALL ORDER BY total DESC`, args)
		return err
	})
	reads.Go(func() (err error) {
		if p.Complete, err = c.Store.CompleteUpTo(ctx); err != nil {
			return err
		}
		p.Lag = v.now.Sub(p.Complete)
		p.Coverage, err = c.coverage(ctx, v.now)
		return err
	})
	reads.Go(func() error {
		type slot struct {
			Start int64 `ch:"start"`
			traffic
		}
		step := p.Span.step
		slots, err := selectRows[slot](ctx, c.Store, int(p.Span.length/step)+1, `SELECT intDiv(toUnixTimestamp64Micro(time), {step:Int64}) * {step:Int64} AS start, `+counts+
			` FROM decisions`+within+` GROUP BY start ORDER BY start`, args.with("step", step.Microseconds()))
		var columns []column
		for _, s := range slots {
			p.Calls, p.Denied, p.Degraded = p.Calls+s.Calls, p.Denied+s.Denied, p.Degraded+s.Degraded
			w := policy.Window{Start: policy.Instant(s.Start), End: policy.Instant(s.Start).Add(step)}
			counted := link("calls", "outcome", "all", "since", max(w.Start, p.Span.Window.Start), "until", min(w.End, p.Span.Window.End))
			columns = append(columns, column{Window: w, name: when(w.Start.Time()), values: s.values(), link: counted})
		}
		// The axis runs to the end of the slot in progress, so that its bar has its full width.
		axis := p.Span.Window
		axis.End = axis.End.Add(step - time.Duration(int64(axis.End)%step.Microseconds())*time.Microsecond)
		p.Chart = (&chart{Label: "Calls over time, by answer", Series: trafficSeries}).draw(axis, time.UTC, columns)
		return err
	})
	err = reads.Wait()
	return p, err
}
