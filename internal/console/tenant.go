package console

import (
	"cmp"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"quotaledger/internal/access"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// charted is how far back a chart of each kind of window goes.
var charted = map[policy.WindowUnit]time.Duration{
	policy.Minute: time.Hour, policy.Hour: 3 * day, policy.Daily: 62 * day, policy.Week: 26 * 7 * day, policy.Month: 366 * day,
	policy.Quarter: 2 * 366 * day, policy.Year: 3 * 366 * day,
}

const (
	// mostWindows is more than any span in charted holds.
	mostWindows = 100
	chartedDays = 62
)

type tenantPage struct {
	standing
	// Staff may see who made a grant or a control, and why. Money is for those who may see periods.
	Staff, Money bool
	// Offers lead to the forms that the visitor may use.
	Offers []choice
	// Scheduled are the coming changes of plan and of status.
	Scheduled listing[scheduled]

	Limits   []limitRow
	Controls listing[controlRow]
	// Current are the windows that are open now.
	Current listing[statement]
	// Balances are the credit that is left, and Grants what it is made of.
	Balances listing[balance]
	Grants   listing[grant]
	Spend    *spend
	Periods  listing[period]

	// Quotas choose the Limit that the charts and Statements are of.
	Quotas         []choice
	Limit, Subject string
	Windows, Days  *chart
	// Lifetime stands in for Windows, for a quota that has only one.
	Lifetime   *statement
	Statements listing[statement]
	// AllSubjects is set where Statements are narrowed to one, and AllTimes where they go back only to ListedSince.
	AllSubjects, AllTimes string
	ListedSince           policy.Instant
}

func (c *console) tenant(v *visit) (p tenantPage, err error) {
	name := v.tenant()
	if err := c.checkTenant(v, name); err != nil {
		return p, err
	}
	p.standing, p.Money, p.Staff = c.standingOf(name, v.now), v.caller.May("GET /console/periods"), !v.isTenant()
	if !access.SeesMoney(v.ctx) {
		p.Discount = policy.Discount{}
	}
	p.Scheduled = c.scheduledAfter(name, v.now)
	accounts := c.History.Accounts(name, v.now)
	p.Offers = v.offersForTenant(name, accounts)
	if err := c.listLimits(v, &p, accounts); err != nil {
		return p, err
	}
	unit := p.chooseQuota(v.query.Get("limit"), accounts)
	reads, ctx := errgroup.WithContext(v.ctx)
	reads.Go(func() error {
		pager, err := v.pager("now", shortPage)
		if err != nil {
			return err
		}
		current, err := c.tables.CurrentStatements(ctx, name, v.now, pager.rows())
		p.Current = pageAt(pager, shown(current, c.asOf(v.now)))
		return err
	})
	reads.Go(func() error { return c.chartUsage(v, &p, unit) })
	reads.Go(func() error { return c.readCredit(ctx, v, &p) })
	reads.Go(func() (err error) {
		p.Spend, err = c.readSpend(ctx, v, name)
		return err
	})
	reads.Go(func() error {
		pager, err := v.pager("periods", shortPage)
		if err != nil || !p.Money {
			return err
		}
		closed, err := c.tables.Periods(ctx, name, "", pager.rows())
		p.Periods = pageAt(pager, shown(closed, newPeriod))
		return err
	})
	err = reads.Wait()
	return p, err
}

// chooseQuota offers the tenant's quotas, those with no `per` first, and returns the window of the one to chart.
func (p *tenantPage) chooseQuota(asked string, accounts []policy.Applied) policy.WindowUnit {
	unit := policy.Daily
	slices.SortStableFunc(accounts, func(a, b policy.Applied) int { return trueFirst(len(a.Limit.Per) == 0, len(b.Limit.Per) == 0) })
	p.Limit = asked
	for _, a := range accounts {
		if l := a.Limit; l.Kind == policy.Quota && l.Mode != policy.Shadow {
			if p.Limit = cmp.Or(p.Limit, l.Name); p.Limit == l.Name {
				unit = l.Window
			}
			p.Quotas = append(p.Quotas, choice{Label: l.Name, Link: link("tenant", "tenant", p.Tenant, "limit", l.Name) + "#usage", Chosen: p.Limit == l.Name})
		}
	}
	return unit
}

// chartUsage reads the statements of one limit, and draws those of one of its subjects.
func (c *console) chartUsage(v *visit, p *tenantPage, unit policy.WindowUnit) (err error) {
	account := func() ledger.Account { return ledger.Account{Tenant: p.Tenant, Limit: p.Limit, Subject: p.Subject} }
	if p.Subject = v.query.Get("subject"); p.Subject != "" {
		p.AllSubjects = link("tenant", "tenant", p.Tenant, "limit", p.Limit)
	}
	if back := charted[unit]; back > 0 && back < 31*day && v.query.Get("statements") != "all" {
		// Short windows are many, and all of them would have to be worked out to find the latest.
		p.ListedSince, p.AllTimes = v.now.Add(-12*back), v.change("statements", "all")+"#statements"
	}
	pager := v.mainList()
	pager.anchor = "#statements"
	// A tenant with no quota now may have had one, so an empty limit lists the statements of all.
	listed, err := c.tables.TenantStatements(v.ctx, account(), p.ListedSince, pager.rows())
	if p.Statements = pageAt(pager, shown(listed, c.asOf(v.now))); err != nil || len(listed) == 0 {
		return err
	}
	p.Limit, p.Subject = cmp.Or(p.Limit, listed[0].Limit), cmp.Or(p.Subject, listed[0].Subject)
	zone := c.zone(p.Tenant, v.now)
	if unit == policy.Lifetime {
		p.Lifetime = &p.Statements.Rows[0]
	}
	if back := charted[unit]; back > 0 {
		since := v.now.Add(-back)
		windows, err := c.tables.AccountStatements(v.ctx, account(), since, mostWindows)
		if err != nil {
			return err
		}
		slices.Reverse(windows)
		p.Windows = windowChart(shown(windows, c.asOf(v.now)), policy.Window{Start: since, End: v.now}, zone)
	}
	if unit == policy.Week || unit.Months() > 0 || unit == policy.Lifetime {
		p.Days, err = c.dayChart(v, account(), listed[0].Currency, zone)
	}
	return err
}

// fit narrows an axis to its columns, but not to less than a quarter, so that one bar never fills it.
func fit(axis policy.Window, columns []column) policy.Window {
	end := max(axis.End, min(columns[len(columns)-1].End, axis.End+(axis.End-axis.Start)/10))
	return policy.Window{Start: min(columns[0].Start, end-(axis.End-axis.Start)/4), End: end}
}

func windowChart(windows []statement, axis policy.Window, zone *time.Location) *chart {
	var columns []column
	var currency, note string
	for _, s := range windows {
		// One axis cannot have both, so the chart starts again where the quota came to count something else.
		if s.Currency != currency {
			if len(columns) > 0 {
				note = "Earlier windows counted something else, and are left out."
			}
			columns, currency = nil, s.Currency
		}
		columns = append(columns, column{
			Window: policy.Window{Start: policy.InstantOf(s.Start), End: policy.InstantOf(s.End)},
			name:   s.Name + ": " + quantity(s.Used, currency) + " of " + quantity(s.Allowance(), currency), link: s.Link(), values: s.split(), line: s.Allowance(),
		})
	}
	if len(columns) == 0 {
		return nil
	}
	return (&chart{Label: "Usage in each window, against its allowance", Currency: currency, Series: splitSeries, Line: "allowance", Note: note}).draw(fit(axis, columns), zone, columns)
}

func (c *console) dayChart(v *visit, account ledger.Account, currency string, zone *time.Location) (*chart, error) {
	days, err := c.tables.DayTotals(v.ctx, account, currency, v.now.Add(-chartedDays*day), mostWindows)
	if len(days) == 0 {
		return nil, err
	}
	var columns []column
	for _, d := range days {
		start := time.Date(d.Day.Year(), d.Day.Month(), d.Day.Day(), 0, 0, 0, 0, zone)
		end := start.AddDate(0, 0, 1)
		columns = append(columns, column{Window: policy.Window{Start: policy.InstantOf(start), End: policy.InstantOf(end)}, name: windowName(start, end, zone), values: []int64{d.Used}})
	}
	axis := policy.Window{Start: v.now.Add(-chartedDays * day), End: v.now}
	return (&chart{Label: "Usage on each day", Currency: currency, Series: []string{"used"}}).draw(fit(axis, columns), zone, columns), nil
}
