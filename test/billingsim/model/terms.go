package model

import (
	"cmp"
	"slices"
	"sort"
)

// Terms are what holds for a tenant from one release, record, price correction, dated change, or start or end of a grant or a discount, to the next.
type Terms struct {
	Span
	Release int
	// Plan has no Name if the tenant has none.
	Plan Plan
	// named says that a record names the plan.
	named, closed bool
	// dated says that a change of the plan's `from` applies.
	dated bool
	// splits says that they begin with a change of plan that prorates.
	splits bool
	// ownPlan says that a record of the tenant's own has named a plan by now, and firstPlan that they begin with its first plan.
	ownPlan, firstPlan bool
	// count gives the periods, and recounts says that it starts anew with these terms.
	count    count
	recounts bool
}

func (t *Terms) compare(other *Terms) int {
	return cmp.Or(cmp.Compare(t.Start, other.Start), cmp.Compare(t.Release, other.Release), cmp.Compare(t.Plan.Name, other.Plan.Name))
}

// Start returns when a release comes into force. The first governs all earlier time, and a later one overtakes those that wait.
func (p *Policy) Start(release int) Time {
	if release == 1 {
		return Beginning
	}
	return slices.MinFunc(p.Releases[release-1:], func(a, b Release) int { return cmp.Compare(a.Effective, b.Effective) }).Effective
}

// InForce returns the version of the release at a time.
func (p *Policy) InForce(at Time) int {
	release := len(p.Releases)
	for p.Start(release) > at {
		release--
	}
	return release
}

// sortRecords puts a tenant's own record after a release's of the same time.
func (b *Books) sortRecords() {
	var own []Record
	for _, r := range b.Records {
		if r.Release == 0 {
			own = append(own, r)
		} else {
			r.At = b.Policy.Start(r.Release)
			b.records = append(b.records, r)
		}
	}
	b.records = append(b.records, own...)
	slices.SortStableFunc(b.records, func(a, b Record) int { return cmp.Compare(a.At, b.At) })
}

// cause is all that starts new terms when it changes.
type cause struct {
	release, records, correction, changes, grants int
	discount                                      Discount
}

func (b *Books) listTerms() {
	times := []Time{Beginning}
	for i, release := range b.Policy.Releases {
		times = append(times, b.Policy.Start(i+1))
		for _, plan := range release.Plans {
			for _, change := range plan.From {
				times = append(times, b.dayOn(change.Date).Start)
			}
		}
	}
	for _, r := range b.records {
		times = append(times, r.At, cmp.Or(r.Discount.Expires, Never))
	}
	for _, c := range b.Corrections {
		times = append(times, c.Start, c.End)
	}
	for _, g := range b.Grants {
		times = append(times, g.Start, g.End)
	}
	times = slices.DeleteFunc(times, func(at Time) bool { return at == Never })
	slices.Sort(times)
	var last cause
	before := &Terms{}
	for _, at := range slices.Compact(times) {
		if terms, why := b.termsFrom(at); why != last {
			terms.splits = at != Beginning && terms.Plan.Name != before.Plan.Name && (terms.Plan.Prorate || before.Plan.Prorate)
			before.End = at
			b.terms, before, last = append(b.terms, terms), terms, why
		}
	}
}

func (b *Books) termsFrom(at Time) (*Terms, cause) {
	why := cause{release: b.Policy.InForce(at), grants: b.grantChanges(at), discount: b.discountAt(at)}
	terms, plan := &Terms{Span: Span{at, Never}, Release: why.release}, b.Policy.DefaultPlan
	for _, r := range b.records {
		if r.At > at {
			break
		}
		why.records++
		if r.Plan != "" {
			plan, terms.named, terms.ownPlan = r.Plan, true, terms.ownPlan || r.Release == 0
		}
		if r.Status != "" {
			terms.closed = r.Status == "closed"
		}
	}
	for i, c := range b.Corrections {
		if c.Holds(at) && plan != "" {
			terms.Release, why.correction = c.Release, i+1
		}
	}
	terms.Plan = b.Policy.Releases[terms.Release-1].Plans[plan]
	for _, change := range terms.Plan.From {
		if b.dayOn(change.Date).Start <= at {
			terms.Plan, terms.dated = terms.Plan.changed(change), true
			why.changes++
		}
	}
	return terms, why
}

func (p Plan) changed(c Change) Plan {
	p.Fee, p.Quotas = c.Fee, slices.Clone(p.Quotas)
	for i := range p.Quotas {
		if q := &p.Quotas[i]; q.Name == c.Quota {
			q.Units, q.Price = c.Units, c.Price
		}
	}
	return p
}

