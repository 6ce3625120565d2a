package books

import (
	"context"
	"time"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/policy"
)

// ChangedWindow is an account's window that may need an event.
type ChangedWindow struct {
	ledger.AccountWindow
	// Since, PolicyVersion and Plan are from the latest terms that changed.
	Since         policy.Instant
	PolicyVersion uint32
	Plan          string
}

// ChangedWindows visits the windows that got usage or ended since one progress and by another,
// each account's together and oldest first. It leaves out shadow accounts.
func (b *Books) ChangedWindows(ctx context.Context, since, until Progress, visit func(ChangedWindow) error) error {
	const columns = `SELECT tenant, limit_name, subject, window_start, window_end, terms_since, policy_version, plan`
	changed := columns + ` FROM tallies WHERE NOT shadow AND ` + chsql.NewSince(chsql.Cursor(since.Inserted))
	if Crosses(since.Windows, until.Windows, time.Minute) {
		changed += ` UNION ALL ` + columns + ` FROM usage_totals
			WHERE NOT shadow AND window_end > ` + chsql.Instant(since.Windows) + ` AND window_end <= ` + chsql.Instant(until.Windows)
	}
	var w ChangedWindow
	return b.db().Each(ctx, "read changed windows", `
		SELECT `+windowColumns+`, (max((terms_since, policy_version, toString(plan))) AS latest).2, latest.3, toUnixTimestamp64Micro(latest.1)
		FROM (`+changed+`) GROUP BY tenant, limit_name, subject, window_start, window_end
		ORDER BY tenant, limit_name, subject, window_start, window_end`,
		nil, append(intoWindow(&w.AccountWindow), &w.PolicyVersion, &w.Plan, (*int64)(&w.Since)), func() error { return visit(w) })
}

// Crosses reports whether a multiple of step lies after from and by to.
func Crosses(from, to policy.Instant, step time.Duration) bool {
	return int64(to)/step.Microseconds() > int64(from)/step.Microseconds()
}

// Opening names an account's window by its start alone, as a repayment does.
type Opening struct {
	ledger.Account
	Start policy.Instant
}

// Closed is a window's latest revision.
type Closed struct {
	Revision uint32
	event.Totals
	// RepayUnits is the sum over all of its revisions.
	RepayUnits int64
}

// Statements is what has been closed of some windows.
type Statements struct {
	Closed map[ledger.AccountWindow]Closed
	// Taken marks the closed windows, and Repaid holds what any window gives up for earlier ones.
	Taken  map[Opening]bool
	Repaid map[Opening]int64
}

// Statements reads the closed revisions of the windows, of the window after each, and of those that repay from them.
func (b *Books) Statements(ctx context.Context, windows []ledger.AccountWindow) (Statements, error) {
	s := Statements{map[ledger.AccountWindow]Closed{}, map[Opening]bool{}, map[Opening]int64{}}
	ctx, earliest, err := withWindows(ctx, windows)
	if err != nil {
		return s, err
	}
	var w ledger.AccountWindow
	var c Closed
	var repayFrom policy.Instant
	err = b.db().Each(ctx, "read closed statements", `
		SELECT `+windowColumns+`, revision, quota, granted, repaid, used, included, borrowed, overage, excess, approximate, credited,
			repay_units, toUnixTimestamp64Micro(repay_window_start)
		FROM statement_revisions FINAL
		WHERE `+ofWantedAccounts+` AND repay_window_start >= `+chsql.Instant(earliest)+` AND (
			(tenant, limit_name, subject, window_start) IN
				(SELECT tenant, limit_name, subject, arrayJoin([window_start, window_end]) FROM wanted)
			OR (tenant, limit_name, subject, repay_window_start) IN (SELECT tenant, limit_name, subject, window_start FROM wanted))`,
		nil, append(intoWindow(&w), &c.Revision, &c.Quota, &c.Granted, &c.Repaid, &c.Used, &c.Included, &c.Borrowed,
			&c.Overage, &c.Excess, &c.Approximate, &c.Credited, &c.RepayUnits, (*int64)(&repayFrom)),
		func() error {
			latest := s.Closed[w]
			if c.Revision > latest.Revision {
				latest.Revision, latest.Totals = c.Revision, c.Totals
			}
			latest.RepayUnits += c.RepayUnits
			s.Closed[w], s.Taken[Opening{w.Account, w.Window.Start}] = latest, true
			s.Repaid[Opening{w.Account, repayFrom}] += c.RepayUnits
			return nil
		})
	return s, err
}

// Overtaken returns those of the windows that got late usage once the next window was in use. Late usage is that
// of an import's or an adjustment's stream that ended after the window did. The next window was in use if it
// has usage from an enforcer, or from another such stream that ended earlier.
func (b *Books) Overtaken(ctx context.Context, windows []ledger.AccountWindow) (map[ledger.AccountWindow]bool, error) {
	ctx, earliest, err := withWindows(ctx, windows)
	if err != nil {
		return nil, err
	}
	type written struct{ first, last policy.Instant }
	byOpening := map[Opening]written{}
	var o Opening
	var times written
	// An enforcer's stream is not among those joined, and so has the time 0.
	err = b.db().Each(ctx, "read when windows were written", `
		SELECT tenant, limit_name, subject, toUnixTimestamp64Micro(window_start), min(ended), max(ended)
		FROM (
			SELECT DISTINCT tenant, limit_name, subject, window_start, toString(stream) AS writer FROM tallies
			WHERE `+ofWantedTenants+` AND NOT shadow AND window_start >= `+chsql.Instant(earliest)+` AND (tenant, limit_name, subject, window_start) IN
				(SELECT tenant, limit_name, subject, arrayJoin([window_start, window_end]) FROM wanted)
		) AS t LEFT JOIN (
			SELECT stream AS writer, toUnixTimestamp64Micro(max(last_time)) AS ended FROM stream_states
			GROUP BY stream HAVING max(kind) IN ('import', 'adjustment')
		) AS s USING writer
		GROUP BY tenant, limit_name, subject, window_start`,
		nil, []any{&o.Tenant, &o.Limit, &o.Subject, (*int64)(&o.Start), (*int64)(&times.first), (*int64)(&times.last)},
		func() error { byOpening[o] = times; return nil })
	overtaken := map[ledger.AccountWindow]bool{}
	for _, w := range windows {
		own := byOpening[Opening{w.Account, w.Window.Start}]
		if next, used := byOpening[Opening{w.Account, w.Window.End}]; used && own.last >= w.Window.End && next.first < own.last {
			overtaken[w] = true
		}
	}
	return overtaken, err
}

// Thresholds returns the ids of the alerts that the windows have had.
func (b *Books) Thresholds(ctx context.Context, windows []ledger.AccountWindow) (map[string]bool, error) {
	raised, err := b.Alerts(ctx, windows)
	ids := map[string]bool{}
	for _, alerts := range raised {
		for _, a := range alerts {
			ids[a.ID] = true
		}
	}
	return ids, err
}
