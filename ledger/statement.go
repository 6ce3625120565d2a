package ledger

import (
	"cmp"
	"slices"

	"quotaledger/policy"
)

// Usage is the sum of an account's tallies in one window under the same terms.
type Usage struct {
	Terms policy.Terms
	// Used is negative where refunds or corrections outweigh what was spent under these terms.
	Used        int64
	Approximate int64
	Granted     int64
	// Period is the first day of the billing period that the usage is in. It may be left 0 throughout
	// a window that lies within one period.
	Period policy.Day
	// Credit is what lasting grants had left when the usage of these terms and this period began.
	Credit int64
}

// Part is what one set of terms allowed in one period of a statement.
type Part struct {
	Terms policy.Terms
	policy.Split
	Period policy.Day
	// Credited is the part of Included that lasting grants covered.
	Credited int64
}

// Statement is an account's window, split by what allowed each unit.
type Statement struct {
	AccountWindow
	// Quota is that of the latest terms.
	Quota, Granted, Repaid int64
	Used, Approximate      int64
	policy.Split
	// Credited is the part of Included that lasting grants covered, beyond the allowance.
	Credited int64
	// Parts sum to Split, in the order of their terms and periods.
	Parts []Part
}

// NewStatement fills a window with its usage, in the order of the terms and each against its own.
// Negative usage takes back the latest units before it, and a top-up covers no earlier period than
// its own. The same terms may occur more than once.
func NewStatement(of AccountWindow, usage []Usage, repaid int64) Statement {
	s := Statement{AccountWindow: of, Repaid: repaid}
	usage = mergeByTerms(usage)
	for _, u := range usage {
		s.Approximate += u.Approximate
	}
	// Terms whose usage has all been restated or voided are no longer the window's, unless it has no others.
	if inUse := slices.DeleteFunc(slices.Clone(usage), func(u Usage) bool { return u.Used == 0 && u.Granted == 0 }); len(inUse) > 0 {
		usage = inUse
	}
	// toTakeBack is the negative usage that earlier terms have yet to absorb.
	var toTakeBack int64
	for i, u := range slices.Backward(usage) {
		usage[i].Used, toTakeBack = max(0, u.Used-toTakeBack), max(0, toTakeBack-u.Used)
		s.Used += usage[i].Used
		s.Granted += u.Granted
	}
	s.Approximate = max(0, min(s.Approximate, s.Used))
	grants := grantsByPeriod(usage)
	for _, u := range usage {
		part := s.Fill(u, grantedTo(u.Period, grants))
		s.Parts = append(s.Parts, part)
		s.Quota = u.Terms.Quota
	}
	return s
}

// Fill adds later usage to the statement's Split and Credited, and returns its part. granted is the top-ups that it can use.
func (s *Statement) Fill(u Usage, granted int64) Part {
	before := s.Split
	before.Included -= s.Credited
	part := Part{Terms: u.Terms, Period: u.Period}
	part.Credited = min(u.Credit, u.Used-u.Terms.Split(u.Used, before, granted, s.Repaid).Included)
	part.Split = u.Terms.Split(u.Used-part.Credited, before, granted, s.Repaid)
	part.Included += part.Credited
	s.Split, s.Credited = s.Add(part.Split), s.Credited+part.Credited
	return part
}

// grantsByPeriod returns the usage that has top-ups, oldest period first.
func grantsByPeriod(usage []Usage) (grants []Usage) {
	for _, u := range usage {
		if u.Granted != 0 {
			grants = append(grants, u)
		}
	}
	slices.SortFunc(grants, func(a, b Usage) int { return cmp.Compare(a.Period, b.Period) })
	return grants
}

// grantedTo returns the top-ups that a period's usage can use: those so far, less what a later period takes back.
func grantedTo(period policy.Day, grants []Usage) int64 {
	var usable, total int64
	for i, g := range grants {
		total += g.Granted
		if g.Period <= period {
			usable = total
		} else if i == len(grants)-1 || grants[i+1].Period != g.Period {
			usable = min(usable, total)
		}
	}
	return usable
}

// ToRepay is how many of the borrowed units come out of a later window's allowance.
func (s Statement) ToRepay() int64 {
	var units int64
	for _, part := range s.Parts {
		if part.Terms.Repay {
			units += part.Borrowed
		}
	}
	return units
}

// mergeByTerms returns a sorted copy with one element for each set of terms and period.
func mergeByTerms(usage []Usage) []Usage {
	order := func(a, b Usage) int {
		// A later record can give a prorated window other days, and so terms that differ only in their quota.
		return cmp.Or(a.Terms.Compare(b.Terms), cmp.Compare(a.Period, b.Period), cmp.Compare(a.Terms.Quota, b.Terms.Quota))
	}
	sorted := slices.SortedFunc(slices.Values(usage), order)
	merged := sorted[:0]
	for _, u := range sorted {
		if len(merged) == 0 || order(merged[len(merged)-1], u) != 0 {
			merged = append(merged, u)
			continue
		}
		last := &merged[len(merged)-1]
		last.Used += u.Used
		last.Approximate += u.Approximate
		last.Granted += u.Granted
		last.Credit = max(last.Credit, u.Credit)
		// Only an enforcer that heard late of an override or a reset has other overage under the same terms.
		last.Terms.OverageMax = max(last.Terms.OverageMax, u.Terms.OverageMax)
	}
	return merged
}
