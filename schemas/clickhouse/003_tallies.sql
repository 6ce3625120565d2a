-- A row for each tally in each batch. Merges keep one row of a tally, and so does the view below.
--
-- A running tally has no name. Its totals only grow, so its row with the highest `precedence`, which
-- is the sequence number, holds the max of each. A named tally has no `owner` and no `first_seq`, and
-- its precedence is highest for the earliest time, stream and sequence number.
--
-- All rows of a tally have the same `fold_day`, so a day can be summed without reading any other.
CREATE TABLE IF NOT EXISTS tallies (
    fold_day Date32 CODEC(ZSTD(1)),
    tenant String CODEC(ZSTD(1)),
    limit_name LowCardinality(String) CODEC(ZSTD(1)),
    subject String CODEC(ZSTD(1)),
    shadow Bool CODEC(ZSTD(1)),
    window_start DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    window_end DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    name String CODEC(ZSTD(1)),
    owner LowCardinality(String) CODEC(ZSTD(1)),
    first_seq UInt64 CODEC(Delta, ZSTD(1)),
    precedence UInt256 CODEC(ZSTD(1)),
    time DateTime64(6, 'UTC') CODEC(Delta, ZSTD(1)),
    stream LowCardinality(String) CODEC(ZSTD(1)),
    seq UInt64 CODEC(Delta, ZSTD(1)),
    region LowCardinality(String),
    day Date32 CODEC(ZSTD(1)),
    meter LowCardinality(String) CODEC(ZSTD(1)),
    epoch UInt64 CODEC(ZSTD(1)),
    approximate Bool CODEC(ZSTD(1)),
    spent Int64 CODEC(T64, ZSTD(1)),
    refunded Int64 CODEC(ZSTD(1)),
    granted Int64 CODEC(ZSTD(1)),
    terms_since DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    policy_version UInt32 CODEC(ZSTD(1)),
    plan LowCardinality(String) CODEC(ZSTD(1)),
    quota Int64 CODEC(ZSTD(1)),
    borrow_max Int64 CODEC(ZSTD(1)),
    repay Bool CODEC(ZSTD(1)),
    overage_max Int64 CODEC(ZSTD(1)),
    inserted_at DateTime64(6, 'UTC') DEFAULT now64(6) CODEC(ZSTD(1)),
    INDEX by_inserted_at inserted_at TYPE minmax GRANULARITY 1,
    INDEX by_day day TYPE minmax GRANULARITY 1,
    INDEX by_window_start window_start TYPE minmax GRANULARITY 1,
    INDEX by_window_end window_end TYPE minmax GRANULARITY 1
) ENGINE = ReplacingMergeTree(precedence)
PARTITION BY toYYYYMM(fold_day)
ORDER BY (fold_day, tenant, limit_name, subject, shadow, window_start, window_end, name, owner, first_seq)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60,
    index_granularity = 2048;

-- The sum of an account's tallies of one fold day. Of the epochs it keeps only each region's last,
-- which is the one that a counter may still be in.
CREATE TABLE IF NOT EXISTS daily_totals (
    -- The row sums the tallies that are folded at the end of their window, and so are of several days.
    several_days Bool,
    tenant String CODEC(ZSTD(1)),
    limit_name LowCardinality(String),
    subject String CODEC(ZSTD(1)),
    shadow Bool,
    window_start DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    window_end DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    fold_day Date32 CODEC(ZSTD(1)),
    totals Array(Tuple(
        region String, day Date32, meter String, epoch UInt64, used Int64, approximate Int64, granted Int64,
        terms_since DateTime64(6, 'UTC'), policy_version UInt32, plan String, quota Int64, borrow_max Int64,
        repay Bool, overage_max Int64)) CODEC(ZSTD(1)),
    folded_at DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    INDEX by_day fold_day TYPE minmax GRANULARITY 1,
    INDEX by_window_start window_start TYPE minmax GRANULARITY 1,
    INDEX by_window_end window_end TYPE minmax GRANULARITY 1
) ENGINE = ReplacingMergeTree(folded_at)
PARTITION BY toYYYYMM(fold_day)
ORDER BY (several_days, tenant, limit_name, subject, shadow, window_start, window_end, fold_day)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, index_granularity = 2048;

