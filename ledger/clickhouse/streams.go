package clickhouse

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger"
	"quotaledger/policy"
)

// closedWhole is the condition that a row of a stream's states has every entry up to the closing marker.
const closedWhole = `(closing_seq > 0 AND edges.1 = [1, closing_seq + 1])`

// Streams lists every stream that the ledger has seen, oldest first.
func (s *Store) Streams(ctx context.Context) ([]ledger.Stream, error) {
	abandoned, err := s.abandonedStreams(ctx)
	if err != nil {
		return nil, err
	}
	streams := maps.Clone(abandoned)
	if err := s.readStates(ctx, streams, abandoned, `stream_states FINAL`); err != nil {
		return nil, err
	}
	return s.listStreams(ctx, streams)
}

// OpenStreams lists the streams that have not ended, and the named ones whether they have or not.
// The open ones are the enforcers that hold the watermark, and the running imports.
func (s *Store) OpenStreams(ctx context.Context, named ...string) ([]ledger.Stream, error) {
	abandoned, err := s.abandonedStreams(ctx)
	if err != nil {
		return nil, err
	}
	streams := map[string]ledger.Stream{}
	err = s.readStates(ctx, streams, abandoned, `open_stream_states FINAL WHERE NOT `+closedWhole+` OR has($1, stream)`, append([]string{""}, named...))
	if err != nil {
		return nil, err
	}
	var unsure []string
	for _, name := range named {
		if stream, found := streams[name]; !found || len(stream.Gaps) > 0 {
			unsure = append(unsure, name)
			if stream, found = abandoned[name]; found {
				streams[name] = stream
			}
		}
	}
	for name, stream := range streams {
		if len(stream.Gaps) > 0 && !stream.Ended() {
			unsure = append(unsure, name)
		}
	}
	if err := s.readInFull(ctx, streams, abandoned, unsure); err != nil {
		return nil, err
	}
	maps.DeleteFunc(streams, func(name string, s ledger.Stream) bool { return s.Ended() && !slices.Contains(named, name) })
	return s.listStreams(ctx, streams)
}

// streamsPerStatement keeps a list of names well within ClickHouse's limit on a query's text.
const streamsPerStatement = 5000

// ForgetClosedStreams takes the streams that are closed and whole out of what OpenStreams reads. One that seems
// open, but has no entry since silentSince, may be a closed one that was delivered again in part, and is looked up.
func (s *Store) ForgetClosedStreams(ctx context.Context, silentSince policy.Instant) error {
	abandoned, err := s.abandonedStreams(ctx)
	if err != nil {
		return err
	}
	streams := map[string]ledger.Stream{}
	if err := s.readStates(ctx, streams, abandoned, `open_stream_states FINAL`); err != nil {
		return err
	}
	var unsure, closed []string
	for name, stream := range streams {
		if !stream.Ended() && (len(stream.Gaps) > 0 || stream.LastTime < silentSince) {
			unsure = append(unsure, name)
		}
	}
	if err := s.readInFull(ctx, streams, abandoned, unsure); err != nil {
		return err
	}
	for name, stream := range streams {
		if stream.State() == ledger.StreamClosed {
			closed = append(closed, name)
		}
	}
	for names := range slices.Chunk(closed, streamsPerStatement) {
		err := s.db().Define(ctx, `ALTER TABLE open_stream_states DELETE WHERE stream IN $1 SETTINGS mutations_sync = 1`, names)
		if err != nil {
			return s.db().Failed("forget closed streams", err)
		}
	}
	return nil
}

// readInFull reads the named streams from the table that has all of their runs.
func (s *Store) readInFull(ctx context.Context, streams, abandoned map[string]ledger.Stream, named []string) error {
	for names := range slices.Chunk(named, streamsPerStatement) {
		if err := s.readStates(ctx, streams, abandoned, `stream_states FINAL WHERE stream IN $1`, names); err != nil {
			return err
		}
	}
	return nil
}

// abandonedStreams returns, by name, all that the ledger knows of each abandoned stream if none of its entries has arrived.
func (s *Store) abandonedStreams(ctx context.Context) (map[string]ledger.Stream, error) {
	streams, row := map[string]ledger.Stream{}, ledger.Stream{Kind: ledger.EnforcerStream}
	return streams, s.db().Each(ctx, "read abandoned streams", `
		SELECT stream, max(region), toUnixTimestamp64Micro(min(last_time)), toUnixTimestamp64Micro(max(time)), max(highest_seq)
		FROM abandonment_records GROUP BY stream`, nil,
		[]any{&row.Name, &row.Region, (*int64)(&row.FirstTime), (*int64)(&row.AbandonedAt), &row.AbandonedSeq}, func() error {
			row.LastTime, row.CompleteTime = row.FirstTime, row.FirstTime
			streams[row.Name] = row
			return nil
		})
}

