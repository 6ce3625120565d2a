-- Every entry but the markers. A redelivered entry has the same sorting key, so FINAL shows it once.
-- lead_ms is the entry's time less the time at which it was sent to Kafka: the highest is the first delivery.
-- With the default merge_selector_base, a part is rewritten every few inserts until it has grown to megabytes.
CREATE TABLE IF NOT EXISTS entries (
    time DateTime64(6, 'UTC') CODEC(Delta, ZSTD(1)),
    stream LowCardinality(String) CODEC(ZSTD(1)),
    seq UInt64 CODEC(Delta, ZSTD(1)),
    lead_ms Int64 CODEC(T64, ZSTD(1)),
    kind LowCardinality(String),
    region LowCardinality(String),
    enforcer LowCardinality(String) CODEC(ZSTD(1)),
    tenant String CODEC(ZSTD(1)),
    app String CODEC(ZSTD(1)),
    endpoint LowCardinality(String) CODEC(ZSTD(1)),
    method LowCardinality(String) CODEC(ZSTD(1)),
    plan LowCardinality(String) CODEC(ZSTD(1)),
    allowed Bool CODEC(ZSTD(1)),
    reason LowCardinality(String) CODEC(ZSTD(1)),
    denied_by LowCardinality(String) CODEC(ZSTD(1)),
    degraded Bool CODEC(ZSTD(1)),
    counter_source LowCardinality(String) CODEC(ZSTD(1)),
    policy_version UInt32 CODEC(ZSTD(1)),
    calls UInt32 CODEC(ZSTD(1)),
    queued_ms UInt32 CODEC(ZSTD(1)),
    queued_by LowCardinality(String),
    priority Int32 CODEC(ZSTD(1)),
    reserved Bool CODEC(ZSTD(1)),
    repeat Bool CODEC(ZSTD(1)),
    trace_id String CODEC(ZSTD(1)),
    -- A settlement's decision, or the id of an imported row or of an adjustment.
    reference String CODEC(ZSTD(1)),
    limits Array(String) CODEC(ZSTD(1)),
    shadow_denied_by Array(String) CODEC(ZSTD(1)),
    soft_exceeded Array(String) CODEC(ZSTD(1)),
    usage_meters Array(String) CODEC(ZSTD(1)),
    usage_units Array(Int64) CODEC(ZSTD(1)),
    attribute_keys Array(String) CODEC(ZSTD(1)),
    attribute_values Array(String) CODEC(ZSTD(1)),
    INDEX by_time time TYPE minmax GRANULARITY 1,
    INDEX in_outage (degraded OR reason = 'unavailable') TYPE minmax GRANULARITY 1
) ENGINE = ReplacingMergeTree(lead_ms)
PARTITION BY toYYYYMM(time)
ORDER BY (toStartOfHour(time), tenant, time, stream, seq)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60,
    merge_selector_base = 16;

-- Every charge of every entry. `tenant` is the account's, so it is empty for a limit across tenants.
CREATE TABLE IF NOT EXISTS entry_charges (
    time DateTime64(6, 'UTC') CODEC(Delta, ZSTD(1)),
    stream LowCardinality(String) CODEC(ZSTD(1)),
    seq UInt64 CODEC(Delta, ZSTD(1)),
    -- The charge's place in its entry.
    place UInt16 CODEC(ZSTD(1)),
    lead_ms Int64 CODEC(T64, ZSTD(1)),
    kind LowCardinality(String),
    region LowCardinality(String),
    -- For a settlement, the decision that it settles.
    settles String CODEC(ZSTD(1)),
    tenant String CODEC(ZSTD(1)),
    limit_name LowCardinality(String) CODEC(ZSTD(1)),
    subject String CODEC(ZSTD(1)),
    shadow Bool CODEC(ZSTD(1)),
    window_start DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    window_end DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    day Date32 CODEC(ZSTD(1)),
    meter LowCardinality(String) CODEC(ZSTD(1)),
    units Int64 CODEC(T64, ZSTD(1)),
    granted Int64 CODEC(ZSTD(1)),
    approximate Bool CODEC(ZSTD(1)),
    named Bool CODEC(ZSTD(1)),
    tally_name String CODEC(ZSTD(1)),
    tally_first_seq UInt64 CODEC(Delta, ZSTD(1)),
    terms_since DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    policy_version UInt32 CODEC(ZSTD(1)),
    plan LowCardinality(String) CODEC(ZSTD(1)),
    quota Int64 CODEC(ZSTD(1)),
    borrow_max Int64 CODEC(ZSTD(1)),
    repay Bool CODEC(ZSTD(1)),
    overage_max Int64 CODEC(ZSTD(1)),
    INDEX by_time time TYPE minmax GRANULARITY 1,
    INDEX in_outage approximate TYPE minmax GRANULARITY 1
) ENGINE = ReplacingMergeTree(lead_ms)
PARTITION BY toYYYYMM(time)
ORDER BY (named, toStartOfHour(time), tenant, limit_name, time, stream, seq, place)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60,
    merge_selector_base = 16;

