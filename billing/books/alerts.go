package books

import (
	"context"
	"time"

	"quotaledger/internal/alert"
	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/ledger/event"
	"quotaledger/ledger/money"
	"quotaledger/policy"
)

const (
	alertTable = `alert_records (tenant, limit_name, subject, window_start, window_end, event_id, time, since, currency,
		percent, repeat, allowance, used, below, remaining)`
	inWantedWindows = ofWantedTenants + ` AND (tenant, limit_name, subject, window_start, window_end) IN (SELECT * FROM wanted)`
	// longestDay is longer than any day on a tenant's calendar.
	longestDay = 50 * time.Hour
)

func alertRow(e event.Event) []any {
	var t event.Threshold
	var below, remaining money.Amount
	switch data := e.Data.(type) {
	case *event.Threshold:
		t = *data
	case *event.LowBalance:
		t, below, remaining = event.Threshold{Window: data.Window, ToppedUpAt: data.Since, Currency: data.Currency}, data.Below, data.Remaining
	}
	return []any{
		t.Tenant, t.Limit, t.Subject, t.WindowStart.Time(), t.WindowEnd.Time(), e.ID(), e.Time.Time(), t.ToppedUpAt.Time(), t.Currency,
		t.Percent, t.Repeat, t.Allowance, t.Used, stored(below), stored(remaining),
	}
}

// Alerts returns the alerts that the windows have had.
func (b *Books) Alerts(ctx context.Context, windows []ledger.AccountWindow) (map[ledger.AccountWindow][]alert.Raised, error) {
	ctx, earliest, err := withWindows(ctx, windows)
	if err != nil {
		return nil, err
	}
	raised := map[ledger.AccountWindow][]alert.Raised{}
	var w ledger.AccountWindow
	var r alert.Raised
	const columns = `SELECT tenant, limit_name, subject, window_start, window_end, event_id, time, percent, allowance`
	wanted := ` WHERE ` + inWantedWindows + ` AND window_start >= ` + chsql.Instant(earliest)
	err = b.db().Each(ctx, "read alerts", `
		SELECT `+windowColumns+`, event_id, toUnixTimestamp64Micro(time), percent, allowance, max(since_us)
		FROM (`+columns+`, toUnixTimestamp64Micro(since) AS since_us FROM alert_records`+wanted+`
			UNION ALL `+columns+`, toInt64(0) FROM threshold_records`+wanted+`)
		GROUP BY ALL`,
		nil, append(intoWindow(&w), &r.ID, (*int64)(&r.At), &r.Percent, &r.Allowance, (*int64)(&r.ToppedUpAt)),
		func() error { raised[w] = append(raised[w], r); return nil })
	return raised, err
}

// TopUps returns the windows' top-ups, oldest first. Those of one instant are added up.
func (b *Books) TopUps(ctx context.Context, windows []ledger.AccountWindow) (map[ledger.AccountWindow][]alert.TopUp, error) {
	listing, _, err := withWindows(ctx, windows)
	if err != nil {
		return nil, err
	}
	topUps, days := map[ledger.AccountWindow][]alert.TopUp{}, map[ledger.AccountWindow][]policy.Day{}
	var w ledger.AccountWindow
	var t alert.TopUp
	var day policy.Day
	err = b.db().Each(listing, "read top-ups", `
		SELECT `+windowColumns+`, toUnixTimestamp64Micro(time) AS at, toInt32(min(day)), sum(granted) AS units
		FROM tallies FINAL WHERE `+inWantedWindows+` AND NOT shadow AND granted != 0 GROUP BY ALL HAVING units != 0 ORDER BY at`,
		nil, append(intoWindow(&w), (*int64)(&t.At), (*int32)(&day), &t.Units),
		func() error { topUps[w], days[w] = append(topUps[w], t), append(days[w], day); return nil })
	for w, all := range topUps {
		for i, read := len(all)-1, 0; i >= 0 && read <= alert.MaxRises && err == nil; i-- {
			if all[i].Units > 0 {
				all[i].UsedBefore, err = b.usedBefore(ctx, w, days[w][i], all[i].At)
				read++
			}
		}
	}
	return topUps, err
}

// usedBefore returns what a window had used by an instant. It reads entries only for that instant's day.
func (b *Books) usedBefore(ctx context.Context, w ledger.AccountWindow, day policy.Day, at policy.Instant) (units int64, err error) {
	of := `tenant = $1 AND limit_name = $2 AND subject = $3 AND NOT shadow
		AND window_start = ` + chsql.Instant(w.Window.Start) + ` AND window_end = ` + chsql.Instant(w.Window.End)
	err = b.db().One(ctx, "read the usage before a top-up", `
		SELECT sum(used) FROM (
			SELECT used FROM usage_totals WHERE `+of+` AND day < toDate32($4)
			UNION ALL
			SELECT units FROM counted_charges WHERE `+of+` AND day = toDate32($4) AND time >= `+chsql.Instant(at.Add(-longestDay))+` AND time < `+chsql.Instant(at)+`)`,
		[]any{w.Tenant, w.Limit, w.Subject, day.String()}, &units)
	return units, err
}
