package alert

import (
	"slices"

	"quotaledger/internal/credit"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// standing is a window at one moment.
type standing struct {
	// limit is the one in force, and usedUnder that of the latest usage. Either may be nil.
	limit, usedUnder *policy.Limit
	used, included   int64
	// allowance is that of the latest usage, with the credit that the window has drawn and all that it still can.
	allowance int64
	// hasAllowance is true even if repayment takes all of it.
	hasAllowance bool
	// remaining is the unused allowance under the terms in force, and the live credit.
	remaining int64
	// upgrades are the instants from which the window had a higher quota than before.
	upgrades []policy.Instant
}

// stretch is the time from one rise in what remains to the next. Within it, only a refund can add to what remains.
type stretch struct {
	since policy.Instant
	last  standing
}

// stretches divides the window at its latest rises.
func (f Facts) stretches(rises []policy.Instant, present standing) []stretch {
	starts := append(slices.DeleteFunc(rises, func(at policy.Instant) bool { return at <= f.Window.Start }), f.Window.Start)
	slices.Sort(starts)
	starts = slices.Compact(starts)
	starts = starts[max(0, len(starts)-MaxRises-1):]
	all := make([]stretch, len(starts))
	for i, since := range starts {
		if all[i] = (stretch{since, present}); i+1 < len(starts) {
			all[i].last = f.before(starts[i+1])
		}
	}
	return all
}

// topUpTimes returns when the window's own top-ups and the account's lasting grants began, and when a control gave it more room.
func (f Facts) topUpTimes() (times []policy.Instant) {
	times = f.raises(policy.Window{Start: f.Window.Start, End: f.Now + 1}, MaxRises+1)
	for _, t := range f.TopUps {
		if t.Units > 0 {
			times = append(times, t.At)
		}
	}
	for _, g := range f.History.Grants(f.Tenant) {
		if g.Limit == f.Limit && g.Subject == f.Subject && !g.Voided && g.At <= f.Now {
			times = append(times, g.At)
		}
	}
	return times
}

// raises returns the latest few instants within a span at which a control gave the account more room, latest first.
func (f Facts) raises(span policy.Window, most int) (times []policy.Instant) {
	for _, at := range slices.Backward(f.History.ControlTimes(f.Tenant, f.Limit, f.Subject, span)) {
		if len(times) < most && f.mostAt(at) > f.mostAt(at-1) {
			times = append(times, at)
		}
	}
	return times
}

// mostAt returns what the account's window could admit at an instant if it had no top-up and had spent no grant.
func (f Facts) mostAt(at policy.Instant) int64 {
	quota, _ := f.History.Account(f.Tenant, f.Limit, f.Subject, at)
	// Where overage has no max, a reset shows only in the room.
	return quota.Ceiling.Over(min(policy.MaxMoney, quota.Terms.Cap(0, 0)) + quota.Credit.Granted + quota.Room)
}

// before returns the standing just before a rise. Before the window's start, that is the end of the window before.
func (f Facts) before(rise policy.Instant) standing {
	if rise > f.Window.Start {
		return f.standingOf(f.Window, f.upTo(rise, rise-1), rise-1)
	}
	if rise <= 0 || !credit.Applies(f.History, f.Account) {
		return standing{}
	}
	previous, found := f.History.Quota(f.Tenant, f.Limit, rise-1)
	if !found {
		return standing{}
	}
	return f.standingOf(previous.Window, f.upTo(rise, rise-1), rise-1)
}

// after returns the standing just after a rise.
func (f Facts) after(rise policy.Instant) standing {
	return f.standingOf(f.Window, f.upTo(rise, rise), rise)
}

// upTo returns the windows with only the usage from before a rise, and the top-ups up to an instant.
func (f Facts) upTo(rise, toppedUp policy.Instant) []credit.Window {
	windows := slices.Clone(f.Windows)
	i := slices.IndexFunc(windows, func(w credit.Window) bool { return w.Window == f.Window })
	if i < 0 || len(windows[i].Usage) == 0 {
		return windows
	}
	// latest carries the top-ups, and takes back what the last terms were used for after the rise.
	latest := ledger.Usage{Terms: slices.MinFunc(windows[i].Usage, func(a, b ledger.Usage) int { return a.Terms.Compare(b.Terms) }).Terms}
	var kept []ledger.Usage
	var used int64
	for _, u := range windows[i].Usage {
		if max(f.Window.Start, u.Terms.Since) < rise {
			kept, used = append(kept, ledger.Usage{Terms: u.Terms, Used: u.Used}), used+u.Used
			if u.Terms.Compare(latest.Terms) > 0 {
				latest.Terms = u.Terms
			}
		}
	}
	for _, t := range f.TopUps {
		if t.At <= toppedUp {
			latest.Granted += t.Units
		}
		if t.At == rise && t.Units > 0 {
			latest.Used = min(0, t.UsedBefore-used)
		}
	}
	windows[i].Usage = append(kept, latest)
	return windows
}

func (f Facts) standingOf(w policy.Window, windows []credit.Window, at policy.Instant) standing {
	balance := credit.Draw(f.History, f.Account, windows, at)
	statement := balance.Statement(w)
	s := standing{used: statement.Used, included: statement.Included}
	var latest policy.Terms
	for i, part := range statement.Parts {
		if i > 0 && part.Terms.Quota > latest.Quota {
			s.upgrades = append(s.upgrades, part.Terms.Since)
		}
		latest = part.Terms
	}
	if len(statement.Parts) > 0 {
		s.usedUnder = credit.LimitUnder(f.History, f.Account, latest)
	}
	inForce := latest
	s.limit = s.usedUnder
	if quota, found := f.History.Account(f.Tenant, f.Limit, f.Subject, at); found && quota.Window == w && quota.Terms.Since >= latest.Since {
		s.limit, inForce = quota.Limit, quota.Terms
	}
	var left int64
	if s.limit != nil {
		left = balance.Left(s.limit)
	}
	s.allowance = latest.Allowance(statement.Granted, statement.Repaid) + statement.Credited + left
	s.hasAllowance = latest.Quota+statement.Granted+statement.Credited+left != 0
	s.remaining = max(0, inForce.Allowance(statement.Granted, statement.Repaid)-(statement.Included-statement.Credited)) + left
	f.applyControls(&s, &statement, left, policy.Window{Start: max(w.Start, latest.Since), End: at + 1})
	return s
}

// applyControls makes a standing about an override's value, or has it count the room that a reset gave. idle is the time
// since the window's latest usage began its terms. A control that took room away in that time counts only from the next
// usage, since nothing makes a biller look sooner.
func (f Facts) applyControls(s *standing, statement *ledger.Statement, left int64, idle policy.Window) {
	at := slices.Max(append(f.raises(idle, 1), idle.Start))
	quota, found := f.History.Account(f.Tenant, f.Limit, f.Subject, at)
	switch credit := statement.Credited + left; {
	case !found || quota.Window != statement.Window:
		return
	case quota.Ceiling.Set:
		s.allowance = quota.Ceiling.Over(quota.Terms.Cap(statement.Granted, statement.Repaid) + credit)
	case quota.Room > 0:
		planned, _ := f.History.Quota(f.Tenant, f.Limit, at)
		s.allowance = planned.Terms.Allowance(statement.Granted, statement.Repaid) + credit + quota.Room
	default:
		return
	}
	s.hasAllowance, s.included, s.remaining = s.hasAllowance || s.allowance > 0, min(s.used, s.allowance), max(0, s.allowance-s.used)
}
