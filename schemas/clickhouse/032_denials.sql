-- The numbers of the account that refused a call. They are one array, so that a call that was allowed stores one
-- empty value for all of them. An enforcer or a recorder of the first release leaves every column empty.
ALTER TABLE entries
    ADD COLUMN IF NOT EXISTS denial_cause LowCardinality(String) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS denial_scope LowCardinality(String) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS denial_subject String CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS denial_meter LowCardinality(String) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS denial_currency LowCardinality(String) CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS denial_numbers Array(Int64) CODEC(ZSTD(1));

-- Each denied call. What the enforcer did not know or did not record is NULL.
CREATE VIEW IF NOT EXISTS denials AS
WITH denial_numbers AS n,
    if(notEmpty(n), 1, NULL) AS recorded,
    if(notEmpty(n) AND n[15] = 0, 1, NULL) AS counted,
    if(n[8] != 0, 1, NULL) AS windowed,
    if(denial_currency = '', NULL, 1000000000) AS scale
SELECT time, concat(stream, '-', toString(seq)) AS decision_id, tenant, reason, denied_by, calls,
    toString(denial_cause) AS cause,
    multiIf(empty(n), '', n[8] != 0, 'quota', n[6] != 0, 'rate', 'concurrency') AS limit_kind,
    denial_subject AS subject, toBool(n[16] != 0) AS shared, toString(denial_scope) AS scope,
    toString(denial_meter) AS meter, toString(denial_currency) AS currency,
    n[1] * recorded AS asked,
    if(cause IN ('limit', 'allowance', 'share'), n[2], NULL) AS remaining,
    n[3] * counted AS used,
    n[4] * counted AS cap,
    fromUnixTimestamp64Micro(nullIf(n[14], 0), 'UTC') AS seen_at,
    n[5] * recorded AS size,
    nullIf(n[6], 0) / 1000000 AS period_seconds,
    fromUnixTimestamp64Micro(n[7] * windowed, 'UTC') AS window_start,
    fromUnixTimestamp64Micro(n[8] * windowed, 'UTC') AS window_end,
    n[9] * counted * windowed AS granted,
    n[10] * counted * windowed AS credited,
    n[11] * counted * windowed AS repaid,
    n[12] * windowed AS borrow_max,
    n[13] * windowed AS overage_max,
    toDecimal128(asked, 9) / scale AS asked_amount,
    toDecimal128(remaining, 9) / scale AS remaining_amount,
    toDecimal128(used, 9) / scale AS used_amount,
    toDecimal128(cap, 9) / scale AS cap_amount,
    stream, seq
FROM entries FINAL
WHERE kind = 'decision' AND NOT allowed;
