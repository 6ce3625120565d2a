-- What the shares topic comes to up to some offset, so that its readers need not start at its first record.
-- Only the latest is kept. Without it they read the whole topic, and come to the same.
CREATE TABLE IF NOT EXISTS share_snapshots (
    format UInt32,
    state String CODEC(NONE)
) ENGINE = ReplacingMergeTree
ORDER BY format
SETTINGS old_parts_lifetime = 60;
