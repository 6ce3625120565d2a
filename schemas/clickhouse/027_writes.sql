-- A row for each step of a write that takes its id on the tenants topic. A time that does not apply is the start of 1970.
CREATE TABLE IF NOT EXISTS write_records (
    tenant String,
    id String,
    log_offset Int64,
    kind LowCardinality(String),
    digest String,
    status LowCardinality(String),
    description String CODEC(ZSTD(1)),
    signed_by LowCardinality(String),
    actor LowCardinality(String),
    reason String CODEC(ZSTD(1)),
    asked_at DateTime64(6, 'UTC'),
    worth String,
    expires_at DateTime64(6, 'UTC'),
    approver LowCardinality(String),
    approver_reason String CODEC(ZSTD(1)),
    decided_at DateTime64(6, 'UTC')
) ENGINE = ReplacingMergeTree
ORDER BY (tenant, id, log_offset)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- Of the rows with one tenant and id, those count that have the first one's digest and time, and of those the first at
-- the latest stage. This repeats the rule of release.Follower, and a test holds the two equal.
CREATE VIEW IF NOT EXISTS writes AS
SELECT tenant, id, toString(r.kind) AS kind, description,
    if(r.status = 'pending' AND r.expires_at <= now64(6), 'expired', toString(r.status)) AS status,
    toString(r.signed_by) AS signed_by, toString(r.actor) AS actor, reason, asked_at, worth,
    nullIf(r.expires_at, toDateTime64(0, 6, 'UTC')) AS expires_at, toString(r.approver) AS approver, approver_reason,
    nullIf(r.decided_at, toDateTime64(0, 6, 'UTC')) AS decided_at
FROM (
    SELECT *, row_number() OVER (PARTITION BY tenant, id
        ORDER BY (digest, asked_at) = opening DESC, multiIf(status = 'recorded', 3, status = 'pending', 1, 2) DESC, log_offset) AS place
    FROM (SELECT *, argMin((digest, asked_at), log_offset) OVER (PARTITION BY tenant, id) AS opening FROM write_records)
) AS r
WHERE place = 1;

CREATE VIEW IF NOT EXISTS approvals AS
SELECT * FROM writes WHERE worth != '';
