package billing

import (
	"maps"
	"slices"

	"quotaledger/billing/books"
	"quotaledger/billing/internal/lineitem"
	"quotaledger/billing/rating"
	"quotaledger/internal/credit"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// bill works out one tenant's postings. It does no I/O.
type bill struct {
	tenant  string
	history *policy.History
	// chain is the tenant's latest close, which the next one must name.
	chain books.Chain
	// closed are the periods that have a close, oldest first.
	closed []*period
	// periods are those to be rated, closed or not, oldest first.
	periods []*period
	// earlier are the periods before those, as far back as one of them revises any. They get no postings.
	earlier []*period
	// overdrawn has the windows whose corrections are more than there was to take back.
	overdrawn overdrafts
	// credit holds the accounts with credit until drawCredit.
	credit map[ledger.Account]*creditUsage
	// enteredIDs names the credits and debits so far.
	enteredIDs map[string]bool
	// regrouped is set if the history groups the months of these periods otherwise, and then gives their lines.
	regrouped *regrouping
	// cutAt, unless it is zero, ends the last period early.
	cutAt boundary
}

func (b *bill) addPosting(posting event.Posting) {
	if len(b.closed) == 0 || b.closed[len(b.closed)-1].Start != posting.PeriodStart {
		b.closed = append(b.closed, periodOf(&posting))
	}
	last := b.closed[len(b.closed)-1]
	last.postings = append(last.postings, posting)
}

// listPeriods lists the periods from the given one to the last that ends by an instant. A closed period
// keeps its days whatever a back-dated record says. The periods beside it are shortened to fit, so
// that no day is billed twice.
func (b *bill) listPeriods(from policy.Period, until policy.Instant) {
	start, day := from.Start, from.FirstDay
	for {
		next := slices.IndexFunc(b.closed, func(c *period) bool { return c.endDay > day })
		var p *period
		if next >= 0 && b.closed[next].firstDay <= day {
			p = b.closed[next]
		} else {
			if before := slices.IndexFunc(b.closed, func(c *period) bool { return c.endDay == day }); before >= 0 {
				start = b.closed[before].End
			}
			natural := b.history.PeriodOfDay(b.tenant, day)
			p = newPeriod(policy.Window{Start: start, End: natural.End}, day, natural.EndDay)
			if next >= 0 && b.closed[next].firstDay <= p.endDay {
				p.End, p.endDay = b.closed[next].Start, b.closed[next].firstDay
			}
		}
		if !b.cutAt.isZero() && p.endDay > b.cutAt.firstDay {
			b.periods = append(b.periods, newPeriod(policy.Window{Start: p.Start, End: b.cutAt.at}, p.firstDay, b.cutAt.firstDay))
			return
		}
		if p.End > until {
			return
		}
		b.periods = append(b.periods, p)
		start, day = p.End, p.endDay
	}
}

// addEntered passes over an id that it already has.
func (b *bill) addEntered(a books.Adjustment) {
	if b.enteredIDs[a.ID] {
		return
	}
	if b.enteredIDs == nil {
		b.enteredIDs = map[string]bool{}
	}
	b.enteredIDs[a.ID] = true
	for _, p := range b.periods {
		if p.Contains(a.At) {
			p.entered = append(p.entered, rating.Entered{ID: a.ID, Amount: a.Amount, Currency: a.Currency})
		}
	}
}

func (b *bill) addWindow(days []books.DayUsage, repaid int64) {
	days = slices.Clone(days)
	for i := range days {
		days[i].Period = b.periodOf(days[i])
	}
	w := days[0].AccountWindow
	hasCredit := b.credit[w.Account] != nil || credit.Applies(b.history, w.Account)
	if hasCredit {
		usage := b.creditOf(w.Account)
		usage.days[w.Window], usage.repaid[w.Window.Start] = append(usage.days[w.Window], days...), repaid
	}
	for _, p := range b.periods {
		if w.Window.Start < p.End && p.Start < w.Window.End {
			if p.noteDays(b.history, days); !hasCredit {
				p.addWindow(days, repaid)
			}
		}
	}
	if o := overdraftOf(days); o != (overdraft{}) {
		if b.overdrawn == nil {
			b.overdrawn = overdrafts{}
		}
		o.currency = currencyAt(b.history, days[0].Account, max(days[0].Window.Start, days[len(days)-1].Terms.Since))
		b.overdrawn[days[0].AccountWindow] = o
	}
}

// periodOf returns the first day of the period that a day's usage belongs to. That period need not be listed.
func (b *bill) periodOf(u books.DayUsage) policy.Day {
	i := slices.IndexFunc(b.periods, func(p *period) bool { return usedBefore(u, p.End, p.endDay) })
	if i >= 0 && !usedBefore(u, b.periods[i].Start, b.periods[i].firstDay) {
		return b.periods[i].firstDay
	}
	natural := b.history.PeriodOfDay(b.tenant, u.Day).FirstDay
	if i >= 0 {
		return min(natural, b.periods[i].firstDay-1)
	}
	if len(b.periods) > 0 {
		return max(natural, b.periods[len(b.periods)-1].endDay)
	}
	return natural
}

// revisesFrom returns the first day of the earliest period that is revised and not listed, if there is one.
func (b *bill) revisesFrom() (day policy.Day, found bool) {
	for _, p := range b.periods {
		for revised := range p.revised {
			if revised < b.periods[0].firstDay && (!found || revised < day) {
				day, found = revised, true
			}
		}
	}
	return day, found
}

// postings returns the closes and adjustments that are due.
func (b *bill) postings() []*event.Posting {
	var due []*event.Posting
	for _, p := range b.periods {
		in, currency := b.input(p)
		lines := b.lines(p, in)
		if len(p.postings) == 0 && !p.active() && len(in.Days) == 0 && (b.regrouped == nil || len(lines) == 0) {
			continue
		}
		if len(p.postings) == 0 {
			closing := p.closing(b.tenant, b.chain, currency, lines)
			b.chain.Number, b.chain.Digest = closing.Number, closing.Digest
			due = append(due, closing)
		}
		due = append(due, p.adjustments(b.history, lines)...)
	}
	return due
}

// effectOf returns what one of the bill's postings does to its period.
func (b *bill) effectOf(posting *event.Posting) Effect {
	p := b.periods[slices.IndexFunc(b.periods, func(p *period) bool { return p.Start == posting.PeriodStart })]
	e := Effect{Tenant: b.tenant, PeriodStart: p.Start, PeriodEnd: p.End, Closed: posting.Revision > 1, Currency: posting.Currency}
	for _, earlier := range p.postings {
		if earlier.Revision < posting.Revision && earlier.Currency == e.Currency {
			e.Before, e.EarnedBefore = e.Before.Add(earlier.Total), e.EarnedBefore.Add(earnedBy(earlier.Lines))
		}
	}
	e.Before, e.After = e.Before.In(e.Currency), e.Before.Add(posting.Total).In(e.Currency)
	e.EarnedBefore, e.EarnedAfter = e.EarnedBefore.In(e.Currency), e.EarnedBefore.Add(earnedBy(posting.Lines)).In(e.Currency)
	return e
}

// input returns what a period is rated from, and the currency of its plan.
func (b *bill) input(p *period) (in rating.Input, currency string) {
	in.Days, currency = b.feeDays(p)
	in.Usage, in.Entered, in.Grants = b.priced(p, p.pooled), p.entered, p.grants
	in.Terms = b.termUsage(p)
	if len(p.revised) == 0 {
		return in, currency
	}
	all := slices.Concat(b.earlier, b.periods)
	all = all[:slices.Index(all, p)]
	for i, earlier := range all {
		if p.revised[earlier.firstDay] == nil {
			continue
		}
		usage := maps.Clone(earlier.pooled)
		reviseBy := func(later ...*period) []rating.Usage {
			for _, l := range later {
				for pool, split := range l.revised[earlier.firstDay] {
					usage.add(pool, split, 1)
				}
			}
			return b.priced(earlier, usage)
		}
		days, _ := b.feeDays(earlier)
		in.Revised = append(in.Revised, rating.Revision{Days: days, Before: reviseBy(all[i+1:]...), After: reviseBy(p)})
	}
	return in, currency
}

// priced gives a period's usage the prices of its terms.
func (b *bill) priced(p *period, pooled pooledUsage) (usage []rating.Usage) {
	for pool, split := range pooled {
		pricing := b.history.Pricing(b.tenant, pool.limit, pool.terms)
		release := b.history.PolicyOf(b.tenant, pricing)
		limit, plan := release.Limit(pool.terms.Plan, b.tenant, pool.limit), release.Plan(pool.terms.Plan)
		if limit != nil && plan != nil {
			var discount policy.Discount
			if plan.MaxDiscount != 0 {
				record, _ := b.history.Tenant(b.tenant, pricing.Since)
				discount = record.Discount.Under(plan)
			}
			usage = append(usage, rating.Usage{
				Limit: limit, Currency: plan.Currency, PricesFrom: lineitem.PricesFrom(release, plan, b.tenant, pool.limit),
				LastSplit: b.history.LastSplit(b.tenant, pricing.Since), Discount: discount, Terms: pool.terms, Split: split,
				Granted: b.hadGrant(limit, p),
			})
		}
	}
	return usage
}

// hadGrant reports whether a grant of a money limit's own meter began before a period ends. A voided one counts.
func (b *bill) hadGrant(l *policy.Limit, p *period) bool {
	return l.Currency != "" && slices.ContainsFunc(b.history.Grants(b.tenant), func(g policy.Grant) bool {
		return g.Limit == l.Name && g.Meter == l.Meter && g.Currency == l.Currency && g.At < p.End
	})
}
