-- The rows of `stream_states` once more, until a recorder sees that their stream is closed and whole. The watermark
-- reads this table, and so costs the same however many streams there have been. It may lack some of a stream's
-- runs, as when one is delivered again after the close, so a gap here is checked against `stream_states`.
CREATE TABLE IF NOT EXISTS open_stream_states (
    stream String,
    edges SimpleAggregateFunction(sumMap, Tuple(Array(UInt64), Array(Int64))),
    first_time SimpleAggregateFunction(min, DateTime64(6, 'UTC')),
    last_time SimpleAggregateFunction(max, DateTime64(6, 'UTC')),
    kind SimpleAggregateFunction(max, String),
    region SimpleAggregateFunction(max, String),
    enforcer SimpleAggregateFunction(max, String),
    source SimpleAggregateFunction(max, String),
    span_start SimpleAggregateFunction(max, DateTime64(6, 'UTC')),
    span_end SimpleAggregateFunction(max, DateTime64(6, 'UTC')),
    closing_seq SimpleAggregateFunction(max, UInt64),
    latest_marker SimpleAggregateFunction(max, Tuple(UInt64, UInt32, Bool))
) ENGINE = AggregatingMergeTree
ORDER BY stream
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

CREATE MATERIALIZED VIEW IF NOT EXISTS stream_states_to_open TO open_stream_states AS
SELECT stream, edges, first_time, last_time, kind, region, enforcer, source, span_start, span_end, closing_seq, latest_marker
FROM stream_states;

-- With this, the search for a region that has enforcers but no watermark reads no row unless there is one.
ALTER TABLE stream_states ADD INDEX IF NOT EXISTS by_region (kind, region) TYPE set(0) GRANULARITY 1024;

ALTER TABLE stream_states MATERIALIZE INDEX by_region;

INSERT INTO open_stream_states
SELECT stream, edges, first_time, last_time, kind, region, enforcer, source, span_start, span_end, closing_seq, latest_marker
FROM stream_states FINAL WHERE NOT (closing_seq > 0 AND edges.1 = [1, closing_seq + 1]);