-- Adjustments once more, apart from the traffic, because billing reads all of them.
CREATE TABLE IF NOT EXISTS adjustment_entries (
    tenant String,
    id String,
    time DateTime64(6, 'UTC'),
    stream String,
    seq UInt64,
    recorded_at DateTime64(3, 'UTC'),
    actor String,
    reason String,
    limit_name String,
    granted Int64,
    usage Int64,
    amount String,
    currency String,
    inserted_at DateTime64(6, 'UTC') DEFAULT now64(6)
) ENGINE = MergeTree
ORDER BY (tenant, id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- Runs of consecutive entries whose rows and tallies are all stored.
CREATE TABLE IF NOT EXISTS stream_runs (
    stream LowCardinality(String),
    first_seq UInt64 CODEC(Delta, ZSTD(1)),
    last_seq UInt64 CODEC(Delta, ZSTD(1)),
    -- The earliest and the latest time in the run.
    first_time DateTime64(6, 'UTC') CODEC(Delta, ZSTD(1)),
    last_time DateTime64(6, 'UTC') CODEC(Delta, ZSTD(1)),
    -- Markers have no row in `entries`.
    marker_seqs Array(UInt64) CODEC(Delta, ZSTD(1)),
    -- The run comes from a checkpoint: its entries have expired, and only their tallies are left.
    expired Bool,
    kind LowCardinality(String),
    region LowCardinality(String),
    enforcer LowCardinality(String),
    source LowCardinality(String),
    span_start DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    span_end DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    closing_seq UInt64 CODEC(ZSTD(1)),
    recovered Bool,
    -- As of the run's last marker.
    policy_version UInt32 CODEC(ZSTD(1)),
    policy_stale Bool,
    inserted_at DateTime('UTC') DEFAULT now() CODEC(Delta, ZSTD(1)),
    INDEX by_inserted_at inserted_at TYPE minmax GRANULARITY 1
) ENGINE = ReplacingMergeTree
ORDER BY (stream, last_seq, first_seq, expired)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

-- The runs of a stream, summed into one row. `edges` counts +1 where a run starts and -1 just after
-- it ends. Adjoining runs cancel, and an entry is stored wherever the running sum is above zero,
-- however often and in whatever order the runs arrived.
CREATE TABLE IF NOT EXISTS stream_states (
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
    recovered SimpleAggregateFunction(max, Bool),
    -- The sequence number of the latest marker, with its release and whether that was stale.
    latest_marker SimpleAggregateFunction(max, Tuple(UInt64, UInt32, Bool))
) ENGINE = AggregatingMergeTree
ORDER BY stream
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

CREATE MATERIALIZED VIEW IF NOT EXISTS stream_runs_to_states TO stream_states AS
SELECT stream, ([first_seq, last_seq + 1], [toInt64(1), toInt64(-1)]) AS edges, first_time, last_time,
    kind, region, enforcer, source, span_start, span_end, closing_seq, recovered,
    (marker_seqs[-1], policy_version, policy_stale) AS latest_marker
FROM stream_runs;

CREATE TABLE IF NOT EXISTS watermarks (
    region String,
    time SimpleAggregateFunction(max, DateTime64(6, 'UTC'))
) ENGINE = AggregatingMergeTree
ORDER BY region
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

-- Records that could not be read, kept whole.
CREATE TABLE IF NOT EXISTS set_aside_records (
    topic String,
    partition Int32,
    offset Int64,
    time DateTime64(3, 'UTC'),
    key String,
    value String CODEC(ZSTD(1)),
    cause String
) ENGINE = ReplacingMergeTree
ORDER BY (topic, partition, offset, time)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

CREATE VIEW IF NOT EXISTS set_aside AS
SELECT time, topic, partition, offset, cause, key, value FROM set_aside_records FINAL;

CREATE VIEW IF NOT EXISTS decisions AS
SELECT time, concat(stream, '-', toString(seq)) AS decision_id, tenant, app, endpoint, method, plan,
    allowed, reason, denied_by, shadow_denied_by, soft_exceeded, limits,
    mapFromArrays(usage_meters, usage_units) AS usage,
    mapFromArrays(attribute_keys, attribute_values) AS attributes,
    queued_ms, queued_by, priority, reserved, repeat, degraded, counter_source, policy_version,
    region, enforcer, trace_id, calls, stream, seq,
    fromUnixTimestamp64Milli(toUnixTimestamp64Milli(time) - lead_ms, 'UTC') AS recorded_at
FROM entries FINAL
WHERE kind = 'decision';

-- The charges that count: each once, and of those with one name only the earliest.
CREATE VIEW IF NOT EXISTS counted_charges AS
SELECT * FROM entry_charges FINAL WHERE named = false
UNION ALL
SELECT * EXCEPT arrival FROM (
    SELECT *, row_number() OVER (
        PARTITION BY tenant, limit_name, subject, shadow, window_start, window_end, tally_name
        ORDER BY time, stream, seq, place) AS arrival
    FROM entry_charges FINAL WHERE named = true)
WHERE arrival = 1;

CREATE VIEW IF NOT EXISTS usage_entries AS
SELECT time, fromUnixTimestamp64Milli(toUnixTimestamp64Milli(time) - lead_ms, 'UTC') AS recorded_at,
    if(settles != '', settles, concat(stream, '-', toString(seq))) AS decision_id,
    kind, tenant, limit_name, subject, window_start, window_end, day, meter, units, granted, approximate,
    plan, policy_version, region, stream, seq
FROM counted_charges
WHERE NOT shadow;