func (p Plan) quota(name string) (Quota, bool) {
	for _, q := range p.Quotas {
		if q.Name == name {
			return q, true
		}
	}
	return Quota{}, false
}

// TermsAt returns the terms in force at a time.
func (b *Books) TermsAt(at Time) *Terms {
	return b.terms[sort.Search(len(b.terms), func(i int) bool { return b.terms[i].End > at })]
}

// place is where a quota counts what happens at some time.
type place struct {
	// Quota has the Units of this window, which may be prorated.
	Quota
	window Span
	terms  *Terms
	at     Time
	// drawsAt is the time whose grants cover it.
	drawsAt Time
	// since is when a control, or a grant, last began or ended under these terms in this window, or else Beginning.
	since Time
	// split marks a part of a window, and waiting a form that stays in force only until its window ends.
	split, waiting bool
}

// placeOf reports false if the tenant's plan has no such quota at that time.
func (b *Books) placeOf(name string, at Time) (place, bool) {
	now := b.TermsAt(at)
	asked, found := now.Plan.quota(name)
	if !found {
		return place{}, false
	}
	p := b.shapeAt(name, at)
	p.Model = asked.Model
	window, wholeDays := b.wholeWindow(p.Window, at), int64(7)
	whole, months := window, monthsIn[p.Window]
	if months == 1 {
		_, wholeDays = b.group(count{months: 1}, at)
	} else if months > 1 {
		whole, wholeDays, _ = b.longWindow(p.Window, at)
	}
	part := b.partOf(p.Window, window, at)
	cut := slices.ContainsFunc(b.terms, func(t *Terms) bool {
		return t.splits && whole.Start < t.Start && t.Start < whole.End && part.Start <= t.Start && t.Start <= part.End
	})
	// A window that a new billing day or a new count cuts short is a part too.
	if p.split = cut && (months > 0 || p.Window == "week") || months > 0 && now.Plan.Prorate && (window != whole || b.daysOf(whole) < wholeDays); p.split {
		p.Units = (p.Units*min(b.daysOf(part), wholeDays) + wholeDays - 1) / wholeDays
	}
	p.window = Span{max(p.window.Start, part.Start), part.End}
	return p, true
}

// shapeAt returns the form of a quota that counts at a time, with its terms. A new shape waits for the end of the
// old one's window. The Start of the returned window is when the shape began.
func (b *Books) shapeAt(name string, at Time) place {
	p := place{at: at, drawsAt: at, window: Span{Start: Beginning}}
	var last *Terms
	for _, t := range b.terms {
		q, found := t.Plan.quota(name)
		if !found || t.Start > at {
			continue
		}
		starts := p.window.Start
		switch {
		case last == nil || q.Shape == p.Shape:
		case p.Window == "lifetime" || t.named && !last.named:
			starts = b.partOf(p.Window, Span{End: t.Start}, last.End-1).End
		case monthsIn[p.Window] > 1:
			starts = b.partOf(p.Window, b.MonthAt(last.End-1), last.End-1).End
		default:
			starts = b.partOf(p.Window, b.wholeWindow(p.Window, last.End-1), last.End-1).End
		}
		if last = t; starts <= min(at, t.End-1) {
			p.Quota, p.terms, p.window.Start = q, t, starts
		}
	}
	p.waiting = p.terms != last
	return p
}

// WindowAt returns a quota's window at a time, and false if the tenant then has no such quota.
func (b *Books) WindowAt(quota string, at Time) (Span, bool) {
	p, found := b.placeOf(quota, at)
	return p.window, found
}

// QuotaAt returns the form of a quota that counts at a time.
func (b *Books) QuotaAt(quota string, at Time) Quota {
	p, _ := b.placeOf(quota, at)
	return p.Quota
}

// partOf cuts a window at the changes of plan that prorate.
func (b *Books) partOf(length string, window Span, at Time) Span {
	for _, t := range b.terms {
		switch {
		case !t.splits || monthsIn[length] == 0 && length != "week":
		case t.Start <= at:
			window.Start = max(window.Start, t.Start)
		default:
			window.End = min(window.End, t.Start)
		}
	}
	return window
}

// daysOf returns the days that a part of a window gets its quota for.
func (b *Books) daysOf(part Span) (days int64) {
	first := b.dayAt(part.Start)
	for _, d := range b.days[first.date-b.days[0].date:] {
		if d.End > part.End {
			break
		}
		days++
	}
	plan := b.TermsAt(part.Start).Plan.Name
	hadTheDay := slices.ContainsFunc(b.terms, func(t *Terms) bool {
		return t.Plan.Name == plan && (t.Holds(first.End-1) || max(t.Start, first.Start) < min(t.End, part.Start))
	})
	if days == 0 && !hadTheDay {
		return 1
	}
	return days
}
