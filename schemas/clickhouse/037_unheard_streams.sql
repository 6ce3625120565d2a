-- The streams that an enforcer renews in Redis, though the ledger has none of their entries or has given up on them.
-- Like the watermark, this comes from Redis and not from the log: a recorder writes it again every few seconds.
CREATE TABLE IF NOT EXISTS unheard_streams (
    stream String,
    region String,
    enforcer String,
    registered_at DateTime64(6, 'UTC'),
    renewed_at DateTime64(6, 'UTC')
) ENGINE = ReplacingMergeTree(renewed_at)
ORDER BY stream
SETTINGS old_parts_lifetime = 60;
