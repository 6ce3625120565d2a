// Package alert says which alerts an account's window has earned. It does no I/O and reads no clock, and an alert
// follows from the usage and the grants alone, so it does not matter which biller looks, or when.
package alert

import (
	"math/big"
	"slices"

	"quotaledger/internal/balances"
	"quotaledger/internal/credit"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// MaxRises is how many of a window's latest top-ups and other rises are looked behind. It bounds the work
// for a lifetime of top-ups, and matters only to a biller that was down for more of them than this.
const MaxRises = 8

// TopUp is an addition to one window's allowance, or a negative one.
type TopUp struct {
	At    policy.Instant
	Units int64
	// UsedBefore is what the window had used by then. Only the latest MaxRises+1 of the positive ones need it.
	UsedBefore int64
}

// Facts are all that a window's alerts follow from.
type Facts struct {
	History *policy.History
	ledger.AccountWindow
	// Windows holds the window itself if it has usage, and for an account with credit all earlier ones too.
	Windows []credit.Window
	// TopUps are the window's, oldest first.
	TopUps []TopUp
	Now    policy.Instant
}

// Raised is an alert that has been emitted.
type Raised struct {
	ID string
	At policy.Instant
	// Threshold is zero for a low balance.
	event.Threshold
}

func (f Facts) usage() []ledger.Usage {
	if i := slices.IndexFunc(f.Windows, func(w credit.Window) bool { return w.Window == f.Window }); i >= 0 {
		return f.Windows[i].Usage
	}
	return nil
}

// HasItsTopUps reports whether TopUps add up to those in the window's usage.
func (f Facts) HasItsTopUps() bool {
	var missing int64
	for _, u := range f.usage() {
		missing += u.Granted
	}
	for _, t := range f.TopUps {
		missing -= t.Units
	}
	return missing == 0
}

// Earned returns the window's alerts so far, oldest first for each percentage or amount. They are to go through Unraised.
//
// It returns none if a top-up or a grant arrived while the facts were read, since that would look like a rise
// and a fall. The arrival makes a biller look again.
func (f Facts) Earned() []event.Data {
	grants := f.History.Grants(f.Tenant)
	for _, u := range f.usage() {
		f.Now = max(f.Now, u.Terms.Since) // The biller's clock may be behind an enforcer's.
	}
	f.Now = min(max(f.Now, f.Window.Start), f.Window.End-1)
	f.Windows = slices.DeleteFunc(slices.Clone(f.Windows), func(w credit.Window) bool { return w.Start > f.Window.Start })
	present := f.standingOf(f.Window, f.Windows, f.Now)
	earned := append(f.thresholds(present), f.lowBalances(present)...)
	if !f.HasItsTopUps() || !slices.Equal(grants, f.History.Grants(f.Tenant)) {
		return nil
	}
	return earned
}

// Unraised returns those of the alerts that are not among their windows' raised ones, and numbers the thresholds that repeat.
func Unraised(earned []event.Data, raised map[ledger.AccountWindow][]Raised) (due []event.Data) {
	added := map[ledger.AccountWindow][]Raised{}
	for _, data := range earned {
		switch a := data.(type) {
		case *event.LowBalance:
			if id := a.EventID(); !slices.ContainsFunc(raised[a.AccountWindow()], func(r Raised) bool { return r.ID == id }) {
				due = append(due, a)
			}
		case *event.Threshold:
			w, next := a.AccountWindow(), *a
			earlier := slices.DeleteFunc(slices.Concat(raised[w], added[w]), func(r Raised) bool { return r.Percent != a.Percent })
			if !slices.ContainsFunc(earlier, func(r Raised) bool { return r.covers(a) }) {
				next.Repeat = uint32(len(earlier))
				due, added[w] = append(due, &next), append(added[w], Raised{Threshold: next})
			}
		}
	}
	return due
}

// covers reports whether a threshold is this one over again. The first release named no top-up, but its allowance and time tell.
func (r Raised) covers(t *event.Threshold) bool {
	return r.ToppedUpAt == t.ToppedUpAt || r.ToppedUpAt == 0 && r.At >= t.ToppedUpAt && r.Allowance >= t.Allowance
}

// thresholds returns an event for each percentage that was reached before the first top-up, and for each again after every top-up.
func (f Facts) thresholds(present standing) (reached []event.Data) {
	if present.usedUnder == nil || len(present.usedUnder.Alerts) == 0 {
		return nil
	}
	for _, s := range f.stretches(f.topUpTimes(), present) {
		var toppedUpAt policy.Instant
		var opening standing
		if s.since > f.Window.Start {
			toppedUpAt, opening = s.since, f.after(s.since)
		}
		if s.last.usedUnder == nil {
			continue
		}
		for _, percent := range s.last.usedUnder.Alerts {
			if !hasReached(opening, s.last, percent) {
				continue
			}
			t := &event.Threshold{Window: event.WindowOf(f.AccountWindow), Percent: uint32(percent), Allowance: s.last.allowance, Used: s.last.used, ToppedUpAt: toppedUpAt}
			if t.Currency = s.last.usedUnder.Currency; t.Currency != "" {
				t.AllowanceAmount, t.UsedAmount = balances.Amount(t.Allowance, t.Currency).String(), balances.Amount(t.Used, t.Currency).String()
			}
			reached = append(reached, t)
		}
	}
	return reached
}

// hasReached reports whether usage has come to a percentage of the allowance since a top-up, or since the window began.
func hasReached(opening, last standing, percent int) bool {
	atLeast := func(used, allowance int64) bool {
		return used > 0 && (allowance <= 0 || big.NewRat(used, allowance).Cmp(big.NewRat(int64(percent), 100)) >= 0)
	}
	// What a top-up did not cover takes none of it.
	uncounted, allowance := opening.used-opening.included, last.allowance
	// After a few packs of credit, another no longer brings the share back under. Only what was left then counts.
	if atLeast(opening.included, opening.allowance) {
		uncounted, allowance = opening.used, allowance-opening.included
	}
	return last.hasAllowance && atLeast(last.used-uncounted, allowance)
}

// lowBalances returns an event for each time that what remains fell under one of the limit's amounts.
func (f Facts) lowBalances(present standing) (fell []event.Data) {
	if present.limit == nil || len(present.limit.AlertsBelow) == 0 {
		return nil
	}
	for _, s := range f.stretches(append(f.topUpTimes(), present.upgrades...), present) {
		l := s.last.limit
		if l == nil || !slices.ContainsFunc(l.AlertsBelow, func(amount int64) bool { return s.last.remaining < amount }) {
			continue
		}
		// Credit may expire at the very instant at which a window or a grant begins.
		opening := max(f.after(s.since).remaining, f.before(s.since).remaining)
		for _, amount := range slices.Backward(l.AlertsBelow) {
			if opening >= amount && s.last.remaining < amount {
				fell = append(fell, &event.LowBalance{
					Window: event.WindowOf(f.AccountWindow), Since: s.since, Currency: l.Currency,
					Below: balances.Amount(amount, l.Currency), Remaining: balances.Amount(s.last.remaining, l.Currency),
				})
			}
		}
	}
	return fell
}
