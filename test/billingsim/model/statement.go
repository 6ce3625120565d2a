package model

import (
	"cmp"
	"maps"
	"slices"
)

// Window is one window of one account.
type Window struct {
	Account
	Span
}

// Compare orders windows by account and time.
func (w Window) Compare(o Window) int {
	return cmp.Or(w.compare(o.Account), cmp.Compare(w.Start, o.Start), cmp.Compare(w.End, o.End))
}

func (a Account) compare(o Account) int {
	return cmp.Or(cmp.Compare(a.Quota, o.Quota), cmp.Compare(a.App, o.App))
}

// charge is what one fact did in one window.
type charge struct {
	place
	used, granted int64
	// priced has what the used units of money were for.
	priced map[Term]int64
}

// Adjust adds a top-up or a usage correction, to an account that the tenant has at its time.
func (t *Tenant) Adjust(span Span, a Adjustment) {
	b := t.Work(span)
	if p, found := b.placeOf(a.Quota, a.At); found {
		a.entered = b.controlled(p, a.Account)
	}
	t.Adjustments = append(slices.Clip(t.Adjustments), a)
}

func (q Quota) matches(u Usage) bool {
	return (q.Model == "" || q.Model == u.Model) && (!q.PerApp || u.App != "")
}

func (b *Books) listCharges() {
	b.windows = map[Window][]charge{}
	type repeat struct {
		Window
		name string
	}
	counted := map[repeat]bool{}
	for _, u := range slices.SortedStableFunc(slices.Values(b.Usage), func(a, b Usage) int { return cmp.Compare(a.Reported, b.Reported) }) {
		for _, q := range b.TermsAt(u.At).Plan.Quotas {
			p, _ := b.placeOf(q.Name, u.At)
			w := Window{Account{Quota: q.Name}, p.window}
			if p.PerApp {
				w.App = u.App
			}
			c, metered := b.measure(u, b.controlled(p, w.Account))
			if u.Void || !metered || !p.matches(u) || counted[repeat{w, u.Name}] {
				continue
			}
			counted[repeat{w, u.Name}] = u.Name != ""
			b.windows[w] = append(b.windows[w], c)
		}
	}
	for _, a := range b.Adjustments {
		p, found := b.placeOf(a.Quota, a.At)
		if !found || p.Meter != a.entered.Meter || p.PerApp != a.entered.PerApp {
			// It cannot be restated, so it stays on the same side of a grant that is made later.
			if p = a.entered; !p.waiting {
				p.drawsAt = max(p.window.Start, p.terms.Start)
			}
		} else {
			p = b.controlled(p, a.Account)
		}
		w := Window{a.Account, p.window}
		b.windows[w] = append(b.windows[w], charge{place: p, used: a.Used, granted: a.Granted})
	}
	b.order = slices.SortedFunc(maps.Keys(b.windows), Window.Compare)
}

// Split is units, by what allowed them.
type Split struct{ Included, Borrowed, Overage, Excess int64 }

func (s Split) plus(o Split) Split {
	return Split{s.Included + o.Included, s.Borrowed + o.Borrowed, s.Overage + o.Overage, s.Excess + o.Excess}
}

// part is a window's usage under one set of terms in one period.
type part struct {
	charge
	period int
	Split
	// credited is the included units that lasting grants covered.
	credited int64
}

// Statement is a window's totals.
type Statement struct {
	Split
	Granted, Repaid int64
	// Credited is the part of Included that lasting grants covered.
	Credited int64
	// ToRepay is the borrowed units that a later window owes.
	ToRepay int64
	// LackingUnits and LackingAllowance are what corrections take back beyond what there was.
	LackingUnits, LackingAllowance int64
	// Prorated marks a part of a window. Outlasted marks one that counted on after its quota was given another shape.
	Prorated, Outlasted bool
	parts               []part
}

// Statements returns that of each window in which anything was ever counted.
func (b *Books) Statements() map[Window]Statement {
	statements, _ := b.draw(len(b.Periods), Beginning)
	return statements
}

// statement fills a window with the usage of the periods up to and including one. It draws on the account's grants.
func (b *Books) statement(w Window, lastPeriod int, grants []*Balance) Statement {
	s := Statement{Repaid: b.Repaid[Opening{w.Account, w.Start}]}
	for _, c := range b.windows[w] {
		period := b.dayAt(c.at).period
		if period > lastPeriod {
			continue
		}
		i := slices.IndexFunc(s.parts, func(p part) bool {
			return p.period == period && p.terms.compare(c.terms) == 0 && p.since == c.since && b.grantChanges(p.drawsAt) == b.grantChanges(c.drawsAt)
		})
		if i < 0 {
			i, s.parts = len(s.parts), append(s.parts, part{charge: charge{place: c.place}, period: period})
		}
		s.parts[i].used += c.used
		s.parts[i].granted += c.granted
		s.Granted += c.granted
		s.Outlasted = s.Outlasted || c.waiting
	}
	s.parts = slices.DeleteFunc(s.parts, func(p part) bool { return p.used == 0 && p.granted == 0 })
	slices.SortFunc(s.parts, func(a, b part) int {
		return cmp.Or(cmp.Compare(max(a.terms.Start, a.since), max(b.terms.Start, b.since)), a.terms.compare(b.terms), cmp.Compare(a.at, b.at))
	})
	s.takeBack()
	for i := range s.parts {
		p := &s.parts[i]
		s.fill(p, p.Units+s.usableTopUps(p.period)-s.Repaid, grants)
		s.LackingAllowance, s.Prorated = max(0, -p.Units-s.Granted), p.split
	}
	return s
}

// takeBack has each negative sum take the latest units before it.
func (s *Statement) takeBack() {
	for i := range s.parts {
		p := &s.parts[i]
		for earlier := i - 1; earlier >= 0 && p.used < 0; earlier-- {
			taken := min(-p.used, s.parts[earlier].used)
			s.parts[earlier].used, p.used = s.parts[earlier].used-taken, p.used+taken
		}
		if p.used < 0 {
			s.LackingUnits, p.used = s.LackingUnits-p.used, 0
		}
	}
}

// usableTopUps is the least that the top-ups add up to, at the end of a period or of any later one.
func (s *Statement) usableTopUps(period int) int64 {
	least := s.Granted
	for _, end := range s.parts {
		var sum int64
		for _, p := range s.parts {
			if p.period <= end.period {
				sum += p.granted
			}
		}
		if end.period >= period {
			least = min(least, sum)
		}
	}
	return least
}

// fill puts a part's units in the first places that have room under the part's own terms.
func (s *Statement) fill(p *part, allowance int64, grants []*Balance) {
	left := p.used
	take := func(room int64) int64 {
		taken := max(0, min(left, room))
		left -= taken
		return taken
	}
	p.Included = take(allowance - (s.Included - s.Credited))
	for _, g := range grants {
		if g.covers(p.place) {
			drawn := take(g.Units - g.Used)
			g.Used, p.credited = g.Used+drawn, p.credited+drawn
		}
	}
	p.Included, s.Credited = p.Included+p.credited, s.Credited+p.credited
	if p.Borrowed = take(p.BorrowMax - s.Borrowed); p.Repay {
		s.ToRepay += p.Borrowed
	}
	p.Overage = take(p.OverageMax - s.Overage)
	p.Excess = left
	s.Split = s.plus(p.Split)
}
