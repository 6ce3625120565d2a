package model

import "slices"

// Control is an override or a reset. An override with no App is for all of the quota's accounts.
type Control struct {
	Account
	// Shape is the quota's when the control was made.
	Shape Shape
	// Span ends when the control expires or is ended.
	Span
	// Units is an override's value, or the room that a reset and those before it gave.
	Units int64
	Reset bool
}

// lastControl returns an account's latest override or reset as of a place's time, if that is in force. since is when it began or ended.
func (b *Books) lastControl(a Account, reset bool, p place) (c *Control, since Time) {
	for _, c := range slices.Backward(b.Controls) {
		switch {
		case c.Account != a || c.Reset != reset || c.Start > p.at:
		case !c.Holds(p.at):
			return nil, c.End
		case c.Shape != p.Shape:
			return nil, c.Start
		default:
			return &c, c.Start
		}
	}
	return nil, Beginning
}

// controlled gives a place the room beyond its plan's cap that an account's controls give it. A lower override
// changes no number: it only keeps calls from being made. So one of 0, which admits nothing, leaves a reset's room in the terms.
func (b *Books) controlled(p place, a Account) place {
	reset, resetSince := b.lastControl(a, true, p)
	override, since := b.lastControl(a, false, p)
	if override == nil {
		var sinceForAll Time
		override, sinceForAll = b.lastControl(Account{Quota: a.Quota}, false, p)
		since = max(since, sinceForAll)
	}
	// A form that waits keeps its terms, which a grant divides as a control does.
	for _, g := range b.Grants {
		for _, change := range []Time{g.Start, g.End} {
			if p.waiting && change <= p.at {
				since = max(since, change)
			}
		}
	}
	if p.since = max(since, resetSince); p.since <= max(p.window.Start, p.terms.Start) {
		p.since = Beginning
	}
	if p.OverageMax == Unbounded {
		return p
	}
	var beyond int64
	if override != nil {
		beyond = max(0, min(override.Units, p.Adjustable)-p.Units-p.BorrowMax-p.OverageMax)
	}
	if reset != nil && p.window.Holds(reset.Start) {
		beyond += reset.Units
	}
	if p.Price.Form == "" && p.BorrowMax == 0 && !b.mayHaveCredit(p, a) {
		p.Units += beyond
	} else {
		p.OverageMax += beyond
	}
	return p
}

func (b *Books) mayHaveCredit(p place, a Account) bool {
	return slices.ContainsFunc(b.Grants, func(g Grant) bool { return g.Account == a && g.Start <= p.at && g.End > p.window.Start }) ||
		slices.ContainsFunc(b.terms, func(t *Terms) bool { q, _ := t.Plan.quota(a.Quota); return t.Start <= p.at && q.RolloverMax > 0 })
}
