package console

import (
	"fmt"
	"slices"
	"time"

	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

const (
	mostOutages = 200
	laneHeight  = 44
	tickHeight  = 24
	namesShown  = 5
)

type outagesPage struct {
	Span    lookBack
	Outages []outage
	// Cut says that older outages in the span are left out.
	Cut    bool
	Lanes  []lane
	Ticks  []tick
	Height float64
}

type outage struct {
	clickhouse.Outage
	Named       []string
	MoreTenants int
}

// Until is just after the outage's last call.
func (o outage) Until() time.Time { return o.EndedAt.Add(time.Second) }

// Lasted says for how long Redis was away.
func (o outage) Lasted() string {
	if o.Ongoing {
		return took(o.EndedAt.Sub(o.StartedAt)) + " so far"
	}
	return took(o.EndedAt.Sub(o.StartedAt))
}

// lane is one region's row of the timeline.
type lane struct {
	Region string
	Y      float64
	Bars   []bar
}

func (c *console) outages(v *visit) (p outagesPage, err error) {
	if p.Span, err = v.lookBack("24h"); err != nil {
		return p, err
	}
	axis := p.Span.Window
	found, err := c.tables.Outages(v.ctx, axis, mostOutages+1)
	p.Cut, p.Ticks = len(found) > mostOutages, timeTicks(axis, time.UTC)
	for n, o := range found[:min(len(found), mostOutages)] {
		shown := min(len(o.Tenants), namesShown)
		p.Outages = append(p.Outages, outage{o, o.Tenants[:shown], len(o.Tenants) - shown})
		i := slices.IndexFunc(p.Lanes, func(l lane) bool { return l.Region == o.Region })
		if i < 0 {
			i, p.Lanes = len(p.Lanes), append(p.Lanes, lane{Region: o.Region, Y: p.Height})
			p.Height += laneHeight
		}
		start, end, repaired := xOf(axis, policy.InstantOf(o.StartedAt)), xOf(axis, policy.InstantOf(o.EndedAt)), plotRight
		if o.RepairedAt != nil {
			repaired = xOf(axis, policy.InstantOf(*o.RepairedAt))
		}
		p.Lanes[i].Bars = append(p.Lanes[i].Bars, bar{
			Title: when(o.StartedAt) + ", for " + p.Outages[n].Lasted(), Link: fmt.Sprint("#outage-", n),
			Boxes: []box{{Class: "degraded", X: end, Width: tenth(max(0, repaired-end))}, {Class: "denied", X: start, Width: tenth(max(5, end-start))}},
		})
	}
	p.Height += tickHeight
	return p, err
}
