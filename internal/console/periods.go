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

const linesPerPage = 200

type period tables.Period

func newPeriod(p tables.Period) period { return period(p) }

func (p period) Name() string { return windowName(p.FirstDay, p.LastDay.AddDate(0, 0, 1), time.UTC) }

func (p period) Link() string { return link("period", "tenant", p.Tenant, "at", p.Start) }

type periodsPage struct {
	Tenant, Month string
	listing[period]
	// Totals are those of every page, for each currency.
	Totals []tables.PeriodTotal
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
	p.Month, p.Exports = selection.Month.String(), exports(selection)
	closed, err := c.tables.Periods(v.ctx, p.Tenant, p.Month, v.rows())
	p.listing = pageOf(v, shown(closed, newPeriod))
	if err == nil {
		p.Totals, err = c.tables.PeriodTotals(v.ctx, p.Tenant, p.Month)
	}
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
	// Closed is nil for a period with no close, whose Lines and Total are what it comes to so far.
	Closed          *period
	Currency, Total string
	// Others has the total in each other currency than the period's.
	Others map[string]string
	Lines  listing[line]
	// State says how a period stands that is not closed, and Holds what keeps one that has ended from closing.
	State string
	Holds []string
	// OlderChanges says that the tenant has more changes than were searched for the lines' causes.
	OlderChanges bool
	// Statements are the windows that went past their allowance, and so lead from a charge to its calls.
	Statements listing[statement]
	Exports    []choice
	Offers     []choice
}

type line struct {
	tables.ChargeLine
	// Link narrows the page's statements to the line's limit.
	Link   string
	Causes listing[change]
}

// IsAdjustment reports whether the line was posted after its period's close.
func (l line) IsAdjustment() bool { return l.Kind != l.Item }

// namesWrite reports whether Reference is the id of a credit, a debit, a discount or a grant.
func (l line) namesWrite() bool {
	switch event.Subkind(l.Subkind) {
	case event.Discount, event.Purchase, event.Expiry, event.Grant:
		return l.Reference != ""
	}
	return l.Subkind == "" && (l.Item == string(event.Credit) || l.Item == string(event.Debit))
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
	pager, err := v.pager("lines", linesPerPage)
	if p.Tenant = v.tenant(); err == nil {
		err = c.checkTenant(v, p.Tenant)
	}
	if err != nil {
		return p, err
	}
	closed, err := c.tables.PeriodAt(v.ctx, p.Tenant, at)
	if err != nil {
		return p, err
	}
	var span policy.Window
	if closed != nil {
		span, err = c.closedLines(v, &p, pager, period(*closed))
	} else {
		span, err = c.openLines(v, &p, pager, at)
	}
	if err == nil {
		err = c.traceCauses(v, &p, span)
	}
	if err != nil {
		return p, err
	}
	p.Offers = v.offersForPeriod(p.Tenant, span, c.zone(p.Tenant, span.Start))
	for i := range p.Lines.Rows {
		if l := &p.Lines.Rows[i]; l.Limit != "" {
			l.Link = v.change("limit", l.Limit) + "#statements"
		}
	}
	past, err := c.tables.StatementsPastAllowance(v.ctx, p.Tenant, v.query.Get("limit"), span, v.rows())
	p.Statements = pageOf(v, shown(past, c.named))
	return p, err
}

func (c *console) closedLines(v *visit, p *periodPage, pager pager, closed period) (span policy.Window, err error) {
	span = policy.Window{Start: policy.InstantOf(closed.Start), End: policy.InstantOf(closed.End)}
	p.Closed, p.Name, p.Currency, p.Total, p.Others = &closed, closed.Name(), closed.Currency, closed.Owed, closed.Others
	p.Exports = exports(books.Selection{Tenant: p.Tenant, Month: books.Month(policy.DayOf(closed.FirstDay.AddDate(0, 0, 1-closed.FirstDay.Day())))})
	lines, err := c.tables.LinesOf(v.ctx, tables.Period(closed), pager.rows())
	p.Lines = pageAt(pager, shown(lines, func(l tables.ChargeLine) line { return line{ChargeLine: l} }))
	return span, err
}

func (c *console) openLines(v *visit, p *periodPage, pager pager, at policy.Instant) (policy.Window, error) {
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
	p.Lines = showing(pageAmong(pager, preview.Lines), func(l rating.Line) line {
		return line{ChargeLine: tables.ChargeLine{
			Kind: string(l.Kind), Item: string(l.Kind), Plan: l.Plan, Limit: l.Limit, Price: l.Price, Reference: l.Reference,
			Units: l.Units, Amount: l.Amount.String(), Currency: l.Currency, Version: l.PolicyVersion,
			Subkind: string(l.Subkind), Earned: l.Earned.String(),
		}}
	})
	span := policy.Window{Start: preview.PeriodStart, End: preview.PeriodEnd}
	var standings []billing.Standing
	if span.End <= v.now {
		standings, err = c.Biller.Status(v.ctx, p.Tenant)
	}
	p.State, p.Holds = stateOf(span, v.now, standings)
	return span, err
}

// stateOf says how a period with no close stands. standings has that of its tenant's next period to close, if there is one.
func stateOf(span policy.Window, now policy.Instant, standings []billing.Standing) (state string, holds []string) {
	switch {
	case now < span.Start:
		return "not begun: this is what it comes to if nothing is used", nil
	case now < span.End:
		return "open: this is what it comes to if no more is used", nil
	case len(standings) == 0 || standings[0].PeriodEnd > span.End:
		return "ended, and no biller has found anything in it to close", nil
	}
	next := standings[0]
	if next.PeriodEnd < span.End {
		holds = append(holds, "the period that ended at "+when(next.PeriodEnd.Time())+" UTC closes first")
	}
	return string(next.State) + ": it has ended and is not closed, so its charges may still change", append(holds, next.Reasons...)
}
