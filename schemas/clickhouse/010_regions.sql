-- A loan is written again once it is returned. Until then, returned_at is 0.
CREATE TABLE IF NOT EXISTS move_records (
    tenant String CODEC(ZSTD(1)),
    limit_name LowCardinality(String),
    subject String CODEC(ZSTD(1)),
    shadow Bool,
    window_start DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    window_end DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    position Int64 CODEC(ZSTD(1)),
    time DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    of_units Int64 CODEC(ZSTD(1)),
    lender LowCardinality(String),
    borrower LowCardinality(String),
    units Int64 CODEC(ZSTD(1)),
    kind LowCardinality(String),
    reason LowCardinality(String),
    priority Int32,
    returned_at DateTime64(6, 'UTC') CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(returned_at)
PARTITION BY toYYYYMM(time)
ORDER BY (tenant, position, lender, borrower)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

CREATE TABLE IF NOT EXISTS share_records (
    tenant String CODEC(ZSTD(1)),
    limit_name LowCardinality(String),
    subject String CODEC(ZSTD(1)),
    shadow Bool,
    window_start DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    window_end DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    position Int64 CODEC(ZSTD(1)),
    time DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    of_units Int64 CODEC(ZSTD(1)),
    region LowCardinality(String),
    units Int64 CODEC(ZSTD(1)),
    opening_units Int64 CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(position)
ORDER BY (tenant, limit_name, subject, shadow, window_start, window_end, region)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

CREATE TABLE IF NOT EXISTS retirement_records (
    id String,
    time DateTime64(6, 'UTC'),
    region String,
    actor String,
    reason String
) ENGINE = ReplacingMergeTree
ORDER BY id
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- A rate or a concurrency has no window. What a quota's window borrowed comes back when it ends.
CREATE VIEW IF NOT EXISTS moves AS
SELECT time, tenant, limit_name, subject, shadow,
    if(m.window_end > 0, m.window_start, NULL) AS window_start, if(m.window_end > 0, m.window_end, NULL) AS window_end,
    lender, borrower, units, of_units, kind, reason, priority,
    multiIf(m.returned_at > 0, m.returned_at, kind = 'loan' AND m.window_end > 0 AND m.window_end <= now64(6), m.window_end, NULL) AS returned_at
FROM move_records AS m FINAL;

CREATE VIEW IF NOT EXISTS shares AS
SELECT time, tenant, limit_name, subject, shadow,
    if(s.window_end > 0, s.window_start, NULL) AS window_start, if(s.window_end > 0, s.window_end, NULL) AS window_end,
    region, units, opening_units, of_units
FROM share_records AS s FINAL;

-- A region whose watermark moves again has come back.
CREATE VIEW IF NOT EXISTS retired_regions AS
SELECT region, retired_at, actor, reason
FROM (
    SELECT region, max(r.time) AS retired_at, argMax(r.actor, r.time) AS actor, argMax(r.reason, r.time) AS reason
    FROM retirement_records AS r GROUP BY region
) AS retired
LEFT JOIN (SELECT region, max(time) AS mark FROM watermarks GROUP BY region) AS marks USING region
WHERE mark <= retired_at;
