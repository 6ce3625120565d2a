package credit

import (
	"quotaledger/ledger"
	"quotaledger/policy"
)

// Advance returns the position at the quota's boundary without waiting for the ledger, from the count
// of this one's window. Leases and reservations count as spent, so the result may have too little credit
// until the ledger corrects it. The zero Position is that of an account that has drawn nothing, and its
// count is that of the quota's own window.
func (p *Position) Advance(q Quota, c Count, now policy.Instant) Position {
	first := p.Window == policy.Window{}
	if first && q.Since() > q.Window.Start {
		p = &Position{Window: q.Window, Terms: q.Terms}
	}
	sameWindow := q.Window == p.Window
	if sameWindow && q.Since() < p.Since() {
		q.Terms = p.Terms // The caller has yet to hear of the latest change.
	}
	next := q.start(max(now, p.At, q.Since()))
	next.Version, next.Granted = max(p.Version, q.Version), max(p.Granted, q.Granted)
	if p.Split || q.Split {
		return p.advanceSplit(&q, next, c)
	}
	s, _ := p.Fill(c)
	next.inherit(&q, p, s.Credited-p.Credited)
	if first {
		next.rollOver(&q, &Position{}, &ledger.Statement{})
	} else if !sameWindow {
		next.rollOver(&q, p, &s)
	}
	if sameWindow {
		next.Before, next.Credited = s.Split, s.Credited
	} else {
		c = Count{}
	}
	next.finish(&q, c.Granted, c.Repaid)
	return next
}

// inherit gives a position the grants of the one before, less the units that were drawn since, and then
// the grants that are new. It returns what it left out as expired or voided, and what is new.
func (p *Position) inherit(q *Quota, from *Position, drawn int64) (gone, added int64) {
	grants := grantsOf(q.History, q.Account, p.Since())
	voided, had := map[string]bool{}, make(map[string]bool, len(from.Grants))
	for _, g := range grants {
		voided[g.ID] = g.Voided
	}
	for _, g := range from.Grants {
		if had[g.ID] = true; g.Unit == from.Unit {
			units := min(drawn, g.Left)
			drawn, g.Left = drawn-units, g.Left-units
		}
		if !voided[g.ID] {
			p.add(g)
		}
	}
	kept := p.left()
	for _, g := range grants {
		if !had[g.ID] && !g.Voided {
			p.add((&Grant{Grant: g, Left: g.Units}).remainder())
		}
	}
	return max(0, from.left()-kept), p.left() - kept
}

// rollOver adds what the windows since the earlier position have passed on. s is the statement of that
// position's window. The others were not used, or a take would have moved the position to them.
func (p *Position) rollOver(q *Quota, from *Position, s *ledger.Statement) {
	h, a := q.History, q.Account
	for end := p.Window.Start; end > from.Window.End; {
		quota, found := h.Quota(a.Tenant, a.Limit, end-1)
		var unused ledger.Statement
		if quota.Window.Start == from.Window.End && from.Terms.Repay {
			unused.Repaid = s.Borrowed
		}
		g, passes := passedOn(h, a, quota.Window, &unused)
		if !found || g.Expires <= p.At {
			break
		}
		// Takes kept no position until the quota got its rollover, so only the ledger knows that window.
		if first, found := h.Quota(a.Tenant, a.Limit, quota.Window.Start); passes && found && first.Limit.RolloverWindows > 0 {
			p.add(g.remainder())
		}
		end = quota.Window.Start
	}
	if g, passes := passedOn(h, a, from.Window, s); passes && from.Window.End <= p.Window.Start {
		p.add(g.remainder())
	}
}

// advanceSplit knows only this region's usage. All regions together have at least the room that this
// one has, so that is what it goes on with. Its grants keep what they had left, which is the most that can expire.
func (p *Position) advanceSplit(q *Quota, next Position, c Count) Position {
	gone, added := next.inherit(q, p, 0)
	next.finish(q, 0, 0)
	uncredited := p.Terms.Cap(c.Granted, c.Repaid)
	room := max(0, c.Share.Of(max(0, uncredited+p.Credit))+p.Offset-c.Used-gone)
	switch {
	case q.Window != p.Window:
		next.Credit = max(0, room-uncredited)
	case gone > 0 || p.Until() <= next.At:
		next.Credit, next.Offset = room-uncredited, c.Used
	default:
		next.Credit, next.Offset = p.Credit, p.Offset
	}
	next.Credit += added
	return next
}
