-- What a charge to a money meter is made of: each term, its price in billionths a unit, and its quantity.
-- In `tallies` the quantities are running totals, as `spent` is.
ALTER TABLE entry_charges
    ADD COLUMN IF NOT EXISTS priced_terms Array(String) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS priced_prices Array(Int64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS priced_quantities Array(Int64) CODEC(ZSTD(1));

ALTER TABLE tallies
    ADD COLUMN IF NOT EXISTS priced_terms Array(String) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS priced_prices Array(Int64) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS priced_quantities Array(Int64) CODEC(ZSTD(1));

-- A view keeps the columns that it was made with, so this one is made again.
CREATE OR REPLACE VIEW counted_charges AS
SELECT * FROM entry_charges FINAL WHERE named = false
UNION ALL
SELECT * EXCEPT arrival FROM (
    SELECT *, row_number() OVER (
        PARTITION BY tenant, limit_name, subject, shadow, window_start, window_end, tally_name
        ORDER BY time, stream, seq, place) AS arrival
    FROM entry_charges FINAL WHERE named = true)
WHERE arrival = 1;

-- Usage that no term prices is kept as a term of its own, which a restatement takes back.
CREATE VIEW IF NOT EXISTS unpriced_usage AS
SELECT day, tenant, limit_name, subject, substring(term, length('unpriced: ') + 1) AS meter, sum(units) AS quantity
FROM tallies FINAL
ARRAY JOIN priced_terms AS term, priced_quantities AS units
WHERE NOT shadow AND startsWith(term, 'unpriced: ')
GROUP BY day, tenant, limit_name, subject, term
HAVING quantity != 0;

-- More of a posting's lines, for the postings in which any has a subkind. The first release inserts into `postings`
-- by position, so that table can get no columns. A row here is stored before its posting's, and repeats the
-- columns that postings are selected by.
CREATE TABLE IF NOT EXISTS posting_details (
    tenant String CODEC(ZSTD(1)),
    period_start DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    revision UInt32,
    period_end DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    first_day Date32,
    posted_at DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    line_subkinds Array(String) CODEC(ZSTD(1)),
    line_earned Array(Decimal(38, 4)) CODEC(ZSTD(1)),
    line_unit_prices Array(Decimal(38, 9)) CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree
ORDER BY (tenant, period_start, revision)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, index_granularity = 2048;

CREATE OR REPLACE VIEW charges AS
SELECT line_id, tenant, period_start, period_end, if(revision = 1, item, 'adjustment') AS kind, item, plan, limit_name,
    price, reference, units, amount, currency, policy_version, posted_at, event_id, adjusts, subkind, unit_price, earned
FROM (
    SELECT * FROM (SELECT * FROM postings FINAL) AS p
    LEFT JOIN (SELECT tenant, period_start, revision, line_subkinds, line_earned, line_unit_prices FROM posting_details FINAL) AS d
    USING (tenant, period_start, revision))
ARRAY JOIN line_ids AS line_id, line_kinds AS item, line_plans AS plan, line_limits AS limit_name, line_prices AS price,
    line_references AS reference, line_units AS units, line_amounts AS amount, line_versions AS policy_version,
    line_adjusts AS adjusts, arrayResize(line_subkinds, length(line_ids)) AS subkind,
    arrayResize(line_unit_prices, length(line_ids)) AS unit_price, arrayResize(line_earned, length(line_ids)) AS earned;
