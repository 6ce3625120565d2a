package credit

import (
	"slices"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// Recorded is all that the ledger has of one account.
type Recorded struct {
	Days []Day
	// Repaid holds what windows repay, by their start.
	Repaid map[policy.Instant]int64
}

// Day is what an account used in one window, on one day, under one set of terms.
type Day struct {
	Window policy.Window
	Day    policy.Day
	ledger.Usage
	// UsedHere is the part of Used that is one region's.
	UsedHere int64
}

// Position returns the quota's exact position. The ledger must be complete up to the quota's boundary.
func (r *Recorded) Position(q *Quota) Position {
	b := Draw(q.History, q.Account, r.windowsBefore(q), q.Since())
	p, s := q.start(q.Since()), b.Statement(q.Window)
	p.Before, p.Credited = s.Split, s.Credited
	lastExpiry := q.Window.Start
	for i := range b.Grants {
		g := &b.Grants[i]
		if p.add(g.remainder()); g.Expires <= p.At {
			lastExpiry = max(lastExpiry, g.Expires)
		}
	}
	p.finish(q, s.Granted, s.Repaid)
	for _, d := range r.Days {
		if q.Split && d.Window == q.Window && timeOf(d.Window, d.Terms) < lastExpiry {
			p.Credit, p.Offset = p.Credit-d.Used, p.Offset+d.UsedHere
		}
	}
	return p
}

// windowsBefore leaves out the usage since the quota's boundary, unless that is negative and so takes earlier units back.
func (r *Recorded) windowsBefore(q *Quota) []Window {
	var usedSince int64
	for _, d := range r.Days {
		if timeOf(d.Window, d.Terms) >= q.Since() {
			usedSince += d.Used
		}
	}
	used := map[policy.Window][]ledger.Usage{}
	for _, d := range r.Days {
		if timeOf(d.Window, d.Terms) >= q.Since() && usedSince >= 0 {
			d.Used = 0
		}
		d.Period = q.History.PeriodOfDay(q.Tenant, d.Day).FirstDay
		used[d.Window] = append(used[d.Window], d.Usage)
	}
	return Windows(q.History, q.Account, used, r.Repaid, q.Since())
}

// RolloverLimits returns the name of each quota that has `rollover` in any release.
func RolloverLimits(h *policy.History) (names []string) {
	for version := uint32(1); h.Release(version) != nil || h.Latest() != nil && version < h.Latest().Version; version++ {
		if r := h.Release(version); r != nil {
			for _, l := range r.Policy.AllLimits() {
				if l.RolloverWindows > 0 && !slices.Contains(names, l.Name) {
					names = append(names, l.Name)
				}
			}
		}
	}
	return names
}
