package console

import (
	"errors"
	"net/http"
	"time"

	"quotaledger/billing"
	"quotaledger/billing/books"
	"quotaledger/policy"
)

// mostLines bounds the lines of one period, and the statements that they rest on.
const mostLines = 500

// selectPeriods returns a query for the closed periods that meet a condition, newest first.
func selectPeriods(where string) string {
	return `SELECT tenant, period_start, period_end, first_day, last_day, closed_at, currency, digest, previous_digest,
			toString(total) AS closed_total, toString(adjusted) AS adjusted_by, toString(total + adjusted) AS owed
		FROM (SELECT * FROM periods WHERE ` + where + `) AS p
		LEFT JOIN (SELECT tenant, period_start, sum(amount) AS adjusted FROM charges WHERE kind = 'adjustment' GROUP BY ALL) AS a USING (tenant, period_start)
		ORDER BY first_day DESC, tenant`
}

type period struct {
	Tenant         string    `ch:"tenant"`
	Start          time.Time `ch:"period_start"`
	End            time.Time `ch:"period_end"`
	FirstDay       time.Time `ch:"first_day"`
	LastDay        time.Time `ch:"last_day"`
	ClosedAt       time.Time `ch:"closed_at"`
	Currency       string    `ch:"currency"`
	Digest         string    `ch:"digest"`
	PreviousDigest string    `ch:"previous_digest"`
	Total          string    `ch:"closed_total"`
	Adjusted       string    `ch:"adjusted_by"`
	Owed           string    `ch:"owed"`
}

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
	selection, err := v.selection()
	if err != nil {
		return p, err
	}
	p.Tenant, p.Month, p.Exports = selection.Tenant, selection.Month.String(), exports(selection)
	p.listing, err = selectPage[period](v, c.Store, selectPeriods(`{tenant:String} IN ('', tenant) AND {month:String} IN ('', formatDateTime(first_day, '%Y-%m'))`),
		params{}.with("tenant", p.Tenant).with("month", p.Month))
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
	Lines           []line
	// Statements are the windows that went past their allowance, and so lead from a charge to its calls.
	Statements listing[statement]
	Exports    []choice
}

type line struct {
	Kind      string `ch:"kind"`
	Item      string `ch:"item"`
	Plan      string `ch:"plan"`
	Limit     string `ch:"limit_name"`
	Price     string `ch:"price"`
	Reference string `ch:"reference"`
	Units     int64  `ch:"units"`
	Amount    string `ch:"amount_text"`
	Version   uint32 `ch:"policy_version"`
	// Link narrows the page's statements to the line's limit.
	Link string `ch:"-"`
}

func (c *console) period(v *visit) (p periodPage, err error) {
	at, err := v.instant("at", v.now)
	if err != nil {
		return p, err
	}
	p.Tenant = v.tenant()
	closed, err := selectRows[period](v.ctx, c.Store, 1, selectPeriods(`tenant = {tenant:String} AND period_start <= `+from+` AND period_end > `+from),
		between(policy.Window{Start: at}).with("tenant", p.Tenant))
	if err != nil {
		return p, err
	}
	var span policy.Window
	if len(closed) > 0 {
		span, err = c.closedLines(v, &p, closed[0])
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
	p.Statements, err = selectPage[statement](v, c.Store, selectStatements+` WHERE tenant = {tenant:String} AND {limit:String} IN ('', limit_name)
		AND window_start < `+to+` AND window_end > `+from+` AND used > included ORDER BY window_start, limit_name, subject`,
		between(span).with("tenant", p.Tenant).with("limit", v.query.Get("limit")))
	c.named(p.Statements.Rows)
	return p, err
}

func (c *console) closedLines(v *visit, p *periodPage, closed period) (span policy.Window, err error) {
	span = policy.Window{Start: policy.InstantOf(closed.Start), End: policy.InstantOf(closed.End)}
	p.Closed, p.Name, p.Currency, p.Total = &closed, closed.Name(), closed.Currency, closed.Owed
	p.Exports = exports(books.Selection{Tenant: p.Tenant, Month: books.Month(policy.DayOf(closed.FirstDay.AddDate(0, 0, 1-closed.FirstDay.Day())))})
	p.Lines, err = selectRows[line](v.ctx, c.Store, mostLines, `SELECT kind, item, plan, limit_name, price, reference, units, toString(amount) AS amount_text, policy_version
		FROM charges WHERE tenant = {tenant:String} AND period_start = `+from+` ORDER BY posted_at, limit_name, item, line_id`, between(span).with("tenant", p.Tenant))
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
	p.Currency, p.Total = preview.Currency, preview.Total.String()
	for _, l := range preview.Lines {
		p.Lines = append(p.Lines, line{
			Kind: string(l.Kind), Item: string(l.Kind), Plan: l.Plan, Limit: l.Limit, Price: l.Price, Reference: l.Reference,
			Units: l.Units, Amount: l.Amount.String(), Version: l.PolicyVersion,
		})
	}
	return policy.Window{Start: preview.PeriodStart, End: preview.PeriodEnd}, nil
}
