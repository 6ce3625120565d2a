package console

import (
	"net/http"
	"slices"

	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// splitSeries tells what grants covered apart from the rest of what is included.
var splitSeries = []string{"included", "credit", "borrowed", "overage", "excess"}

type statement struct {
	tables.Statement
	// Name is the window on the tenant's calendar, which is in Zone.
	Name, Zone string
}

func (s statement) Allowance() int64 {
	return policy.Terms{Quota: s.Quota}.Allowance(s.Granted, s.Repaid)
}

// FromAllowance is what is included without drawing on a grant.
func (s statement) FromAllowance() int64 { return s.Included - s.Credited }

func anyCredited(statements []statement) bool {
	return slices.ContainsFunc(statements, func(s statement) bool { return s.Credited != 0 })
}

func (s statement) split() []int64 {
	return []int64{s.FromAllowance(), s.Credited, s.Borrowed, s.Overage, s.Excess}
}

func (s statement) Gauge() []box { return gauge(s.Allowance(), splitSeries, s.split()...) }

func (s statement) Link() string {
	return link("statement", "tenant", s.Tenant, "limit", s.Limit, "subject", s.Subject, "at", s.Start)
}

// ChartLink leads to the chart of the statement's subject.
func (s statement) ChartLink() string {
	return link("tenant", "tenant", s.Tenant, "limit", s.Limit, "subject", s.Subject)
}

// named gives a statement its Name.
func (c *console) named(s tables.Statement) statement {
	zone := c.zone(s.Tenant, policy.InstantOf(s.Start))
	return statement{s, windowName(s.Start, s.End, zone), zone.String()}
}

// asOf is named, and also gives a window that holds now the quota in force. The ledger has that of the window's latest usage.
func (c *console) asOf(now policy.Instant) func(tables.Statement) statement {
	return func(s tables.Statement) statement {
		window := policy.Window{Start: policy.InstantOf(s.Start), End: policy.InstantOf(s.End)}
		if a, found := c.History.Account(s.Tenant, s.Limit, s.Subject, now); found && a.Window == window && a.Limit.Currency == s.Currency {
			s.Quota = a.Terms.Quota
		}
		return c.named(s)
	}
}

// statementAt returns the statement of the account's window that holds an instant, or nil.
func (c *console) statementAt(v *visit, tenant, limit, subject string, at policy.Instant) (*statement, error) {
	found, err := c.tables.StatementAt(v.ctx, ledger.Account{Tenant: tenant, Limit: limit, Subject: subject}, at)
	if found == nil {
		return nil, err
	}
	return new(c.asOf(v.now)(*found)), nil
}

type statementPage struct {
	*statement
	Entries listing[usageEntry]
}

type usageEntry struct {
	tables.UsageEntry
	// RowID is that of an imported row or an event. It is read only for a visitor who may void it.
	RowID  string
	Offers []choice
}

func (c *console) statement(v *visit) (p statementPage, err error) {
	at, err := v.instant("at", v.now)
	if err == nil {
		p.statement, err = c.statementAt(v, v.tenant(), v.query.Get("limit"), v.query.Get("subject"), at)
	}
	if err != nil {
		return p, err
	}
	if p.statement == nil {
		return p, &problem{http.StatusNotFound, "There is no such statement", "A window has a statement once something was used or granted in it."}
	}
	entries, err := c.tables.EntriesOf(v.ctx, p.Statement, v.rows())
	if err != nil {
		return p, err
	}
	p.Entries = pageOf(v, shown(entries, func(e tables.UsageEntry) usageEntry { return usageEntry{UsageEntry: e} }))
	return p, c.offerVoids(v, p.Tenant, p.Entries.Rows)
}
