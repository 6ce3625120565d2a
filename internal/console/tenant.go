package console

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// charted is how far back a chart of each kind of window goes.
var charted = map[policy.WindowUnit]time.Duration{
	policy.Minute: time.Hour, policy.Hour: 3 * day, policy.Daily: 62 * day, policy.Week: 26 * 7 * day, policy.Month: 366 * day,
	policy.Quarter: 2 * 366 * day, policy.Year: 3 * 366 * day,
}

const (
	mostWindows = 100
	mostCurrent = 12
	mostGrants  = 50
	chartedDays = 62
)

type tenantPage struct {
	policy.TenantRecord
	// Listed is false for a tenant with no record, which is on the default plan if there is one.
	Listed bool
	Limits []limitRow
	// Current are the most used of the windows that are open now.
	Current []statement
	// Balances are the credit that is left, and Grants the latest that it is made of.
	Balances []tables.Balance
	Grants   []tables.Grant
	// Staff may see who made a grant, and why.
	Staff bool

	// Quotas choose the Limit that the charts and Statements are of.
	Quotas         []choice
	Limit, Subject string
	Windows, Days  *chart
	// Lifetime stands in for Windows, for a quota that has only one.
	Lifetime   *statement
	Statements listing[statement]
	// AllSubjects is set where Statements are narrowed to one.
	AllSubjects string

	Money   bool
	Periods []period
}

type limitRow struct {
	Name, Text string
	Kind       policy.Kind
}

func (c *console) tenant(v *visit) (p tenantPage, err error) {
	name := v.tenant()
	if err := (policy.TenantRecord{Tenant: name}).Validate(); err != nil {
		return p, badInput("%v.", err)
	}
	p.TenantRecord, p.Listed = c.History.Tenant(name, v.now)
	p.Limit, p.Money, p.Staff = v.query.Get("limit"), v.caller.May("GET /console/periods"), !v.isTenant()
	unit := policy.Daily
	for _, a := range c.History.Accounts(name, v.now) {
		l := a.Limit
		if l.Mode == policy.Shadow && v.isTenant() {
			continue
		}
		p.Limits = append(p.Limits, limitRow{l.Name, limitText(l), l.Kind})
		if l.Kind == policy.Quota && l.Mode != policy.Shadow {
			if p.Limit = cmp.Or(p.Limit, l.Name); p.Limit == l.Name {
				unit = l.Window
			}
			p.Quotas = append(p.Quotas, choice{Label: l.Name, Link: link("tenant", "tenant", name, "limit", l.Name), Chosen: p.Limit == l.Name})
		}
	}
	reads, ctx := errgroup.WithContext(v.ctx)
	reads.Go(func() error {
		current, err := c.tables.FullestStatements(ctx, name, v.now, mostCurrent)
		p.Current = shown(current, c.named)
		return err
	})
	reads.Go(func() error { return c.chartUsage(v, &p, unit) })
	if c.History.HasCredit() {
		reads.Go(func() (err error) {
			if p.Balances, err = c.tables.Balances(ctx, name, mostCurrent); err == nil {
				p.Grants, err = c.tables.Grants(ctx, name, mostGrants)
			}
			return err
		})
	}
	if p.Money {
		reads.Go(func() error {
			closed, err := c.tables.TenantPeriods(ctx, name, mostCurrent)
			p.Periods = shown(closed, newPeriod)
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return p, err
	}
	if !p.Listed && len(p.Limits)+len(p.Current)+len(p.Statements.Rows)+len(p.Periods) == 0 {
		return p, &problem{http.StatusNotFound, "There is no such tenant", "It has no record, no plan and no usage. Names are case-sensitive. If it called, it was refused as unknown: search the calls for its name."}
	}
	return p, nil
}

// chartUsage reads the statements of one limit, and draws those of one of its subjects.
func (c *console) chartUsage(v *visit, p *tenantPage, unit policy.WindowUnit) (err error) {
	account := func() ledger.Account { return ledger.Account{Tenant: p.Tenant, Limit: p.Limit, Subject: p.Subject} }
	if p.Subject = v.query.Get("subject"); p.Subject != "" {
		p.AllSubjects = link("tenant", "tenant", p.Tenant, "limit", p.Limit)
	}
	// A tenant with no quota now may have had one, so an empty limit lists the statements of all.
	listed, err := c.tables.TenantStatements(v.ctx, account(), v.now.Add(-min(cmp.Or(charted[unit], day)*12, 3*366*day)), v.rows())
	if p.Statements = pageOf(v, shown(listed, c.named)); err != nil || len(listed) == 0 {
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
		p.Windows = windowChart(shown(windows, c.named), policy.Window{Start: since, End: v.now}, zone)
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
	var currency string
	for _, s := range windows {
		// One axis cannot have both, so the chart starts again where the quota came to count something else.
		if s.Currency != currency {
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
	return (&chart{Label: "Usage in each window, against its allowance", Currency: currency, Series: splitSeries, Line: "allowance"}).draw(fit(axis, columns), zone, columns)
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
