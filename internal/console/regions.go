package console

import (
	"time"

	"quotaledger/internal/tables"
	"quotaledger/internal/trial"
	"quotaledger/policy"
)

type regionsPage struct {
	Tenant  string
	Regions []region
	Shares  listing[share]
	Moves   listing[move]
}

type region struct {
	Name      string
	Watermark policy.Instant
	// Enforcers counts those that the ledger knows of, and Unheard those of them that it does not hear from.
	Enforcers, Unheard int
}

type share struct {
	tables.Share
	Currency string
}

type move struct {
	tables.Move
	Currency string
}

// currencyOf returns the currency of a tenant's limit, or of a shared one, if it counted money at that time.
func (c *console) currencyOf(tenant, limit string, at time.Time) string {
	for _, a := range c.History.Accounts(tenant, policy.InstantOf(at)) {
		if a.Limit.Name == limit {
			return a.Limit.Currency
		}
	}
	return ""
}

func (s share) Gauge() []box { return gauge(s.Of, []string{"used"}, s.Units) }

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
				if e.Contact != trial.InContact {
					r.Unheard++
				}
			}
		}
		p.Regions = append(p.Regions, r)
	}
	shares, err := c.tables.LatestShares(v.ctx, p.Tenant, v.rows())
	if err != nil {
		return p, err
	}
	p.Shares = pageOf(v, shown(shares, func(s tables.Share) share { return share{s, c.currencyOf(s.Tenant, s.Limit, s.Moved)} }))
	moves, err := c.tables.LatestMoves(v.ctx, p.Tenant, 2*topRows+1)
	p.Moves = topOf(2*topRows, shown(moves, func(m tables.Move) move { return move{m, c.currencyOf(m.Tenant, m.Limit, m.Time)} }))
	return p, err
}
