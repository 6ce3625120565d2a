-- The bits of Feature that the run's markers have.
ALTER TABLE stream_runs ADD COLUMN IF NOT EXISTS features UInt32 CODEC(ZSTD(1));

-- A row for each override, block and reset on the tenants topic, and for each record that ends one. A control
-- that never expires has the year 2200.
CREATE TABLE IF NOT EXISTS control_records (
    tenant String,
    kind LowCardinality(String),
    id String,
    log_offset Int64,
    limit_name LowCardinality(String),
    subject String,
    units Int64,
    currency LowCardinality(String),
    match_keys Array(String),
    match_values Array(String),
    starts_at DateTime64(6, 'UTC'),
    expires_at DateTime64(6, 'UTC'),
    signed_by LowCardinality(String),
    actor LowCardinality(String),
    reason String CODEC(ZSTD(1)),
    ended_at Nullable(DateTime64(6, 'UTC')),
    ended_by LowCardinality(String),
    end_reason String CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree
ORDER BY (tenant, kind, id, log_offset)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- Of the rows with one tenant, kind and id the first is the control, and the first with an end ends it. An override is
-- replaced by the next for its limit and subject. This repeats the rule of policy.History, and a test holds the two equal.
CREATE VIEW IF NOT EXISTS control_states AS
SELECT tenant, kind, id, limit_name, subject, units, if(currency = '', NULL, toDecimal128(units, 9) / 1000000000) AS amount, currency,
    mapFromArrays(match_keys, match_values) AS match, starts_at,
    nullIf(expiry, toDateTime64('2200-01-01', 6, 'UTC')) AS expires_at,
    least(expiry, ifNull(ended_at, expiry), ifNull(replaced_at, expiry)) AS until,
    multiIf(ifNull(ended_at = until, false), 'ended', until < expiry, 'replaced', expiry <= now64(6), 'expired', 'in_force') AS status,
    signed_by, actor, reason, ended_at, ended_by, end_reason, if(until < expiry AND replaced_at = until, replaced_at, NULL) AS replaced_on
FROM (
    SELECT *, if(kind = 'override', min(toNullable(starts_at)) OVER (
        PARTITION BY tenant, kind, limit_name, subject ORDER BY first_offset DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), NULL) AS replaced_at
    FROM (
        SELECT tenant, kind, id, first_offset, made.1 AS limit_name, made.2 AS subject, made.3 AS units, made.4 AS currency,
            made.5 AS match_keys, made.6 AS match_values, made.7 AS starts_at, made.8 AS expiry, made.9 AS signed_by, made.10 AS actor, made.11 AS reason,
            ending.1 AS ended_at, ending.2 AS ended_by, ending.3 AS end_reason
        FROM (
            SELECT tenant, toString(r.kind) AS kind, id, min(log_offset) AS first_offset,
                argMin((toString(limit_name), subject, units, toString(currency), match_keys, match_values, starts_at, expires_at,
                    toString(signed_by), toString(actor), reason), log_offset) AS made,
                argMinIf((ended_at, toString(ended_by), end_reason), log_offset, ended_at IS NOT NULL) AS ending
            FROM control_records AS r GROUP BY tenant, r.kind, id
        )
    )
);

CREATE VIEW IF NOT EXISTS overrides AS
SELECT tenant, id, limit_name, subject, units AS value, amount, currency, starts_at, expires_at, status, signed_by, actor, reason,
    replaced_on AS replaced_at, ended_at, ended_by, end_reason
FROM control_states WHERE kind = 'override';

CREATE VIEW IF NOT EXISTS blocks AS
SELECT tenant, id, match, starts_at, expires_at, status, signed_by, actor, reason, ended_at, ended_by, end_reason
FROM control_states WHERE kind = 'block';

CREATE VIEW IF NOT EXISTS resets AS
SELECT tenant, id, limit_name, subject, units AS room, amount, currency, starts_at, expires_at, status, signed_by, actor, reason
FROM control_states WHERE kind = 'reset';
