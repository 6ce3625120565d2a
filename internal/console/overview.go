package console

import (
	"time"

	"golang.org/x/sync/errgroup"

	"quotaledger/internal/tables"
	"quotaledger/internal/trial"
	"quotaledger/policy"
)

const topRows = 10

var trafficSeries = []string{"allowed", "degraded", "denied"}

type traffic tables.Traffic

func (t traffic) values() []int64 {
	return []int64{t.Calls - t.Denied - t.AdmittedDegraded, t.AdmittedDegraded, t.Denied}
}

// Gauge draws the traffic to a scale on which the given number of calls fills the width.
func (t traffic) Gauge(calls int64) []box { return gauge(calls, trafficSeries, t.values()...) }

type tenantTraffic struct {
	Tenant, Plan string
	traffic
}

type overviewPage struct {
	Span lookBack
	traffic
	Chart    *chart
	Hot      listing[tenantTraffic]
	Denials  listing[tables.Outcome]
	Coverage trial.Coverage
	Ledger   completeness
}

func (c *console) overview(v *visit) (p overviewPage, err error) {
	if v.isTenant() {
		return p, seeOther(link("tenant", "tenant", v.caller.Tenant))
	}
	if p.Span, err = v.lookBack("1h"); err != nil {
		return p, err
	}
	p.Ledger = v.ledger
	reads, ctx := errgroup.WithContext(v.ctx)
	reads.Go(func() error {
		busiest, err := c.tables.BusiestTenants(ctx, p.Span.Window, topRows+1)
		p.Hot = topOf(topRows, shown(busiest, func(b tables.BusyTenant) tenantTraffic { return tenantTraffic{b.Tenant, b.Plan, traffic(b.Traffic)} }))
		return err
	})
	reads.Go(func() error {
		denials, err := c.tables.Outcomes(ctx, tables.Search{Span: p.Span.Window, Answer: tables.Denied}, topRows+1)
		p.Denials = topOf(topRows, denials)
		return err
	})
	reads.Go(func() (err error) {
		p.Coverage, err = c.coverage(ctx, v.now)
		return err
	})
	reads.Go(func() error {
		step := p.Span.step
		steps, err := c.tables.TrafficOverTime(ctx, p.Span.Window, step)
		var columns []column
		for _, s := range steps {
			p.Calls, p.Denied, p.Degraded = p.Calls+s.Calls, p.Denied+s.Denied, p.Degraded+s.Degraded
			w := policy.Window{Start: s.Start, End: s.Start.Add(step)}
			counted := link("calls", "outcome", "all", "since", max(w.Start, p.Span.Window.Start), "until", min(w.End, p.Span.Window.End))
			columns = append(columns, column{Window: w, name: when(w.Start.Time()), values: traffic(s.Traffic).values(), link: counted})
		}
		// The axis runs to the end of the step in progress, so that its bar has its full width.
		axis := p.Span.Window
		axis.End = axis.End.Add(step - time.Duration(int64(axis.End)%step.Microseconds())*time.Microsecond)
		p.Chart = (&chart{Label: "Calls over time, by answer", Series: trafficSeries}).draw(axis, time.UTC, columns)
		return err
	})
	err = reads.Wait()
	return p, err
}
