package console

import (
	"time"

	"quotaledger/policy"
)

type regionsPage struct {
	Tenant  string
	Regions []region
	Shares  listing[share]
	Moves   []move
}

type region struct {
	Name      string
	Watermark policy.Instant
	Enforcers int
}

type share struct {
	Tenant  string    `ch:"tenant"`
	Limit   string    `ch:"limit_name"`
	Subject string    `ch:"subject"`
	Region  string    `ch:"region"`
	Units   int64     `ch:"units"`
	Opening int64     `ch:"opening_units"`
	Of      int64     `ch:"of_units"`
	Moved   time.Time `ch:"time"`
}

func (s share) Gauge() []box { return gauge(s.Of, []string{"used"}, s.Units) }

type move struct {
	Time     time.Time `ch:"time"`
	Tenant   string    `ch:"tenant"`
	Limit    string    `ch:"limit_name"`
	Subject  string    `ch:"subject"`
	Lender   string    `ch:"lender"`
	Borrower string    `ch:"borrower"`
	Units    int64     `ch:"units"`
	Reason   string    `ch:"reason"`
}

func (c *console) regions(v *visit) (p regionsPage, err error) {
	p.Tenant = v.tenant()
	marks, err := c.Store.Watermarks(v.ctx)
	if err != nil {
		return p, err
	}
	cover, err := c.coverage(v.ctx, v.now)
	if err != nil {
		return p, err
	}
	for _, mark := range marks {
		r := region{Name: mark.Region, Watermark: mark.Time}
		for _, e := range cover.Enforcers {
			if e.Region == r.Name {
				r.Enforcers++
			}
		}
		p.Regions = append(p.Regions, r)
	}
	const ofTenant = ` WHERE {tenant:String} IN ('', tenant) AND NOT shadow`
	args := params{}.with("tenant", p.Tenant)
	p.Shares, err = selectPage[share](v, c.Store, `SELECT tenant, limit_name, subject, region, units, opening_units, of_units, time
		FROM (SELECT * FROM shares`+ofTenant+` ORDER BY window_start DESC LIMIT 1 BY tenant, limit_name, subject, region)
		ORDER BY tenant, limit_name, subject, region`, args)
	if err != nil {
		return p, err
	}
	p.Moves, err = selectRows[move](v.ctx, c.Store, 2*topRows, `SELECT time, tenant, limit_name, subject, lender, borrower, units, reason
		FROM moves`+ofTenant+` ORDER BY time DESC`, args)
	return p, err
}
