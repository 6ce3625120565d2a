package clickhouse

import (
	"context"
	"strconv"
	"time"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// foldDelay is how many days after its date a day is folded. By then the day has been over in every
// time zone for 12 hours, and for 24 hours recorders have marked any new tally of it as late.
const foldDelay = 2

// withFolds gives a query `folds`, as the view usage_totals has it: the last day that is folded, and the days that
// have got tallies since their fold.
const withFolds = `WITH (
	SELECT (maxIf(fold_day, folded > 0), groupArrayIf(fold_day, touched >= folded))
	FROM (SELECT fold_day, max(touched_at) AS touched, max(folded_at) AS folded FROM fold_days GROUP BY fold_day)
) AS folds`

// foldDay returns the statement that sums the day $1 anew, as version $2, for the tenants that
// have a tally of that day after the cursor. It leaves out the rows that only cancel a repeat.
func foldDay(since chsql.Cursor) string {
	return `
	INSERT INTO daily_totals
	SELECT several_days, tenant, limit_name, subject, shadow, window_start, window_end, fold_day,
		groupArrayIf((region, day, meter, kept_epoch, used, approximate_units, granted_units,
			terms_since, policy_version, plan, quota, borrow_max, repay, overage_max), several_days OR day = fold_day),
		fromUnixTimestamp64Micro(toInt64($2), 'UTC')
	FROM (
		SELECT name != '' AND NOT startsWith(name, 'ticket:') AS several_days,
			tenant, limit_name, subject, shadow, window_start, window_end, fold_day, region, day, meter,
			if(epoch = last_epoch, epoch, 0) AS kept_epoch, terms_since, policy_version, plan, quota, borrow_max, repay, overage_max,
			sum(spent - refunded) AS used, sumIf(spent - refunded, approximate) AS approximate_units, sum(granted) AS granted_units
		FROM (
			SELECT *, argMax(epoch, (epoch != 0 AND epoch < ` + strconv.FormatUint(uint64(ledger.FirstUnconfirmed), 10) + `, name = '', time)) OVER (
				PARTITION BY tenant, limit_name, subject, shadow, window_start, window_end, region) AS last_epoch
			FROM tallies FINAL
			WHERE fold_day = toDate32($1) AND tenant IN (
				SELECT tenant FROM tallies WHERE fold_day = toDate32($1) AND ` + chsql.NewSince(since) + `))
		GROUP BY ALL)
	GROUP BY several_days, tenant, limit_name, subject, shadow, window_start, window_end, fold_day`
}

// Fold sums the tallies of the days behind the watermark into daily totals, and does so again for
// the tenants that got late usage. It changes no figure in any view, only what a read costs, and
// returns how many days it folded.
//
// A day is left alone until it has had no new tally for the quiet time, so that an import is folded
// once. The same time passes before the views switch to the new totals, so that no query under way
// sees the switch without them.
func (s *Store) Fold(ctx context.Context, quiet time.Duration) (int, error) {
	complete, err := s.CompleteUpTo(ctx)
	if err != nil {
		return 0, err
	}
	now, err := s.db().Now(ctx)
	if err != nil {
		return 0, err
	}
	type dueDay struct {
		day                     time.Time
		lastFolded, lastTouched policy.Instant
	}
	var due []dueDay
	var row dueDay
	through := policy.DayOf(min(complete, now).Time()) - foldDelay
	err = s.db().Each(ctx, "list the days to fold", `
		SELECT fold_day, toUnixTimestamp64Micro(max(folded_at)), toUnixTimestamp64Micro(max(touched_at)) FROM (
			SELECT fold_day, touched_at, folded_at FROM fold_days
			UNION ALL
			SELECT DISTINCT fold_day, toDateTime64(0, 6, 'UTC'), toDateTime64(0, 6, 'UTC') FROM tallies
			WHERE fold_day > (SELECT maxIf(fold_day, folded_at > 0) FROM fold_days) AND fold_day <= toDate32($1))
		WHERE fold_day <= toDate32($1)
		GROUP BY fold_day HAVING max(touched_at) >= max(folded_at)
			AND (max(touched_at) <= `+chsql.Instant(now.Add(-quiet))+` OR max(touched_at) > now64(6))
		ORDER BY fold_day`,
		[]any{through.String()}, []any{&row.day, (*int64)(&row.lastFolded), (*int64)(&row.lastTouched)}, func() error { due = append(due, row); return nil })
	if err != nil || len(due) == 0 {
		return 0, err
	}
	marks := make([][]any, len(due))
	for i, d := range due {
		// The version follows the last mark, and not the clock, so that no later mark can be below it.
		version := d.lastTouched + 1
		if err := s.foldOne(ctx, policy.DayOf(d.day), d.lastFolded, version); err != nil {
			return 0, err
		}
		marks[i] = []any{d.day, version.Time()}
	}
	select {
	case <-ctx.Done():
		return 0, ctx.Err()
	case <-time.After(quiet):
	}
	return len(due), s.Insert(ctx, "fold_days (fold_day, folded_at)", marks)
}

// foldOne sums a day anew for the tenants that got tallies since its last fold.
func (s *Store) foldOne(ctx context.Context, day policy.Day, lastVersion, version policy.Instant) error {
	action := "fold " + day.String()
	bookmark, err := s.db().LoadBookmark(ctx, action, lastVersion, 0)
	if err != nil {
		return err
	}
	since, next, err := s.db().Resume(ctx, bookmark, chsql.FoldOverlap)
	if err != nil {
		return err
	}
	if err := s.db().InsertSelect(ctx, action, foldDay(since), day.String(), int64(version)); err != nil {
		return err
	}
	return s.db().SaveBookmark(ctx, action, version, next)
}

// touchDays makes the views read these days from their tallies until they are folded again. A day's
// marks only rise, even if the clock goes back.
func (s *Store) touchDays(ctx context.Context, days []int32) error {
	return s.db().InsertSelect(ctx, "mark late usage", `
		INSERT INTO fold_days (fold_day, touched_at)
		SELECT fold_day, fromUnixTimestamp64Micro(max(micros), 'UTC') FROM (
			SELECT addDays(toDate32('1970-01-01'), arrayJoin($1)) AS fold_day, toUnixTimestamp64Micro(now64(6)) AS micros
			UNION ALL
			SELECT fold_day, toUnixTimestamp64Micro(greatest(touched_at, folded_at)) + 1 FROM fold_days WHERE has($1, toInt32(fold_day)))
		GROUP BY fold_day`, days)
}
