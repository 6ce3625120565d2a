-- Every tally that was inserted before the latest `through` is in the checkpoints topic.
CREATE TABLE IF NOT EXISTS checkpoints (
    through DateTime64(6, 'UTC'),
    records UInt64
) ENGINE = ReplacingMergeTree
ORDER BY through
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;
