package console

import (
	"cmp"
	"errors"
	"net/http"
	"strings"
	"time"

	"quotaledger/billing"
	"quotaledger/billing/books"
	"quotaledger/billing/rating"
	"quotaledger/internal/tables"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// mostLines bounds the lines that the page of one period shows.
const mostLines = 500

type period tables.Period

func newPeriod(p tables.Period) period { return period(p) }

func (p period) Name() string { return windowName(p.FirstDay, p.LastDay.AddDate(0, 0, 1), time.UTC) }

func (p period) Link() string { return link("period", "tenant", p.Tenant, "at", p.Start) }

type periodsPage struct {
	Tenant, Month string
	listing[period]
	// Waiting are the periods that have ended and are not closed.
	Waiting []billing.Standing
	Exports []choice
}

func (c *console) periods(v *visit) (p periodsPage, err error) {
	p.Tenant, p.Month = v.tenant(), v.query.Get("month")
	selection, err := v.selection()
	if err != nil {
		return p, err
	}
	p.Tenant, p.Month, p.Exports = selection.Tenant, selection.Month.String(), exports(selection)
	closed, err := c.tables.Periods(v.ctx, p.Tenant, p.Month, v.rows())
	p.listing = pageOf(v, shown(closed, newPeriod))
	if err != nil || c.History.Latest() == nil {
		return p, err
	}
	standings, err := c.Biller.Status(v.ctx, p.Tenant)
	for _, s := range standings {
		if s.State != billing.Open {
			p.Waiting = append(p.Waiting, s)
		}
	}
	return p, err
}

type periodPage struct {
	Tenant, Name string
	// Closed is nil for an open period, whose Lines and Total are what it comes to so far.
	Closed          *period
	Currency, Total string
	// Others has the total in each other currency than the period's.
	Others map[string]string
	Lines  []line
	// Statements are the windows that went past their allowance, and so lead from a charge to its calls.
	Statements listing[statement]
	Exports    []choice
}

type line struct {
	tables.ChargeLine
	// Link narrows the page's statements to the line's limit.
	Link string
}

// lineNames are what the subkinds of line are called, before the name of their limit.
var lineNames = map[event.Subkind]string{
	event.Term: "usage of", event.Markup: "markup on", event.Allowance: "allowance of", event.Grant: "credit used for",
	event.Repaid: "borrowed and repaid of", event.Waived: "waived of", event.Purchase: "credit bought for", event.Expiry: "credit expired of",
}

// Name says what the line is for.
func (l line) Name() string {
	name := cmp.Or(l.Subkind, l.Item)
	if l.Limit == "" {
		return name
	}
	return cmp.Or(lineNames[event.Subkind(l.Subkind)], name+" of") + " " + l.Limit
}

// Earns reports whether the line makes revenue of what was paid for a grant.
func (l line) Earns() bool { return strings.Trim(l.Earned, "0.") != "" }

func (c *console) period(v *visit) (p periodPage, err error) {
	at, err := v.instant("at", v.now)
	if err != nil {
		return p, err
	}
	p.Tenant = v.tenant()
	closed, err := c.tables.PeriodAt(v.ctx, p.Tenant, at)
	if err != nil {
		return p, err
	}
	var span policy.Window
	if closed != nil {
		span, err = c.closedLines(v, &p, period(*closed))
	} else {
		span, err = c.openLines(v, &p, at)
	}
	if err != nil {
		return p, err
	}
	for i := range p.Lines {
		if l := &p.Lines[i]; l.Limit != "" {
			l.Link = v.change("limit", l.Limit) + "#statements"
		}
	}
	past, err := c.tables.StatementsPastAllowance(v.ctx, p.Tenant, v.query.Get("limit"), span, v.rows())
	p.Statements = pageOf(v, shown(past, c.named))
	return p, err
}

func (c *console) closedLines(v *visit, p *periodPage, closed period) (span policy.Window, err error) {
	span = policy.Window{Start: policy.InstantOf(closed.Start), End: policy.InstantOf(closed.End)}
	p.Closed, p.Name, p.Currency, p.Total, p.Others = &closed, closed.Name(), closed.Currency, closed.Owed, closed.Others
	p.Exports = exports(books.Selection{Tenant: p.Tenant, Month: books.Month(policy.DayOf(closed.FirstDay.AddDate(0, 0, 1-closed.FirstDay.Day())))})
	lines, err := c.tables.LinesOf(v.ctx, tables.Period(closed), mostLines)
	p.Lines = shown(lines, func(l tables.ChargeLine) line { return line{ChargeLine: l} })
	return span, err
}

func (c *console) openLines(v *visit, p *periodPage, at policy.Instant) (policy.Window, error) {
	preview, err := c.Biller.Preview(v.ctx, p.Tenant, at)
	if errors.Is(err, billing.ErrNothingToBill) {
		return policy.Window{}, &problem{http.StatusNotFound, "There is no such period", "The tenant had no plan and no usage then. Names are case-sensitive."}
	} else if err != nil {
		return policy.Window{}, err
	}
	p.Name = windowName(preview.PeriodStart.Time(), preview.PeriodEnd.Time(), c.zone(p.Tenant, at))
	p.Currency, p.Total, p.Others = preview.Currency, preview.Total.String(), map[string]string{}
	for _, currency := range rating.Currencies(p.Currency, preview.Lines) {
		if currency != p.Currency {
			p.Others[currency] = rating.Total(preview.Lines, currency).String()
		}
	}
	for _, l := range preview.Lines {
		p.Lines = append(p.Lines, line{ChargeLine: tables.ChargeLine{
			Kind: string(l.Kind), Item: string(l.Kind), Plan: l.Plan, Limit: l.Limit, Price: l.Price, Reference: l.Reference,
			Units: l.Units, Amount: l.Amount.String(), Currency: l.Currency, Version: l.PolicyVersion,
			Subkind: string(l.Subkind), Earned: l.Earned.String(),
		}})
	}
	return policy.Window{Start: preview.PeriodStart, End: preview.PeriodEnd}, nil
}
