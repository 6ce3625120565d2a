-- The money meters that each release's limits count. Their units are billionths of the currency's unit, and
-- each view below has them as money too, in a column X_amount that is NULL for any other meter.
CREATE TABLE IF NOT EXISTS money_meter_records (
    policy_version UInt32,
    meter LowCardinality(String),
    currency String
) ENGINE = ReplacingMergeTree
ORDER BY (policy_version, meter)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

CREATE VIEW IF NOT EXISTS money_meters AS
SELECT policy_version, meter, currency FROM money_meter_records FINAL;

-- Billers work out the next two tables from the history and the usage, as they start and whenever either changes.
-- The latest row counts. For each set of terms in a window, `credits` is what grants had left when its usage began.
CREATE TABLE IF NOT EXISTS credit_windows (
    tenant String CODEC(ZSTD(1)),
    limit_name LowCardinality(String),
    subject String CODEC(ZSTD(1)),
    window_start DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    window_end DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    credit_since Array(DateTime64(6, 'UTC')) CODEC(ZSTD(1)),
    credit_versions Array(UInt32) CODEC(ZSTD(1)),
    credit_plans Array(String) CODEC(ZSTD(1)),
    credits Array(Int64) CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree
ORDER BY (tenant, limit_name, subject, window_start, window_end)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

-- All of an account's grants are in one row, so that one which is voided, or no longer rolls over, is simply left out.
CREATE TABLE IF NOT EXISTS credit_accounts (
    tenant String CODEC(ZSTD(1)),
    limit_name LowCardinality(String),
    subject String CODEC(ZSTD(1)),
    grants Array(Tuple(
        id String, rollover Bool, meter String, currency String, starts_at DateTime64(6, 'UTC'), expires_at DateTime64(6, 'UTC'),
        granted Int64, used Int64, expired Int64, unused Int64, paid String, paid_currency String, actor String, reason String)) CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree
ORDER BY (tenant, limit_name, subject)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

CREATE VIEW IF NOT EXISTS grants AS
WITH if(currency = '', NULL, 1000000000) AS scale
SELECT tenant, limit_name, subject, g.id AS id, g.rollover AS rollover, g.meter AS meter, g.starts_at AS starts_at,
    if(g.expires_at < '2200-01-01', g.expires_at, NULL) AS expires_at,
    g.granted AS granted, g.used AS used, g.expired AS expired, g.unused AS `left`, g.currency AS currency,
    toDecimal128(granted, 9) / scale AS granted_amount,
    toDecimal128(used, 9) / scale AS used_amount,
    toDecimal128(expired, 9) / scale AS expired_amount,
    toDecimal128(g.unused, 9) / scale AS left_amount,
    toDecimal128OrZero(g.paid, 4) AS paid, g.paid_currency AS paid_currency, g.actor AS actor, g.reason AS reason
FROM credit_accounts FINAL
ARRAY JOIN grants AS g;

-- Every alert. `threshold_records` has room for one alert a window and percent, and is kept for the first release's
-- billers. A low balance has the percent 0.
CREATE TABLE IF NOT EXISTS alert_records (
    tenant String CODEC(ZSTD(1)),
    limit_name LowCardinality(String),
    subject String CODEC(ZSTD(1)),
    window_start DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    window_end DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    event_id String CODEC(ZSTD(1)),
    time DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    since DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    currency String,
    percent UInt32,
    repeat UInt32,
    allowance Int64,
    used Int64,
    below Decimal(38, 9),
    remaining Decimal(38, 9)
) ENGINE = ReplacingMergeTree
ORDER BY (tenant, limit_name, subject, window_start, window_end, event_id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1;

CREATE OR REPLACE VIEW thresholds AS
WITH if(currency = '', NULL, 1000000000) AS scale
SELECT time, tenant, limit_name, subject, window_start, window_end, percent, allowance, used, event_id,
    max(number) AS repeat, nullIf(max(since), toDateTime64(0, 6, 'UTC')) AS topped_up_at, max(code) AS currency,
    toDecimal128(allowance, 9) / scale AS allowance_amount,
    toDecimal128(used, 9) / scale AS used_amount
FROM (
    SELECT time, tenant, limit_name, subject, window_start, window_end, percent, allowance, used, event_id, repeat AS number, since, currency AS code
    FROM alert_records WHERE percent > 0
    UNION ALL
    SELECT time, tenant, limit_name, subject, window_start, window_end, percent, allowance, used, event_id, 0, toDateTime64(0, 6, 'UTC'), ''
    FROM threshold_records FINAL)
GROUP BY time, tenant, limit_name, subject, window_start, window_end, percent, allowance, used, event_id;

CREATE VIEW IF NOT EXISTS low_balances AS
SELECT time, tenant, limit_name, subject, window_start, window_end, since, below, remaining, currency, event_id
FROM alert_records FINAL
WHERE percent = 0;

ALTER TABLE statement_revisions ADD COLUMN IF NOT EXISTS currency String CODEC(ZSTD(1));

CREATE OR REPLACE VIEW revisions AS
WITH if(currency = '', NULL, 1000000000) AS scale
SELECT tenant, limit_name, subject, window_start, window_end, revision, quota, granted, repaid, used, included, borrowed, overage, excess,
    approximate, repay_units, repay_window_start, closed_at, event_id, credited, currency,
    toDecimal128(quota, 9) / scale AS quota_amount,
    toDecimal128(granted, 9) / scale AS granted_amount,
    toDecimal128(repaid, 9) / scale AS repaid_amount,
    toDecimal128(used, 9) / scale AS used_amount,
    toDecimal128(included, 9) / scale AS included_amount,
    toDecimal128(credited, 9) / scale AS credited_amount,
    toDecimal128(borrowed, 9) / scale AS borrowed_amount,
    toDecimal128(overage, 9) / scale AS overage_amount,
    toDecimal128(excess, 9) / scale AS excess_amount,
    toDecimal128(approximate, 9) / scale AS approximate_amount,
    toDecimal128(repay_units, 9) / scale AS repay_amount
FROM statement_revisions FINAL;

CREATE OR REPLACE VIEW daily_usage AS
WITH if(currency = '', NULL, 1000000000) AS scale
SELECT day, tenant, limit_name, subject, meter, region, sum(t.used) AS used, sum(t.approximate) AS approximate, currency,
    toDecimal128(used, 9) / scale AS used_amount,
    toDecimal128(approximate, 9) / scale AS approximate_amount
FROM usage_totals AS t
LEFT JOIN money_meters AS m USING (policy_version, meter)
WHERE NOT shadow
GROUP BY day, tenant, limit_name, subject, meter, region, currency;

CREATE OR REPLACE VIEW usage_entries AS
WITH if(currency = '', NULL, 1000000000) AS scale
SELECT time, fromUnixTimestamp64Milli(toUnixTimestamp64Milli(time) - lead_ms, 'UTC') AS recorded_at,
    if(settles != '', settles, concat(stream, '-', toString(seq))) AS decision_id,
    kind, tenant, limit_name, subject, window_start, window_end, day, meter, units, granted, approximate,
    plan, policy_version, region, stream, seq, currency,
    toDecimal128(units, 9) / scale AS amount,
    toDecimal128(granted, 9) / scale AS granted_amount
FROM counted_charges AS c
LEFT JOIN money_meters AS m USING (policy_version, meter)
WHERE NOT shadow;

-- A charge to a money meter, term by term. Unpriced usage is a term too.
CREATE VIEW IF NOT EXISTS term_entries AS
SELECT time, if(settles != '', settles, concat(stream, '-', toString(seq))) AS decision_id, kind, tenant, limit_name, subject, day,
    term, quantity, toDecimal128(price, 9) / 1000000000 AS unit_price, unit_price * quantity AS amount, currency, plan, policy_version, stream, seq
FROM (SELECT * FROM counted_charges AS c LEFT JOIN money_meters AS m USING (policy_version, meter) WHERE NOT shadow)
ARRAY JOIN priced_terms AS term, priced_prices AS price, priced_quantities AS quantity;

-- Of the entries with one id, the earliest is the adjustment, as it is of their tallies. A lasting grant and its
-- void are no entries, and have no decision_id. What was paid for one is not in `amount`, which billers read.
CREATE OR REPLACE VIEW adjustments AS
WITH if(currency = '' OR limit_name = '', NULL, 1000000000) AS scale
SELECT *, toDecimal128(granted, 9) / scale AS granted_amount, toDecimal128(usage, 9) / scale AS usage_amount
FROM (
    SELECT time, recorded_at, tenant, id,
        multiIf(e.granted != 0, 'grant', e.usage != 0, 'usage', startsWith(e.amount, '-'), 'credit', 'debit') AS kind,
        limit_name, granted, usage, toDecimal128OrZero(e.amount, 4) AS amount, currency, actor, reason,
        concat(stream, '-', toString(seq)) AS decision_id,
        CAST(NULL, 'Nullable(DateTime64(6, \'UTC\'))') AS expires_at, toDecimal128(0, 4) AS paid, '' AS paid_currency
    FROM (
        SELECT *, row_number() OVER (PARTITION BY tenant, id ORDER BY time, stream, seq, recorded_at) AS arrival
        FROM adjustment_entries
    ) AS e
    WHERE arrival = 1
    UNION ALL
    SELECT starts_at, toDateTime64(signed_at, 3, 'UTC'), tenant, id, if(voided, 'voided grant', 'lasting grant'),
        toString(limit_name), if(voided, -granted, granted), toInt64(0), toDecimal128(0, 4), toString(currency), toString(actor), reason, '',
        if(expires_at < '2200-01-01', expires_at, NULL), if(voided, -paid, paid), toString(paid_currency)
    FROM (SELECT *, row_number() OVER (PARTITION BY tenant, id, voided ORDER BY log_offset, place) AS arrival FROM grant_records)
    WHERE arrival = 1);

-- Every entry that no enforcer wrote, with who did.
CREATE OR REPLACE VIEW entry_sources AS
SELECT time, recorded_at, entry_id, kind, tenant, id, file, file_sha256, line,
    if(kind = 'import', importer, entered_by) AS actor, if(kind = 'import', imported_for, entered_for) AS reason
FROM (
    SELECT time, fromUnixTimestamp64Milli(toUnixTimestamp64Milli(time) - lead_ms, 'UTC') AS recorded_at,
        concat(stream, '-', toString(seq)) AS entry_id, kind, tenant, reference AS id, line,
        toString(actor) AS entered_by, toString(actor_reason) AS entered_for, toString(stream) AS source_stream
    FROM entries FINAL WHERE kind IN ('import', 'void', 'restatement')
    UNION ALL
    SELECT time, recorded_at, decision_id, 'adjustment', tenant, id, 0, toString(actor), toString(reason), '' FROM adjustments WHERE decision_id != ''
) AS entered
LEFT JOIN (SELECT stream AS source_stream, file, file_sha256, actor AS importer, reason AS imported_for FROM imports) AS files USING source_stream;

-- This is ledger.NewStatement in SQL, and a property test holds the two equal. `parts` has an element
-- for each set of terms and period, in their order: (since, release, plan, period, quota, borrow_max, overage_max, used, granted).
-- A period is told by how many of the tenant's closed periods ended within the window before it.
-- Terms whose usage has all been restated or voided are left out, unless the window has no others.
CREATE OR REPLACE VIEW statements AS
WITH
    (SELECT groupArray((stream, last_time, abandoned_at)) FROM (
        SELECT stream, min(a.last_time) AS last_time, max(a.time) AS abandoned_at FROM abandonment_records AS a
        WHERE stream IN (SELECT stream FROM streams WHERE state IN ('abandoned', 'incomplete') OR missing > 0)
        GROUP BY stream ORDER BY stream)) AS lost,
    -- What negative usage still has to take back, after each part, going from the latest to the earliest.
    arrayReverse(arrayCumSumNonNegative(arrayReverse(arrayMap(p -> -p.8, parts)))) AS owed,
    arrayMap((p, after, before) -> p.8 + after - before, parts, owed, arrayPushBack(arrayPopFront(owed), 0)) AS kept,
    -- The top-ups up to the end of each part's period. A part can use the least that they come to from then on.
    arrayMap(p -> arraySum(q -> if(q.4 <= p.4, q.9, 0), parts), parts) AS granted_by,
    arrayMap(p -> greatest(0, p.5 - repaid + arrayMin(arrayMap((q, by_then) -> if(q.4 >= p.4, by_then, granted), parts, granted_by))), parts) AS allowances,
    -- Where each part's terms are in credit_windows, or 0. The parts of one set of terms draw on the same credit in turn.
    arrayMap(p -> indexOf(arrayZip(credit_since, credit_versions, credit_plans), (p.1, p.2, p.3)), parts) AS places,
    -- (within the allowance, borrowed, overage, units so far, ranges of overage, credited, the last part's place, credit left there)
    arrayFold((held, p, units, allowance, place) -> (
            held.1 + (greatest(0, least(units, allowance - held.1)) AS to_allowance),
            held.2 + (greatest(0, least((units - to_allowance -
                (least(units - to_allowance, if(place = held.7, held.8, credits[place]) AS available) AS to_credit)) AS beyond, p.6 - held.2)) AS to_borrowed),
            held.3 + (greatest(0, least(beyond - to_borrowed, p.7 - held.3)) AS to_overage),
            held.4 + units,
            arrayPushBack(held.5, (held.4 + units - beyond + to_borrowed, held.4 + units - beyond + to_borrowed + to_overage)),
            held.6 + to_credit, place, available - to_credit),
        parts, kept, allowances, places,
        (toInt64(0), toInt64(0), toInt64(0), toInt64(0), CAST([], 'Array(Tuple(Int64, Int64))'), toInt64(0), toUInt64(0), toInt64(0))) AS split,
    if(currency = '', NULL, 1000000000) AS scale
SELECT tenant, limit_name, subject, window_start, window_end, meter, parts[-1].3 AS plan,
    parts[-1].5 AS quota, granted, repaid, arraySum(kept) AS used,
    split.1 + split.6 AS included, split.2 AS borrowed, split.3 AS overage, used - included - borrowed - overage AS excess,
    greatest(0, least(net_approximate, used)) AS approximate,
    toBool(revision > 0 AND figures = (granted, repaid, used, included, borrowed, overage, excess, approximate, credited)) AS final,
    revision,
    arrayMap(l -> l.1, arrayFilter(l -> l.2 < window_end AND l.3 >= window_start, lost)) AS abandoned_streams,
    arrayFilter(r -> r.1 < r.2, split.5) AS overage_ranges, split.6 AS credited, currency,
    toDecimal128(quota, 9) / scale AS quota_amount,
    toDecimal128(granted, 9) / scale AS granted_amount,
    toDecimal128(repaid, 9) / scale AS repaid_amount,
    toDecimal128(used, 9) / scale AS used_amount,
    toDecimal128(included, 9) / scale AS included_amount,
    toDecimal128(credited, 9) / scale AS credited_amount,
    toDecimal128(borrowed, 9) / scale AS borrowed_amount,
    toDecimal128(overage, 9) / scale AS overage_amount,
    toDecimal128(excess, 9) / scale AS excess_amount,
    toDecimal128(approximate, 9) / scale AS approximate_amount
FROM (
    SELECT * FROM (
        SELECT tenant, limit_name, subject, window_start, window_end, meter, currency, parts, granted, net_approximate, revision, figures
        FROM (
            SELECT tenant, limit_name, subject, window_start, window_end, max(meter) AS meter, max(currency) AS currency,
                arraySort(arrayFilter((part, counts, some) -> counts OR NOT some,
                    groupArray((terms_since, policy_version, toString(plan), period, quota, borrow_max, overage_max, used, part_granted)),
                    groupArray(in_use), arrayWithConstant(count(), max(in_use)))) AS parts,
                sum(part_granted) AS granted, sum(approximate) AS net_approximate
            FROM (
                SELECT tenant, limit_name, subject, window_start, window_end, terms_since, policy_version, plan,
                    arrayCount(c -> window_start < c.1 AND c.1 < window_end AND day > c.2, closes) AS period,
                    max(meter) AS meter, max(currency) AS currency, quota, max(borrow_max) AS borrow_max, max(overage_max) AS overage_max,
                    sum(used) AS used, sum(granted) AS part_granted, sum(approximate) AS approximate, used != 0 OR part_granted != 0 AS in_use
                FROM (SELECT * FROM usage_totals AS t LEFT JOIN money_meters AS m USING (policy_version, meter)) AS totals
                LEFT JOIN (SELECT tenant, groupUniqArray((period_end, last_day)) AS closes FROM postings GROUP BY tenant) AS posted USING tenant
                WHERE NOT shadow
                GROUP BY tenant, limit_name, subject, window_start, window_end, terms_since, policy_version, plan, period, quota)
            GROUP BY tenant, limit_name, subject, window_start, window_end
        ) AS windows
        LEFT JOIN (
            SELECT tenant, limit_name, subject, window_start, window_end, max(r.revision) AS revision,
                argMax((granted, repaid, used, included, borrowed, overage, excess, approximate, credited), r.revision) AS figures
            FROM statement_revisions AS r
            GROUP BY tenant, limit_name, subject, window_start, window_end
        ) AS closed USING (tenant, limit_name, subject, window_start, window_end)
    ) AS stated
    LEFT JOIN (SELECT * FROM credit_windows FINAL) AS credit USING (tenant, limit_name, subject, window_start, window_end)
) AS with_credit
LEFT JOIN (
    SELECT tenant, limit_name, subject, repay_window_start AS window_start,
        arraySum(asked -> asked.3, groupUniqArray((r.window_start, revision, repay_units))) AS repaid
    FROM statement_revisions AS r WHERE repay_units != 0
    GROUP BY tenant, limit_name, subject, repay_window_start
) AS repayments USING (tenant, limit_name, subject, window_start);

-- As before, but that money is added up apart from other units.
CREATE OR REPLACE VIEW outages AS
WITH
    spans AS (
        SELECT region, min(first) AS started_at, max(last) AS ended_at,
            sum(degraded_calls) AS degraded_decisions, sum(admitted) AS admitted, sum(refused) AS refused,
            arraySort(groupUniqArrayArray(enforcers)) AS enforcers, arraySort(groupUniqArrayArray(tenants)) AS tenants
        FROM (
            SELECT *, sum(first > before + INTERVAL 30 SECOND) OVER (PARTITION BY region ORDER BY first) AS outage
            FROM (
                SELECT *, lagInFrame(last) OVER (PARTITION BY region ORDER BY first) AS before
                FROM (
                    SELECT toString(region) AS region, min(time) AS first, max(time) AS last,
                        sumIf(calls, degraded) AS degraded_calls, sumIf(calls, allowed) AS admitted,
                        sumIf(calls, reason = 'unavailable') AS refused,
                        groupUniqArray(toString(enforcer)) AS enforcers, groupUniqArrayIf(tenant, tenant != '') AS tenants
                    FROM entries FINAL WHERE (degraded OR reason = 'unavailable')
                    GROUP BY region, toStartOfInterval(time, INTERVAL 10 SECOND))))
        GROUP BY region, outage),
    touched AS (
        SELECT s.region AS region, s.started_at AS started_at, c.tenant AS tenant, toString(c.limit_name) AS limit_name,
            c.subject AS subject, c.window_start AS window_start, sum(c.units) AS units, max(c.time) AS last_charge
        FROM (SELECT *, toString(region) AS place_name FROM counted_charges WHERE approximate AND NOT shadow AND kind = 'decision') AS c
        ASOF JOIN spans AS s ON c.place_name = s.region AND c.time >= s.started_at
        GROUP BY ALL),
    costs AS (
        SELECT t.region AS region, t.started_at AS started_at, sumIf(t.units, st.currency = '') AS approximate, max(t.units != 0) AS counted,
            sumIf(greatest(0, least(t.units, st.excess)) AS let_through, st.currency = '') AS excess,
            sumMapIf(map(st.currency, toDecimal128(let_through, 9) / 1000000000), st.currency != '' AND let_through > 0) AS excess_amounts,
            min(r.time > 0) AS all_repaired, max(r.time) AS last_repair
        FROM touched AS t
        ASOF LEFT JOIN (
            SELECT toString(region) AS region, tenant, toString(limit_name) AS limit_name, subject, window_start, time FROM repair_records
            WHERE NOT shadow AND tenant IN (SELECT tenant FROM entry_charges WHERE approximate)) AS r
            ON t.region = r.region AND t.tenant = r.tenant AND t.limit_name = r.limit_name AND t.subject = r.subject
            AND t.window_start = r.window_start AND t.last_charge <= r.time
        LEFT JOIN (
            SELECT tenant, toString(limit_name) AS limit_name, subject, window_start, excess, currency FROM statements
            WHERE tenant IN (SELECT tenant FROM entry_charges WHERE approximate)) AS st
            ON t.tenant = st.tenant AND t.limit_name = st.limit_name AND t.subject = st.subject AND t.window_start = st.window_start
        GROUP BY t.region, t.started_at)
SELECT s.started_at AS started_at, s.ended_at AS ended_at, s.region AS region, s.enforcers AS enforcers, s.tenants AS tenants,
    s.degraded_decisions AS degraded_decisions, s.admitted AS admitted, s.refused AS refused,
    c.approximate AS approximate, c.excess AS excess,
    multiIf(p.time > 0 AND (NOT c.all_repaired OR p.started_at <= greatest(s.ended_at, c.last_repair)) AND (c.counted OR p.started_at <= s.ended_at), p.time,
        c.all_repaired, greatest(s.ended_at, c.last_repair),
        NOT c.counted AND s.ended_at + INTERVAL 30 SECOND < w.mark, s.ended_at,
        NULL) AS repaired_at,
    c.excess_amounts AS excess_amounts
FROM spans AS s
ASOF LEFT JOIN (SELECT region, started_at, time FROM proof_records) AS p ON s.region = p.region AND s.ended_at <= p.time
LEFT JOIN (SELECT region, max(time) AS mark FROM watermarks GROUP BY region) AS w ON s.region = w.region
LEFT JOIN costs AS c ON s.region = c.region AND s.started_at = c.started_at;
