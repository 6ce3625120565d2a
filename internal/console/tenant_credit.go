package console

import (
	"cmp"
	"context"
	"slices"

	"quotaledger/internal/balances"
	"quotaledger/internal/credit"
	"quotaledger/internal/tables"
	"quotaledger/policy"
)

// balance is what an account's grants have left.
type balance struct {
	Limit, Subject, Currency string
	Left                     int64
}

type grant struct {
	credit.Grant
	Status balances.Status
	// Lapses is false if it never expires.
	Lapses bool
	Offers []choice
}

// readCredit draws the tenant's grants as the API's ListGrants does, and so shows a grant as soon as it is made.
func (c *console) readCredit(ctx context.Context, v *visit, p *tenantPage) error {
	balancePager, err := v.pager("balances", shortPage)
	if err != nil {
		return err
	}
	grantPager, err := v.pager("grants", shortPage)
	if err != nil || !c.History.HasCredit() {
		return err
	}
	var grants []grant
	left := map[balance]int64{}
	reader := balances.Reader{History: c.History, Ledger: tables.Credit(c.tables)}
	err = reader.Grants(ctx, p.Tenant, v.now, func(g credit.Grant, status balances.Status) {
		g.Draws = nil
		row := grant{Grant: g, Status: status, Lapses: g.Expires < policy.Forever}
		if !g.Rollover && !g.Voided {
			row.Offers = v.offer("void", p.Tenant, "ids", g.ID, "only", "grants")
		}
		grants = append(grants, row)
		left[balance{Limit: g.Limit, Subject: g.Subject, Currency: g.Currency}] += g.Left
	})
	var all []balance
	for b, units := range left {
		b.Left = units
		all = append(all, b)
	}
	slices.SortFunc(all, func(a, b balance) int {
		return cmp.Or(trueFirst(a.Subject == "", b.Subject == ""), cmp.Compare(a.Limit, b.Limit), cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Currency, b.Currency))
	})
	slices.SortStableFunc(grants, func(a, b grant) int { return cmp.Or(trueFirst(a.Left > 0, b.Left > 0), cmp.Compare(b.At, a.At)) })
	p.Balances, p.Grants = pageAmong(balancePager, all), pageAmong(grantPager, grants)
	return err
}

// trueFirst compares two conditions for a sort.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
