CREATE TABLE IF NOT EXISTS release_records (
    version UInt32,
    checksum String,
    stage LowCardinality(String),
    author String,
    author_key String,
    approver String,
    approver_key String,
    reason String,
    impact String,
    published_at DateTime64(6, 'UTC'),
    effective_at DateTime64(6, 'UTC'),
    ttl_seconds UInt64,
    rollback_to UInt32,
    restores UInt32,
    verdict LowCardinality(String),
    canary_basis_points UInt32,
    gates Array(String),
    trial_seconds UInt64,
    inserted_at DateTime64(6, 'UTC') DEFAULT now64(6)
) ENGINE = ReplacingMergeTree(inserted_at)
ORDER BY version
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- A row is a change: an empty field stays as it was. policy_version is 0 for a tenant's own record,
-- which log_offset and place then find in the topic.
CREATE TABLE IF NOT EXISTS tenant_records (
    tenant String CODEC(ZSTD(1)),
    time DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    plan LowCardinality(String),
    timezone LowCardinality(String),
    billing_day UInt8,
    status LowCardinality(String),
    home LowCardinality(String),
    policy_version UInt32 CODEC(ZSTD(1)),
    log_offset Int64 CODEC(ZSTD(1)),
    place UInt32 CODEC(ZSTD(1)),
    signed_by LowCardinality(String),
    -- Who asked the sign-up service for the change.
    actor LowCardinality(String),
    signed_at DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    inserted_at DateTime64(6, 'UTC') DEFAULT now64(6) CODEC(ZSTD(1)),
    INDEX by_insertion inserted_at TYPE minmax GRANULARITY 1
) ENGINE = ReplacingMergeTree(inserted_at)
ORDER BY (tenant, policy_version, log_offset, place)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

CREATE VIEW IF NOT EXISTS releases AS
SELECT version, published_at, effective_at, stage, author, approver, reason, impact, ttl_seconds,
    rollback_to, restores, verdict, canary_basis_points / 100 AS canary_percent, gates, trial_seconds,
    checksum, author_key, approver_key
FROM release_records FINAL;

-- The latest comparison of each trial with the live release.
CREATE TABLE IF NOT EXISTS trial_records (
    version UInt32,
    through DateTime64(6, 'UTC'),
    calls Int64,
    newly_denied Int64,
    newly_allowed Int64,
    -- The tenants with the most calls newly denied, the worst first.
    worst_tenants Array(String),
    live_denied Int64,
    live_redis_calls Int64,
    live_p50_ns Int64,
    live_p99_ns Int64,
    trial_denied Int64,
    trial_redis_calls Int64,
    trial_p50_ns Int64,
    trial_p99_ns Int64
) ENGINE = ReplacingMergeTree(through)
ORDER BY version
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

CREATE VIEW IF NOT EXISTS trials AS SELECT * FROM trial_records FINAL;

-- A row for each record, with the tenant as that record leaves it. This repeats the rule of
-- policy.History, and a test holds the two equal.
CREATE VIEW IF NOT EXISTS tenants AS
SELECT tenant, r.time AS time,
    if(maxIf(step, r.status = 'unlisted') OVER so_far > maxIf(step, r.plan != '') OVER so_far
        AND anyLastIf(policy_version, r.plan != '') OVER so_far > 0, '', anyLastIf(toString(r.plan), r.plan != '') OVER so_far) AS plan,
    coalesce(nullIf(anyLastIf(toString(r.status), r.status NOT IN ('', 'unlisted')) OVER so_far, ''), 'active') AS status,
    coalesce(nullIf(anyLastIf(toString(r.timezone), r.timezone != '') OVER so_far, ''), 'UTC') AS timezone,
    greatest(anyLastIf(r.billing_day, r.billing_day > 0) OVER so_far, 1) AS billing_day,
    coalesce(nullIf(anyLastIf(toString(r.home), r.home != '') OVER so_far, 'any'), '') AS home,
    step = max(step) OVER (PARTITION BY tenant) AS latest,
    step, policy_version, signed_by, signed_at, actor
FROM (
    SELECT tenant, time, plan, timezone, billing_day, status, home, policy_version, signed_by, signed_at, actor,
        row_number() OVER (PARTITION BY tenant
            ORDER BY multiIf(policy_version = 0, time, opening, toDateTime64(0, 6, 'UTC'), starts),
                policy_version = 0, policy_version, log_offset, place) AS step
    FROM (
        SELECT * FROM tenant_records FINAL ORDER BY log_offset, place
        LIMIT 1 BY tenant, time, plan, timezone, billing_day, status, home, policy_version
    ) AS changes
    LEFT JOIN (
        SELECT version, version = min(version) OVER () AS opening, min(effective_at) OVER (ORDER BY version DESC) AS starts
        FROM release_records FINAL WHERE stage = 'live'
    ) AS live ON live.version = policy_version
    WHERE policy_version = 0 OR live.version > 0
) AS r
WINDOW so_far AS (PARTITION BY tenant ORDER BY step);
