-- Who gave each command whose own records name nobody.
CREATE TABLE IF NOT EXISTS action_records (
    id String,
    time DateTime64(6, 'UTC'),
    region String,
    kind String,
    actor String,
    tenant String,
    detail String,
    reason String
) ENGINE = ReplacingMergeTree
ORDER BY id
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

CREATE VIEW IF NOT EXISTS actions AS
SELECT time, region, kind, actor, tenant, detail, reason FROM action_records FINAL;
