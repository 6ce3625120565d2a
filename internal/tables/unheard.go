package tables

import (
	"context"

	"quotaledger/internal/tables/chsql"
	"quotaledger/ledger/counter"
	"quotaledger/policy"
)

// Unheard stores the streams that only Redis hears from. It makes Tables a watermark.Witness.
func (t Tables) Unheard(ctx context.Context, region string, streams []counter.Registration) error {
	rows := make([][]any, len(streams))
	for i, s := range streams {
		rows[i] = []any{s.Stream, region, s.Enforcer, s.First.Time(), s.Renewed.Time()}
	}
	return t.db.Insert(ctx, `unheard_streams (stream, region, enforcer, registered_at, renewed_at)`, rows)
}

// UnheardStream is a stream that only Redis heard from, or one that timed out. For one that only timed out, just Stream and Region are set.
type UnheardStream struct {
	Stream, Region, Enforcer string
	Registered, Renewed      policy.Instant
}

// UnheardStreams lists those that were noted or timed out since an instant, unless a person has abandoned them since.
func (t Tables) UnheardStreams(ctx context.Context, since policy.Instant) ([]UnheardStream, error) {
	return chsql.All(ctx, t.db, "read the unheard streams", `
		SELECT stream, max(region), max(enforcer), max(registered), max(renewed) FROM (
			SELECT stream, region, enforcer, toUnixTimestamp64Micro(registered_at) AS registered,
				toUnixTimestamp64Micro(renewed_at) AS renewed, toInt64(0) AS dismissed
			FROM unheard_streams WHERE renewed_at >= `+from+`
			UNION ALL
			SELECT stream, region, '', toInt64(0), toInt64(0), if(actor = '', toInt64(0), toUnixTimestamp64Micro(time))
			FROM abandonment_records WHERE time >= `+from+`)
		GROUP BY stream HAVING max(dismissed) <= max(renewed) ORDER BY stream`, startingAt(since),
		func(s *UnheardStream) []any {
			return []any{&s.Stream, &s.Region, &s.Enforcer, (*int64)(&s.Registered), (*int64)(&s.Renewed)}
		})
}

// StreamsRelatedTo names the given streams, and the latest that the ledger has of each of their enforcers.
func (t Tables) StreamsRelatedTo(ctx context.Context, unheard []UnheardStream) ([]string, error) {
	if len(unheard) == 0 {
		return nil, nil
	}
	var streams, enforcers []string
	for _, s := range unheard {
		streams, enforcers = append(streams, s.Stream), append(enforcers, s.Enforcer)
	}
	latest, err := chsql.All(ctx, t.db, "read the enforcers' latest streams", `
		SELECT argMax(stream, last_time) FROM stream_states
		WHERE kind = 'enforcer' AND (enforcer IN {enforcers:Array(String)}
			OR enforcer IN (SELECT enforcer FROM stream_states WHERE stream IN {streams:Array(String)}))
		GROUP BY region, enforcer`, chsql.Params{}.With("streams", streams).With("enforcers", enforcers), intoName)
	return append(streams, latest...), err
}
