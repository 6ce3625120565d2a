package console

import (
	"slices"
	"time"

	"quotaledger/internal/tables"
	"quotaledger/policy"
)

const (
	// clockSlack allows for the clocks of whoever made a change and of the biller, and for the length of the biller's pass.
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
	madeSinceLastPosting := func(slack time.Duration) func(tables.Change) bool {
		return func(c tables.Change) bool {
			return c.Time.After(l.PostedBefore.Add(-slack)) && !c.Time.After(l.PostedAt.Add(slack))
		}
	}
	named := pick(changes, func(c tables.Change) bool { return l.namesWrite() && c.ID == l.Reference })
	if !l.IsAdjustment() {
		return named
	}
	// What a discount or a grant comes to also moves with usage, so the write may be older than the cause.
	if fresh := pick(named, madeSinceLastPosting(clockSlack)); len(fresh) > 0 {
		return prefer(fresh, madeSinceLastPosting(0))
	}
	causes := pick(changes, func(c tables.Change) bool {
		return c.Kind != "credit" && c.Kind != "debit" && c.Kind != "discount" && c.First < period.End && madeSinceLastPosting(clockSlack)(c)
	})
	// A posting has the time at which its pass began, so its cause may have come a little later.
	causes = prefer(causes, func(c tables.Change) bool { return c.Time.After(l.PostedBefore) })
	causes = prefer(causes, madeSinceLastPosting(0))
	causes = prefer(causes, func(c tables.Change) bool { return c.Last >= period.Start })
	// A biller restates only because of what someone else did.
	return append(prefer(causes, func(c tables.Change) bool { return c.Actor != "biller" }), named...)
}
