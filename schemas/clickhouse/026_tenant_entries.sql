-- What an entry charged to the quotas of its tenant's plan: the units of each meter, once however many quotas count
-- it. The rest is of the charge with the longest window. A settlement's day is that of its decision.
-- Rows that the first release stored have the defaults, and the version 0.
ALTER TABLE entries
    ADD COLUMN IF NOT EXISTS charged_meters Array(String) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS charged_units Array(Int64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS charged_version UInt32 CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS charged_day Date32 DEFAULT toDate32(time) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS charged_until DateTime64(6, 'UTC') DEFAULT addDays(toStartOfDay(time), 1) CODEC(ZSTD(1));

-- The entries that a usage history is made of, once more and by tenant. In `entries`, each hour of a tenant's
-- costs a granule of other tenants' rows. Recorders copy the new rows about once a minute.
CREATE TABLE IF NOT EXISTS tenant_entries (
    tenant String CODEC(ZSTD(1)),
    time DateTime64(6, 'UTC') CODEC(Delta, ZSTD(1)),
    stream LowCardinality(String) CODEC(ZSTD(1)),
    seq UInt64 CODEC(Delta, ZSTD(1)),
    kind LowCardinality(String),
    name String CODEC(ZSTD(1)),
    reference String CODEC(ZSTD(1)),
    reason LowCardinality(String) CODEC(ZSTD(1)),
    repeat Bool CODEC(ZSTD(1)),
    ambiguous Bool CODEC(ZSTD(1)),
    basis UInt64 CODEC(ZSTD(1)),
    policy_version UInt32 CODEC(ZSTD(1)),
    app String CODEC(ZSTD(1)),
    endpoint LowCardinality(String) CODEC(ZSTD(1)),
    method LowCardinality(String) CODEC(ZSTD(1)),
    attribute_keys Array(String) CODEC(ZSTD(1)),
    attribute_values Array(String) CODEC(ZSTD(1)),
    usage_meters Array(String) CODEC(ZSTD(1)),
    usage_units Array(Int64) CODEC(ZSTD(1)),
    charged_meters Array(String) CODEC(ZSTD(1)),
    charged_units Array(Int64) CODEC(ZSTD(1)),
    charged_version UInt32 CODEC(ZSTD(1)),
    charged_day Date32 CODEC(ZSTD(1)),
    charged_until DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    INDEX by_charged_day charged_day TYPE minmax GRANULARITY 1,
    INDEX by_charged_until charged_until TYPE minmax GRANULARITY 1
) ENGINE = ReplacingMergeTree(charged_version)
PARTITION BY toYYYYMM(time)
ORDER BY (tenant, time, stream, seq)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60,
    index_granularity = 1024;

-- A recorder of the first release does not stamp its rows, so no later copy would find them.
CREATE MATERIALIZED VIEW IF NOT EXISTS unstamped_entries_to_tenant_entries TO tenant_entries AS
SELECT tenant, time, stream, seq, kind, reference, reason, repeat, policy_version, app, endpoint, method,
    attribute_keys, attribute_values, usage_meters, usage_units, charged_day, charged_until
FROM entries
WHERE inserted_at = 0 AND tenant != '' AND (allowed OR kind != 'decision');
