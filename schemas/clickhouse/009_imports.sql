-- Imported rows by id, so that an import can ask which of its rows are known without reading the traffic.
CREATE TABLE IF NOT EXISTS imported_rows (
    tenant String CODEC(ZSTD(1)),
    id String CODEC(ZSTD(1)),
    meter LowCardinality(String),
    time DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    units Int64 CODEC(T64, ZSTD(1))
) ENGINE = ReplacingMergeTree
ORDER BY (tenant, id, meter)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

CREATE MATERIALIZED VIEW IF NOT EXISTS entries_to_imported_rows TO imported_rows AS
SELECT tenant, reference AS id, usage_meters[1] AS meter, time, usage_units[1] AS units
FROM entries
WHERE kind = 'import';
