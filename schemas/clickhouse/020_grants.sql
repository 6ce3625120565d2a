-- A row for each lasting grant on the tenants topic. Of a tenant's rows with one id the first in the topic is the
-- grant, and a later one counts only if it is voided. A grant that never expires has the year 2200.
CREATE TABLE IF NOT EXISTS grant_records (
    tenant String,
    id String,
    log_offset Int64,
    place UInt32,
    voided Bool,
    limit_name LowCardinality(String),
    subject String,
    meter LowCardinality(String),
    currency LowCardinality(String),
    granted Int64,
    starts_at DateTime64(6, 'UTC'),
    expires_at DateTime64(6, 'UTC'),
    paid Decimal(38, 4),
    paid_currency LowCardinality(String),
    signed_at DateTime64(6, 'UTC'),
    signed_by LowCardinality(String),
    actor LowCardinality(String),
    reason String CODEC(ZSTD(1)),
    inserted_at DateTime64(6, 'UTC'),
    INDEX by_insertion inserted_at TYPE minmax GRANULARITY 1
) ENGINE = ReplacingMergeTree(inserted_at)
ORDER BY (tenant, id, log_offset, place)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- The billing events about grants, by the account that they are about.
CREATE TABLE IF NOT EXISTS grant_event_records (
    tenant String CODEC(ZSTD(1)),
    limit_name LowCardinality(String),
    subject String CODEC(ZSTD(1)),
    event_id String CODEC(ZSTD(1)),
    event String CODEC(ZSTD(3))
) ENGINE = ReplacingMergeTree
ORDER BY (tenant, limit_name, subject, event_id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- The entries of the kind `expiry` once more. Those with one grant and revision say the same, and count once.
CREATE TABLE IF NOT EXISTS expiry_entries (
    tenant String CODEC(ZSTD(1)),
    limit_name LowCardinality(String),
    subject String CODEC(ZSTD(1)),
    grant_id String CODEC(ZSTD(1)),
    revision UInt32,
    stream String CODEC(ZSTD(1)),
    seq UInt64,
    time DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    recorded_at DateTime64(3, 'UTC') CODEC(ZSTD(1)),
    units Int64,
    currency LowCardinality(String)
) ENGINE = ReplacingMergeTree
ORDER BY (tenant, limit_name, subject, grant_id, revision, stream, seq)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- A grant's rows add up to what it had left when it expired. Revisions after the first are corrections.
CREATE VIEW IF NOT EXISTS expiries AS
SELECT time, recorded_at, tenant, limit_name, subject, grant_id, revision, units,
    if(currency = '', NULL, toDecimal128(units, 9) / 1000000000) AS amount, currency, concat(stream, '-', toString(seq)) AS decision_id
FROM (
    SELECT *, row_number() OVER (PARTITION BY tenant, limit_name, subject, grant_id, revision ORDER BY recorded_at, stream, seq) AS arrival
    FROM expiry_entries
)
WHERE arrival = 1;

-- The part of `included` that lasting grants covered.
ALTER TABLE statement_revisions ADD COLUMN IF NOT EXISTS credited Int64 CODEC(ZSTD(1));
