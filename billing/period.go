package billing

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"maps"

	"quotaledger/billing/books"
	"quotaledger/billing/rating"
	"quotaledger/internal/breakdown"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// period gathers what one of a tenant's periods is rated from, and what has been posted to it.
type period struct {
	policy.Window
	// firstDay and endDay are its dates on the tenant's calendar. endDay is the first day after it.
	firstDay, endDay policy.Day
	// postings are its close and then its adjustments, by revision. It is empty until the period closes.
	postings []event.Posting

	// pooled is the usage of the period's own days, as it stood at the period's end.
	pooled pooledUsage
	// breakdowns are what the pools of money limits are made of.
	breakdowns map[pool][]policy.Priced
	// revised is what the period changes in the usage of earlier ones, by their first day.
	revised map[policy.Day]pooledUsage
	// usedPlans has each day on which an account used units, with their terms.
	usedPlans map[dayTerms]bool
	// entered are the credits and debits that are dated in it.
	entered []rating.Entered
	// grants are the lasting grants that were bought or drawn in it, or that expired.
	grants []rating.Grant
	// ranges has, for each stream, the span of entries that the usage came from.
	ranges map[string]event.Range
	// digest covers that usage. Verify computes it again, so days must be added in the order in which the books read them.
	digest hash.Hash
	// used is set by units or top-ups on the period's own days that are not voided.
	used bool
}

// pool is all the subjects and windows of one limit under one set of terms.
type pool struct {
	limit string
	terms policy.Terms
}

type pooledUsage map[pool]policy.Split

// add leaves no pool that is empty.
func (u pooledUsage) add(to pool, s policy.Split, sign int64) {
	u[to] = u[to].Add(policy.Split{Included: sign * s.Included, Borrowed: sign * s.Borrowed, Overage: sign * s.Overage, Excess: sign * s.Excess})
	if u[to] == (policy.Split{}) {
		delete(u, to)
	}
}

type dayTerms struct {
	day   policy.Day
	terms policy.Terms
}

func newPeriod(span policy.Window, firstDay, endDay policy.Day) *period {
	return &period{
		Window: span, firstDay: firstDay, endDay: endDay,
		pooled: pooledUsage{}, revised: map[policy.Day]pooledUsage{}, usedPlans: map[dayTerms]bool{},
		breakdowns: map[pool][]policy.Priced{}, ranges: map[string]event.Range{}, digest: sha256.New(),
	}
}

func periodOf(p *event.Posting) *period {
	return newPeriod(policy.Window{Start: p.PeriodStart, End: p.PeriodEnd}, policy.Day(p.FirstDay), policy.Day(p.LastDay)+1)
}

// active reports whether the period has usage, a credit or a debit of its own, or a share of a grant.
func (p *period) active() bool { return p.used || len(p.entered) > 0 || len(p.grants) > 0 }

// usedBefore reports whether usage belongs before the boundary between two periods.
func usedBefore(u books.DayUsage, boundary policy.Instant, firstDayAfter policy.Day) bool {
	return u.Window.End <= boundary || u.Window.Start < boundary && u.Day < firstDayAfter
}

// addWindow adds the period's share of a window: the statement filled up to the period's end, less
// that filled up to its start. Only a week or a lifetime has anything before the start. Each day must have its Period.
func (p *period) addWindow(days []books.DayUsage, repaid int64) {
	var toStart, toEnd []ledger.Usage
	for _, day := range days {
		if day.Period <= p.firstDay {
			toEnd = append(toEnd, day.Usage)
		}
		if day.Period < p.firstDay {
			toStart = append(toStart, day.Usage)
		}
	}
	p.addDifference(ledger.NewStatement(days[0].AccountWindow, toEnd, repaid), ledger.NewStatement(days[0].AccountWindow, toStart, repaid))
}

// noteDays notes what a window's days say of the period, apart from how their units were allowed.
func (p *period) noteDays(history *policy.History, days []books.DayUsage) {
	for _, day := range days {
		if day.Period > p.firstDay {
			continue
		}
		if day.Period == p.firstDay && (day.Used != 0 || day.Granted != 0 || len(day.Priced) > 0) {
			p.used = true
			if of := (pool{day.Limit, day.Terms}); len(day.Priced) > 0 {
				p.breakdowns[of] = breakdown.Add(p.breakdowns[of], 1, day.Priced...)
			}
			if day.Used > 0 {
				p.usedPlans[dayTerms{day.Day, history.Pricing(day.Tenant, day.Limit, day.Terms)}] = true
			}
		}
		p.addToDigest(day)
	}
}

func (p *period) addDifference(toEnd, toStart ledger.Statement) {
	p.addStatement(toEnd, 1)
	p.addStatement(toStart, -1)
	maps.DeleteFunc(p.revised, func(_ policy.Day, u pooledUsage) bool { return len(u) == 0 })
}

func (p *period) addStatement(s ledger.Statement, sign int64) {
	for _, part := range s.Parts {
		into := p.pooled
		if part.Period != p.firstDay {
			if p.revised[part.Period] == nil {
				p.revised[part.Period] = pooledUsage{}
			}
			into = p.revised[part.Period]
		}
		into.add(pool{s.Limit, part.Terms}, part.Split, sign)
	}
}

// addToDigest adds a day's usage to the digest, and its entries to the ranges, that the period's postings
// carry. Stored digests depend on this exact text.
func (p *period) addToDigest(u books.DayUsage) {
	t := u.Terms
	if u.Used != 0 || u.Granted != 0 || len(u.Priced) > 0 {
		_, _ = fmt.Fprintf(p.digest, "%x %x %d %d %d %d %d %x %d %d %t %d %d %d\n", u.Limit, u.Subject, u.Window.Start, u.Window.End, u.Day,
			t.Since, t.PolicyVersion, t.Plan, t.Quota, t.BorrowMax, t.Repay, t.OverageMax, u.Used, u.Granted)
	}
	for _, priced := range u.Priced {
		_, _ = fmt.Fprintf(p.digest, "term %x %d %d\n", priced.Term, priced.Price, priced.Quantity)
	}
	for _, r := range u.Ranges {
		if known, ok := p.ranges[r.Stream]; ok {
			r.FirstSeq, r.LastSeq = min(r.FirstSeq, known.FirstSeq), max(r.LastSeq, known.LastSeq)
		}
		p.ranges[r.Stream] = r
	}
}

func (p *period) usageDigest() string { return hex.EncodeToString(p.digest.Sum(nil)) }
