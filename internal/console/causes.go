package console

import (
	"slices"
	"time"

	"quotaledger/internal/tables"
	"quotaledger/policy"
)

const (
	// A posting has the time at which the biller's pass began, so its cause may have come up to usualPass later.
	usualPass = 10 * time.Second
	// clockSlack allows for a longer pass, and for the clocks of the biller and of whoever made a change.
	clockSlack = time.Minute
	// mostCauses are shown under one line, out of the latest mostChangesRead.
	mostCauses, mostChangesRead = 5, 2000
)

// traceCauses gives a period's lines the changes that brought them about.
func (c *console) traceCauses(v *visit, p *periodPage, span policy.Window) error {
	ids, madeFrom, adjusted := []string{}, policy.Forever-1, false
	for _, l := range p.Lines.Rows {
		if adjusted = adjusted || l.IsAdjustment(); l.namesWrite() {
			ids = append(ids, l.Reference)
		}
	}
	if adjusted {
		madeFrom = policy.InstantOf(p.Closed.ClosedAt.Add(-clockSlack))
	} else if len(ids) == 0 {
		return nil
	}
	changes, err := c.tables.ChangesToCharges(v.ctx, p.Tenant, madeFrom, span.End, ids, mostChangesRead+1)
	read := topOf(mostChangesRead, changes)
	p.OlderChanges = read.CutAfter > 0
	for i, l := range p.Lines.Rows {
		p.Lines.Rows[i].Causes = topOf(mostCauses, shown(causesOf(l, span, read.Rows), inWords))
	}
	return err
}

// causesOf picks a line's causes from the changes that bear on charges before its period's end.
//
// A line for a credit, a debit, a discount or a grant names its write. No other posting records why it was made. Its
// causes are the changes that came between it and the posting before: those to its own period, or else those to an
// earlier one, whose borrowing or credit carries over.
func causesOf(l line, period policy.Window, changes []tables.Change) []tables.Change {
	pick := func(from []tables.Change, wanted func(tables.Change) bool) []tables.Change {
		return slices.DeleteFunc(slices.Clone(from), func(c tables.Change) bool { return !wanted(c) })
	}
	prefer := func(from []tables.Change, wanted func(tables.Change) bool) []tables.Change {
		if picked := pick(from, wanted); len(picked) > 0 {
			return picked
		}
		return from
	}
	between := func(c tables.Change) bool {
		return c.Time.After(l.PostedBefore) && c.Time.Before(l.PostedAt.Add(usualPass))
	}
	nearly := func(c tables.Change) bool {
		return c.Time.After(l.PostedBefore.Add(-clockSlack)) && c.Time.Before(l.PostedAt.Add(clockSlack))
	}
	named := pick(changes, func(c tables.Change) bool { return l.namesWrite() && c.ID == l.Reference })
	if !l.IsAdjustment() {
		return named
	}
	// What a discount or a grant comes to also moves with usage, so the write may be older than the cause.
	if fresh := pick(named, nearly); len(fresh) > 0 {
		return prefer(fresh, between)
	}
	causes := pick(changes, func(c tables.Change) bool {
		return c.Kind != "credit" && c.Kind != "debit" && c.Kind != "discount" && c.First < period.End && nearly(c)
	})
	causes = prefer(causes, between)
	causes = prefer(causes, func(c tables.Change) bool { return c.Last >= period.Start })
	// A biller restates only because of what someone else did.
	return append(prefer(causes, func(c tables.Change) bool { return c.Actor != "biller" }), named...)
}
