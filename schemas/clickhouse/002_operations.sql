CREATE TABLE IF NOT EXISTS repair_records (
    id String CODEC(ZSTD(1)),
    time DateTime64(6, 'UTC') CODEC(Delta, ZSTD(1)),
    region LowCardinality(String),
    kind LowCardinality(String),
    tenant String CODEC(ZSTD(1)),
    limit_name LowCardinality(String),
    subject String CODEC(ZSTD(1)),
    shadow Bool,
    window_start DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    window_end DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    epoch UInt64,
    used_before Int64 CODEC(ZSTD(1)),
    used_after Int64 CODEC(ZSTD(1)),
    watermark DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    proof String CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMM(time)
ORDER BY (toStartOfHour(time), tenant, id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

CREATE TABLE IF NOT EXISTS abandonment_records (
    id String,
    time DateTime64(6, 'UTC'),
    region String,
    stream String,
    last_seq UInt64,
    last_time DateTime64(6, 'UTC'),
    highest_seq UInt64,
    actor String,
    reason String
) ENGINE = MergeTree
ORDER BY (stream, id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

CREATE TABLE IF NOT EXISTS proof_records (
    id String,
    time DateTime64(6, 'UTC'),
    region String,
    token String,
    started_at DateTime64(6, 'UTC'),
    buckets UInt32,
    counters UInt64
) ENGINE = ReplacingMergeTree
ORDER BY id
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

CREATE VIEW IF NOT EXISTS repairs AS
SELECT time, region, kind, tenant, limit_name, subject, shadow, window_start, window_end,
    used_before, used_after, used_after - used_before AS difference, watermark, proof, epoch
FROM repair_records FINAL;

CREATE VIEW IF NOT EXISTS proofs AS
SELECT started_at, time AS finished_at, region, token, buckets, counters FROM proof_records FINAL;

CREATE VIEW IF NOT EXISTS abandonments AS
SELECT time, region, stream, last_seq, last_time, highest_seq, actor, reason
FROM abandonment_records ORDER BY time, actor LIMIT 1 BY id;

-- A gap is a pair of the first and the last missing sequence number. Abandoning a stream gives up on
-- the gaps that it had by then, and lasts until a later entry arrives.
CREATE VIEW IF NOT EXISTS stream_progress AS
SELECT stream, kind, region, enforcer, source, span_start, span_end, first_time, last_time, recovered,
    closing_seq, latest_marker.2 AS policy_version, latest_marker.3 AS policy_stale,
    toUInt64(points[-1] - 1) AS highest_seq,
    arrayFilter((gap, depth) -> depth = 0 AND gap.1 <= gap.2,
        arrayZip(arrayPushFront(arrayPopBack(points), 1), arrayMap(p -> toUInt64(p - 1), points)),
        arrayPushFront(arrayPopBack(arrayCumSum(steps)), 0)) AS gaps,
    abandoned_seq, abandoned_at, abandoned_by
FROM (
    SELECT stream, (sumMap(edges.1, edges.2) AS summed).1 AS points, summed.2 AS steps,
        min(first_time) AS first_time, max(last_time) AS last_time, max(kind) AS kind, max(region) AS region,
        max(enforcer) AS enforcer, max(source) AS source, max(span_start) AS span_start, max(span_end) AS span_end,
        max(closing_seq) AS closing_seq, max(recovered) AS recovered, max(latest_marker) AS latest_marker
    FROM stream_states GROUP BY stream
    UNION ALL
    -- A stream that was abandoned before any of it reached Kafka.
    SELECT stream, [toUInt64(1)], [toInt64(0)], min(last_time), min(last_time), 'enforcer', max(region), '', '',
        toDateTime64(0, 6, 'UTC'), toDateTime64(0, 6, 'UTC'), 0, false, (0, 0, false)
    FROM abandonment_records WHERE stream NOT IN (SELECT stream FROM stream_states) GROUP BY stream
) AS s
LEFT JOIN (
    SELECT stream, max(highest_seq) AS abandoned_seq, max(time) AS abandoned_at, argMax(actor, (time, actor)) AS abandoned_by
    FROM abandonment_records GROUP BY stream
) AS a USING stream;

CREATE VIEW IF NOT EXISTS streams AS
SELECT stream, kind, region, enforcer, source,
    multiIf(closing_seq > 0 AND empty(gaps), 'closed',
        p.abandoned_at > 0 AND (highest_seq <= abandoned_seq OR (closing_seq > 0 AND gaps[-1].2 <= abandoned_seq)), 'abandoned',
        notEmpty(gaps), 'incomplete', 'open') AS state,
    first_time, last_time, highest_seq AS last_seq,
    if(empty(gaps), highest_seq, toUInt64(gaps[1].1 - 1)) AS complete_seq,
    toUInt64(arraySum(gap -> gap.2 - gap.1 + 1, gaps)) AS missing, gaps, recovered, policy_version, policy_stale,
    if(p.abandoned_at > 0, p.abandoned_at, NULL) AS abandoned_at, abandoned_by
FROM stream_progress AS p;