// coverage returns the highest entry of a stream and the gaps below it. At each point, as many runs begin as its step says, or end if that is negative.
func coverage(points []uint64, steps []int64) (highest uint64, gaps []ledger.Gap) {
	var runs int64
	for i, point := range points {
		if runs == 0 && highest+1 < point {
			gaps = append(gaps, ledger.Gap{First: highest + 1, Last: point - 1})
		}
		highest, runs = point-1, runs+steps[i]
	}
	return highest, gaps
}

// readStates puts the streams of a table of states in the map, as the view stream_progress gives them. It runs
// each second, and ClickHouse takes four times as long to plan that view.
func (s *Store) readStates(ctx context.Context, streams, abandoned map[string]ledger.Stream, from string, args ...any) error {
	var row ledger.Stream
	var points []uint64
	var steps []int64
	return s.db().Each(ctx, "read streams", `
		SELECT stream, kind, region, enforcer, source, toUnixTimestamp64Micro(span_start), toUnixTimestamp64Micro(span_end),
			toUnixTimestamp64Micro(first_time), toUnixTimestamp64Micro(last_time), edges.1, edges.2,
			toBool(closing_seq > 0), latest_marker.2, latest_marker.3
		FROM `+from, args,
		[]any{
			&row.Name, (*string)(&row.Kind), &row.Region, &row.Enforcer, &row.Source, (*int64)(&row.Span.Start), (*int64)(&row.Span.End),
			(*int64)(&row.FirstTime), (*int64)(&row.LastTime), &points, &steps, &row.Closed, &row.PolicyVersion, &row.PolicyStale,
		}, func() error {
			stream := row
			stream.CompleteTime = stream.LastTime
			stream.HighestSeq, stream.Gaps = coverage(points, steps)
			stream.AbandonedAt, stream.AbandonedSeq = abandoned[row.Name].AbandonedAt, abandoned[row.Name].AbandonedSeq
			streams[row.Name] = stream
			return nil
		})
}

// listStreams puts the oldest first, and finds up to when each that has a gap is complete.
func (s *Store) listStreams(ctx context.Context, byName map[string]ledger.Stream) ([]ledger.Stream, error) {
	streams := slices.SortedFunc(maps.Values(byName), func(a, b ledger.Stream) int {
		return cmp.Or(cmp.Compare(a.FirstTime, b.FirstTime), cmp.Compare(a.Name, b.Name))
	})
	for i := range streams {
		gaps := streams[i].OpenGaps()
		if len(gaps) == 0 {
			continue
		}
		err := s.db().One(ctx, "read streams", `SELECT toUnixTimestamp64Micro(max(last_time)) FROM stream_runs WHERE stream = $1 AND last_seq = $2`,
			[]any{streams[i].Name, gaps[0].First - 1}, (*int64)(&streams[i].CompleteTime))
		if err != nil {
			return nil, err
		}
	}
	return streams, nil
}

// RegionWatermark is the instant up to which a region's streams are complete.
type RegionWatermark struct {
	Region string
	Time   policy.Instant
}

// Watermarks lists the watermark of each region that is not retired, by name.
// It is 0 for a region that has enforcers but no watermark yet.
func (s *Store) Watermarks(ctx context.Context) ([]RegionWatermark, error) {
	return chsql.All(ctx, s.db(), "read watermarks", `
		SELECT region, max(micros) FROM (
			SELECT region, toUnixTimestamp64Micro(time) AS micros, -1 AS retired FROM watermarks
			UNION ALL SELECT region, 0, -1 FROM stream_states
				WHERE kind = 'enforcer' AND region != '' AND region NOT IN (SELECT region FROM watermarks)
			UNION ALL SELECT region, 0, toUnixTimestamp64Micro(time) FROM retirement_records)
		GROUP BY region HAVING max(micros) > max(retired) ORDER BY region`, nil,
		func(w *RegionWatermark) []any { return []any{&w.Region, (*int64)(&w.Time)} })
}

// Watermark returns the instant up to which a region's streams are complete, or 0 before the first.
func (s *Store) Watermark(ctx context.Context, region string) (policy.Instant, error) {
	var micros int64
	err := s.db().One(ctx, "read the watermark", `SELECT toUnixTimestamp64Micro(max(time)) FROM watermarks WHERE region = $1`, []any{region}, &micros)
	return policy.Instant(micros), err
}

// CompleteUpTo returns the lowest watermark of all regions, or 0 before the first.
func (s *Store) CompleteUpTo(ctx context.Context) (policy.Instant, error) {
	marks, err := s.Watermarks(ctx)
	if err != nil || len(marks) == 0 {
		return 0, err
	}
	return slices.MinFunc(marks, func(a, b RegionWatermark) int { return int(a.Time - b.Time) }).Time, nil
}

// RaiseWatermark stores a region's watermark. One below the stored one changes nothing.
func (s *Store) RaiseWatermark(ctx context.Context, region string, to policy.Instant) error {
	return s.Insert(ctx, "watermarks", [][]any{{region, to.Time()}})
}