-- When a past day last got tallies, and when its latest finished fold began.
CREATE TABLE IF NOT EXISTS fold_days (
    fold_day Date32,
    touched_at SimpleAggregateFunction(max, DateTime64(6, 'UTC')),
    folded_at SimpleAggregateFunction(max, DateTime64(6, 'UTC'))
) ENGINE = AggregatingMergeTree
ORDER BY fold_day
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

CREATE TABLE IF NOT EXISTS statement_revisions (
    tenant String CODEC(ZSTD(1)),
    limit_name LowCardinality(String),
    subject String CODEC(ZSTD(1)),
    window_start DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    window_end DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    revision UInt32,
    quota Int64 CODEC(ZSTD(1)),
    granted Int64 CODEC(ZSTD(1)),
    repaid Int64 CODEC(ZSTD(1)),
    used Int64 CODEC(ZSTD(1)),
    included Int64 CODEC(ZSTD(1)),
    borrowed Int64 CODEC(ZSTD(1)),
    overage Int64 CODEC(ZSTD(1)),
    excess Int64 CODEC(ZSTD(1)),
    approximate Int64 CODEC(ZSTD(1)),
    -- What this revision adds to the `repaid` of the window that starts at repay_window_start.
    repay_units Int64 CODEC(ZSTD(1)),
    repay_window_start DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    closed_at DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    event_id String CODEC(ZSTD(1)),
    inserted_at DateTime64(6, 'UTC') DEFAULT now64(6) CODEC(ZSTD(1)),
    INDEX by_inserted_at inserted_at TYPE minmax GRANULARITY 1,
    INDEX by_window_end window_end TYPE minmax GRANULARITY 1,
    INDEX by_repay_window repay_window_start TYPE minmax GRANULARITY 1
) ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMM(window_start)
ORDER BY (tenant, limit_name, subject, window_start, window_end, revision)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60,
    index_granularity = 2048;

-- Rows that sum to every account's usage: daily totals for the folded days, and tallies for the open
-- days and for those that got late usage since they were folded.
CREATE VIEW IF NOT EXISTS usage_totals AS
WITH (
    SELECT (maxIf(fold_day, folded > 0), groupArrayIf(fold_day, touched >= folded))
    FROM (SELECT fold_day, max(touched_at) AS touched, max(folded_at) AS folded FROM fold_days GROUP BY fold_day)
) AS folds
SELECT tenant, limit_name, subject, shadow, window_start, window_end, region, day, meter, epoch,
    spent - refunded AS used, if(t.approximate, used, 0) AS approximate, granted,
    terms_since, policy_version, plan, quota, borrow_max, repay, overage_max
FROM tallies AS t FINAL
WHERE fold_day > folds.1 OR has(folds.2, fold_day)
UNION ALL
SELECT tenant, limit_name, subject, shadow, window_start, window_end, total.region, fold_day, total.meter, total.epoch,
    total.used, total.approximate, total.granted,
    total.terms_since, total.policy_version, total.plan, total.quota, total.borrow_max, total.repay, total.overage_max
FROM daily_totals FINAL
ARRAY JOIN totals AS total
WHERE several_days = false AND fold_day <= folds.1 AND NOT has(folds.2, fold_day)
UNION ALL
SELECT tenant, limit_name, subject, shadow, window_start, window_end, total.region, total.day, total.meter, total.epoch,
    total.used, total.approximate, total.granted,
    total.terms_since, total.policy_version, total.plan, total.quota, total.borrow_max, total.repay, total.overage_max
FROM daily_totals FINAL
ARRAY JOIN totals AS total
WHERE several_days = true AND fold_day <= folds.1 AND NOT has(folds.2, fold_day);

CREATE VIEW IF NOT EXISTS daily_usage AS
SELECT day, tenant, limit_name, subject, meter, region, sum(used) AS used, sum(approximate) AS approximate
FROM usage_totals
WHERE NOT shadow
GROUP BY day, tenant, limit_name, subject, meter, region;
