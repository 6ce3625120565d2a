-- The billing topic. An event gets its row here last, so a partition's highest offset says how far
-- the tables below are complete.
CREATE TABLE IF NOT EXISTS billing_event_records (
    partition Int32,
    offset Int64 CODEC(Delta, ZSTD(1)),
    event_id String CODEC(ZSTD(1)),
    type LowCardinality(String),
    time DateTime64(6, 'UTC') CODEC(Delta, ZSTD(1)),
    tenant String CODEC(ZSTD(1)),
    event String CODEC(ZSTD(3))
) ENGINE = ReplacingMergeTree
ORDER BY (partition, offset)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60,
    index_granularity = 2048;

-- A close (revision 1) or an adjustment, with its lines in the same row so that it appears whole.
CREATE TABLE IF NOT EXISTS postings (
    tenant String CODEC(ZSTD(1)),
    period_start DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    revision UInt32,
    period_end DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    first_day Date32,
    last_day Date32,
    number UInt32,
    currency LowCardinality(String),
    total Decimal(38, 4),
    posted_at DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    event_id String CODEC(ZSTD(1)),
    usage_digest String CODEC(ZSTD(1)),
    previous_digest String CODEC(ZSTD(1)),
    digest String CODEC(ZSTD(1)),
    line_ids Array(String) CODEC(ZSTD(1)),
    line_kinds Array(String) CODEC(ZSTD(1)),
    line_plans Array(String) CODEC(ZSTD(1)),
    line_limits Array(String) CODEC(ZSTD(1)),
    line_prices Array(String) CODEC(ZSTD(1)),
    line_references Array(String) CODEC(ZSTD(1)),
    line_units Array(Int64) CODEC(ZSTD(1)),
    line_amounts Array(Decimal(38, 4)) CODEC(ZSTD(1)),
    line_versions Array(UInt32) CODEC(ZSTD(1)),
    line_adjusts Array(String) CODEC(ZSTD(1)),
    range_streams Array(String) CODEC(ZSTD(1)),
    range_firsts Array(UInt64) CODEC(ZSTD(1)),
    range_lasts Array(UInt64) CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree
ORDER BY (tenant, period_start, revision)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, index_granularity = 2048;

CREATE TABLE IF NOT EXISTS threshold_records (
    tenant String CODEC(ZSTD(1)),
    limit_name LowCardinality(String),
    subject String CODEC(ZSTD(1)),
    window_start DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    window_end DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    percent UInt32,
    allowance Int64,
    used Int64,
    time DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    event_id String CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree
ORDER BY (tenant, limit_name, subject, window_start, window_end, percent)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

-- How far billers have looked. It only saves work: without it they look at everything.
CREATE TABLE IF NOT EXISTS billing_progress (
    inserted_until Int64,
    windows_until Int64,
    periods_until Int64
) ENGINE = ReplacingMergeTree(inserted_until)
ORDER BY tuple()
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

-- The deliveries topic: what each sink has done with each message.
CREATE TABLE IF NOT EXISTS billing_deliveries (
    sink LowCardinality(String),
    partition Int32,
    offset Int64,
    message_id String CODEC(ZSTD(1)),
    version UInt32,
    event_id String CODEC(ZSTD(1)),
    type LowCardinality(String),
    tenant String CODEC(ZSTD(1)),
    state LowCardinality(String),
    attempts UInt32,
    -- The failed attempts since the message was last queued.
    failures UInt32,
    updated_at DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    due_at DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    -- The first attempt that the receiver took, or may have taken without saying so; 0 for none.
    sent_since DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    detail String CODEC(ZSTD(1)),
    INDEX by_state state TYPE set(8) GRANULARITY 1
) ENGINE = ReplacingMergeTree(version)
ORDER BY (sink, partition, offset, message_id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

CREATE VIEW IF NOT EXISTS billing_events AS
SELECT time, event_id, type, tenant, JSONExtractRaw(event, 'data') AS data, event, partition, offset
FROM billing_event_records FINAL;

CREATE VIEW IF NOT EXISTS periods AS
SELECT tenant, period_start, period_end, first_day, last_day, posted_at AS closed_at, total, currency,
    digest, previous_digest, number, event_id
FROM postings FINAL
WHERE revision = 1;

CREATE VIEW IF NOT EXISTS charges AS
SELECT line_id, tenant, period_start, period_end, if(revision = 1, item, 'adjustment') AS kind, item, plan, limit_name,
    price, reference, units, amount, currency, policy_version, posted_at, event_id, adjusts
FROM postings FINAL
ARRAY JOIN line_ids AS line_id, line_kinds AS item, line_plans AS plan, line_limits AS limit_name, line_prices AS price,
    line_references AS reference, line_units AS units, line_amounts AS amount, line_versions AS policy_version,
    line_adjusts AS adjusts;

CREATE VIEW IF NOT EXISTS posting_ranges AS
SELECT event_id, tenant, period_start, revision, stream, first_seq, last_seq
FROM postings FINAL
ARRAY JOIN range_streams AS stream, range_firsts AS first_seq, range_lasts AS last_seq;

CREATE VIEW IF NOT EXISTS revisions AS
SELECT * EXCEPT inserted_at FROM statement_revisions FINAL;

CREATE VIEW IF NOT EXISTS thresholds AS
SELECT time, tenant, limit_name, subject, window_start, window_end, percent, allowance, used, event_id
FROM threshold_records FINAL;

-- Of the entries with one id, the earliest is the adjustment, as it is of their tallies.
CREATE VIEW IF NOT EXISTS adjustments AS
SELECT time, recorded_at, tenant, id,
    multiIf(e.granted != 0, 'grant', e.usage != 0, 'usage', startsWith(e.amount, '-'), 'credit', 'debit') AS kind,
    limit_name, granted, usage, toDecimal128OrZero(e.amount, 4) AS amount, currency, actor, reason,
    concat(stream, '-', toString(seq)) AS decision_id
FROM (
    SELECT *, row_number() OVER (PARTITION BY tenant, id ORDER BY time, stream, seq, recorded_at) AS arrival
    FROM adjustment_entries
) AS e
WHERE arrival = 1;

CREATE VIEW IF NOT EXISTS deliveries AS
SELECT sink, message_id, event_id, type, tenant, state, attempts, updated_at,
    if(state IN ('pending', 'retrying'), due_at, NULL) AS next_attempt_at, detail
FROM billing_deliveries FINAL;
