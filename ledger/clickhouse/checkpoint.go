package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// checkpointReader names the bookmarks of checkpoints.
const checkpointReader = "checkpoints"

// CheckpointWriter appends keyed records to the checkpoints topic, in order.
type CheckpointWriter interface {
	Add(ctx context.Context, key string, record *ledgerv1.Checkpoint) error
	// Flush returns nil once the log has every record that was added.
	Flush(ctx context.Context) error
}

// LastCheckpoint returns how long ago the latest checkpoint began; decades if there was none. It passes
// over those that were made while the clock was ahead.
func (s *Store) LastCheckpoint(ctx context.Context) (time.Duration, error) {
	var age int64
	err := s.db().One(ctx, "read the last checkpoint", `SELECT toUnixTimestamp64Micro(now64(6)) - toUnixTimestamp64Micro(max(through))
		FROM checkpoints WHERE through <= now64(6)`, nil, &age)
	return time.Duration(age) * time.Microsecond, err
}

// Checkpoint writes the tallies and adjustments that are new since the last one, and then the runs
// of entries that they cover. It keeps tallies, not their daily sums, so that entries which outlive
// the checkpoint, late usage and a repeated import all still count once after a rebuild.
func (s *Store) Checkpoint(ctx context.Context, to CheckpointWriter) error {
	var last, now time.Time
	if err := s.db().One(ctx, "read the last checkpoint", `SELECT max(through), now64(6) FROM checkpoints WHERE through <= now64(6)`, nil, &last, &now); err != nil {
		return err
	}
	bookmark, err := s.db().LoadBookmark(ctx, checkpointReader, policy.InstantOf(last), chsql.CursorAfter(policy.InstantOf(last), chsql.CheckpointOverlap))
	if err != nil {
		return err
	}
	since, next, err := s.db().Resume(ctx, bookmark, chsql.CheckpointOverlap)
	if err != nil {
		return err
	}
	var count uint64
	add := func(key string, record *ledgerv1.Checkpoint) error {
		count++
		return to.Add(ctx, key, record)
	}
	// Progress is read first, so it claims nothing that the tallies below lack.
	runs, err := s.coveredRuns(ctx, since)
	if err == nil {
		err = s.checkpointTallies(ctx, since, add)
	}
	if err == nil {
		err = s.checkpointAdjustments(ctx, since, add)
	}
	if err == nil {
		err = to.Flush(ctx)
	}
	for i := 0; err == nil && i < len(runs); i++ {
		r := runs[i]
		err = add(fmt.Sprintf("run %s %d %d", r.GetStream(), r.GetFirstSeq(), r.GetLastSeq()), &ledgerv1.Checkpoint{Body: &ledgerv1.Checkpoint_Run{Run: r}})
	}
	if err == nil {
		err = to.Flush(ctx)
	}
	if err != nil {
		return s.db().Failed("write a checkpoint", err)
	}
	if err := s.db().SaveBookmark(ctx, checkpointReader, policy.InstantOf(now), next); err != nil {
		return err
	}
	return s.Insert(ctx, "checkpoints", [][]any{{now, count}})
}

// coveredRuns returns the longest runs of the streams that have moved.
func (s *Store) coveredRuns(ctx context.Context, since chsql.Cursor) ([]*ledgerv1.CoveredRun, error) {
	var runs []*ledgerv1.CoveredRun
	var r ledgerv1.CoveredRun
	err := s.db().Each(ctx, "write a checkpoint", `
		SELECT stream, kind, region, enforcer, source, run.1, run.2, toUnixTimestamp64Micro(first_time), toUnixTimestamp64Micro(last_time),
			toUnixTimestamp64Micro(span_start), toUnixTimestamp64Micro(span_end), toBool(run.2 = closing_seq), recovered, policy_version
		FROM stream_progress
		ARRAY JOIN arrayZip(arrayPushFront(arrayMap(gap -> gap.2 + 1, gaps), 1), arrayPushBack(arrayMap(gap -> toUInt64(gap.1 - 1), gaps), highest_seq)) AS run
		WHERE run.1 <= run.2 AND stream IN (SELECT stream FROM stream_runs WHERE NOT expired AND `+chsql.NewSince(since)+`)`, nil,
		[]any{&r.Stream, &r.Kind, &r.Region, &r.Enforcer, &r.Source, &r.FirstSeq, &r.LastSeq, &r.FirstTimeUs, &r.LastTimeUs,
			&r.SpanStartUs, &r.SpanEndUs, &r.Closed, &r.Recovered, &r.PolicyVersion},
		func() error { runs = append(runs, proto.CloneOf(&r)); return nil })
	for i := 0; err == nil && i < len(runs); i++ {
		// A run before a gap ends earlier than its stream, and the watermark must stop there.
		err = s.db().One(ctx, "write a checkpoint", `SELECT toUnixTimestamp64Micro(max(last_time)) FROM stream_runs WHERE stream = $1 AND last_seq <= $2`,
			[]any{runs[i].GetStream(), runs[i].GetLastSeq()}, &runs[i].LastTimeUs)
	}
	return runs, err
}

