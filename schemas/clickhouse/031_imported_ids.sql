-- A hash of the tenant and id of each imported row and void, in the order of their arrival. A process that takes events
-- follows it, to know without a look-up that an id is new. Rows from before this table are only in the tables by id.
CREATE TABLE IF NOT EXISTS imported_ids (
    inserted_at DateTime64(6, 'UTC') CODEC(Delta, LZ4),
    hash UInt64 CODEC(NONE)
) ENGINE = MergeTree
ORDER BY inserted_at
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

-- The stamp is not the entry's, since a recorder of the first release gives it none.
CREATE MATERIALIZED VIEW IF NOT EXISTS entries_to_imported_ids TO imported_ids AS
SELECT now64(6, 'UTC') AS inserted_at, xxHash64(concat(tenant, char(0), reference)) AS hash
FROM entries
WHERE kind IN ('import', 'void');
