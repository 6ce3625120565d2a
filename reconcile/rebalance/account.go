package rebalance

import (
	"slices"
	"time"

	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

const (
	// An account is weighed every weighEvery, and after dryEvery if a region has refused a call.
	weighEvery, dryEvery = 2 * time.Second, 400 * time.Millisecond
	// auditEvery is how often a busy quota's counters are read although no region is short: an import
	// may have put one past its share, which the others must then make up for.
	auditEvery = 10 * time.Second
	// idleAfter is how long an account is remembered without demand, and a rate's loan kept without need.
	idleAfter = 30 * time.Second
	// A region that is not dry moves nothing for less than one part in so many of the limit.
	leastGainParts = 512
)

// account is one that has had demand lately, or has a loan to return.
type account struct {
	// claim has the numbers of the whole limit, and whole is its units, as last reported.
	claim        counter.Claim
	whole, floor int64
	// demands has an element for each of the rebalancer's regions.
	demands []demand
	// needed is when a region last wanted more than its opening share.
	heard, weighed, needed, audited policy.Instant
	// returning says that the next move is back to the opening split.
	returning bool
}

func (a *account) hear(region int, report *counter.Demand, there, now policy.Instant) {
	a.claim, a.whole, a.floor, a.heard = report.Claim, report.Whole, report.Floor, now
	a.demands[region].add(report, there)
}

func (a *account) dry() bool {
	return slices.ContainsFunc(a.demands, func(d demand) bool { return d.denied > 0 })
}

func (a *account) forgetNews() {
	for i := range a.demands {
		a.demands[i].news, a.demands[i].denied = false, 0
	}
}

// opening returns the account's fixed split.
func (r *Rebalancer) opening(a *account, current policy.Regions) policy.Regions {
	if a.claim.Kind == counter.Quota {
		return r.config.History.Opening(a.claim.Window.Start)
	}
	return current
}

// due forgets idle accounts, and returns those worth a look at their counters, dry ones first. It
// goes by the reports alone, so an account that is well within its shares costs no call.
func (r *Rebalancer) due(regions policy.Regions) []*account {
	now := r.config.Now()
	var dry, others []*account
	r.accounts = slices.DeleteFunc(r.accounts, func(a *account) bool {
		since := now.Sub(a.weighed)
		if since < dryEvery || since < weighEvery && !a.dry() {
			return false
		}
		a.weighed = now
		ref := a.claim.Ref()
		quota := ref.Kind == counter.Quota
		lent := !quota && r.book.Division(ref) != nil
		if !lent && now.Sub(a.heard) > idleAfter || quota && ref.Window.End <= now {
			delete(r.byRef, ref)
			return true
		}
		short := r.short(a, regions, now)
		switch a.returning = lent && now.Sub(a.needed) > idleAfter; {
		case a.dry():
			dry = append(dry, a)
		case short || a.returning || quota && now.Sub(a.audited) > auditEvery && a.heard > a.audited:
			others = append(others, a)
		default:
			a.forgetNews()
		}
		return false
	})
	r.active.Store(int64(len(r.accounts)))
	return append(dry, others...)
}

// short reports whether a region wants more than it has, or has something else than the log gives it.
func (r *Rebalancer) short(a *account, regions policy.Regions, now policy.Instant) (short bool) {
	opening, division := r.opening(a, regions), r.book.Division(a.claim.Ref())
	for i, g := range r.regions {
		d := &a.demands[i]
		if !d.news {
			continue
		}
		has, logged := d.share.Of(a.whole), opening.Share(g.name)
		// A floor above the opening share is a loan too, and is needed for as long as the region has calls.
		want := max(a.floor, d.want(&a.claim, has, d.used, g.now))
		if want > logged.Of(a.whole) {
			a.needed = now
		}
		if division != nil {
			logged = division.Of(g.name)
		}
		short = short || want > has+a.whole/leastGainParts || d.share != logged
	}
	return short
}