func (s *Store) checkpointTallies(ctx context.Context, since chsql.Cursor, add func(string, *ledgerv1.Checkpoint) error) error {
	c := &ledgerv1.Charge{Tally: &ledgerv1.Tally{}, Terms: &ledgerv1.Terms{}}
	e := &ledgerv1.Entry{Charges: []*ledgerv1.Charge{c}}
	record := &ledgerv1.Checkpoint{Body: &ledgerv1.Checkpoint_Tally{Tally: e}}
	t := c.GetTerms()
	var priced chsql.Priced
	return s.db().Each(ctx, "write a checkpoint", `
		SELECT `+chsql.AccountColumns+`, `+chsql.TermsColumns+`, toUnixTimestamp64Micro(time), stream, seq, region, toInt32(day), meter, epoch,
			approximate, granted, name, first_seq, spent, refunded, toUnixTimestamp64Micro(inserted_at), `+chsql.PricedColumns+`
		FROM tallies FINAL WHERE NOT `+cancelsRepeat+` AND `+chsql.NewSince(since), nil,
		append([]any{&c.Tenant, &c.Limit, &c.Subject, &c.Shadow, &c.WindowStartUs, &c.WindowEndUs,
			&t.SinceUs, &t.PolicyVersion, &t.Plan, &t.Quota, &t.BorrowMax, &t.Repay, &t.OverageMax,
			&e.TimeUs, &e.Stream, &e.Seq, &e.Region, &c.Day, &c.Meter, &c.Epoch,
			&c.Approximate, &c.Granted, &c.Tally.Name, &c.Tally.FirstSeq, &c.Tally.Spent, &c.Tally.Refunded, &record.StoredUs}, priced.Into()...),
		func() error {
			c.Priced = ledger.PricedOf(priced.List())
			return add(fmt.Sprintf("tally %s %d %q %q %q %t %d %q", e.GetStream(), e.GetSeq(), c.GetTenant(), c.GetLimit(), c.GetSubject(),
				c.GetShadow(), c.GetWindowStartUs(), c.GetTally().GetName()), record)
		})
}

func (s *Store) checkpointAdjustments(ctx context.Context, since chsql.Cursor, add func(string, *ledgerv1.Checkpoint) error) error {
	a := &ledgerv1.Adjustment{}
	e := &ledgerv1.Entry{Body: &ledgerv1.Entry_Adjustment{Adjustment: a}}
	record := &ledgerv1.Checkpoint{Body: &ledgerv1.Checkpoint_Adjustment{Adjustment: e}}
	return s.db().Each(ctx, "write a checkpoint", `
		SELECT tenant, id, toUnixTimestamp64Micro(time), stream, seq, toUnixTimestamp64Micro(recorded_at),
			actor, reason, limit_name, granted, usage, amount, currency
		FROM adjustment_entries WHERE `+chsql.NewSince(since)+` ORDER BY recorded_at LIMIT 1 BY stream, seq`, nil,
		[]any{&e.Tenant, &a.Id, &e.TimeUs, &e.Stream, &e.Seq, &record.StoredUs, &a.Actor, &a.Reason, &a.Limit, &a.Grant, &a.Usage, &a.Amount, &a.Currency},
		func() error { return add(fmt.Sprintf("adjustment %s %d", e.GetStream(), e.GetSeq()), record) })
}

// restoredTallyColumns keep a tally's first stamp, so that it is not checkpointed again as new.
var restoredTallyColumns = slices.Concat(tallyColumns, []column[chargeRow]{
	field("inserted_at", func(r *chargeRow) time.Time { return r.entry.SentAt }),
})

// Restore stores the records of checkpoints, in the order of the topic. What the ledger has already changes nothing.
func (s *Store) Restore(ctx context.Context, records []*ledgerv1.Checkpoint) error {
	var tallies []chargeRow
	var adjustments []*Delivery
	var runs []run
	earliest := policy.Forever
	for _, record := range records {
		stored := micros(record.GetStoredUs())
		for _, charge := range record.GetTally().GetCharges() {
			earliest = min(earliest, policy.InstantOf(stored))
			tallies = append(tallies, chargeRow{entry: &Delivery{Entry: record.GetTally(), SentAt: stored}, Charge: charge})
		}
		if e := record.GetAdjustment(); e != nil {
			adjustments = append(adjustments, &Delivery{Entry: e, SentAt: stored})
		}
		if r := record.GetRun(); r != nil {
			runs = append(runs, expiredRun(r))
		}
	}
	if len(tallies) > 0 {
		if err := s.insertTallies(ctx, restoredTallyColumns, tallies, earliest.Time()); err != nil {
			return err
		}
		if err := s.db().WriteReceipt(ctx, earliest.Time()); err != nil {
			return err
		}
	}
	return s.db().Stamped(ctx, func(stamp time.Time) error {
		if err := s.insertAdjustments(ctx, adjustments, stamp); err != nil {
			return err
		}
		return insertColumns(ctx, s, "stream_runs", runColumns, runs)
	})
}

func expiredRun(r *ledgerv1.CoveredRun) run {
	restored := run{
		firstSeq: r.GetFirstSeq(), expired: true, recovered: r.GetRecovered(),
		Stream: ledger.Stream{
			Name: r.GetStream(), Kind: ledger.StreamKind(r.GetKind()), Region: r.GetRegion(), Enforcer: r.GetEnforcer(), Source: r.GetSource(),
			Span:       policy.Window{Start: policy.Instant(r.GetSpanStartUs()), End: policy.Instant(r.GetSpanEndUs())},
			HighestSeq: r.GetLastSeq(), FirstTime: policy.Instant(r.GetFirstTimeUs()), LastTime: policy.Instant(r.GetLastTimeUs()),
			PolicyVersion: r.GetPolicyVersion(),
		},
	}
	if r.GetClosed() {
		restored.closingSeq, restored.markers = r.GetLastSeq(), []uint64{r.GetLastSeq()}
	}
	return restored
}
