-- Each time that an enforcer was without Redis. Its heartbeats tell of that in their span, which a recorder
-- of any release stores. regained_at is 0 until one has told of the end.
CREATE TABLE IF NOT EXISTS redis_absences (
    region String,
    stream String,
    lost_at DateTime64(6, 'UTC'),
    enforcer SimpleAggregateFunction(max, String),
    heard_at SimpleAggregateFunction(max, DateTime64(6, 'UTC')),
    regained_at SimpleAggregateFunction(max, DateTime64(6, 'UTC'))
) ENGINE = AggregatingMergeTree
ORDER BY (region, stream, lost_at)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60;

CREATE MATERIALIZED VIEW IF NOT EXISTS stream_runs_to_absences TO redis_absences AS
SELECT region, stream, span_start AS lost_at, enforcer, last_time AS heard_at, span_end AS regained_at
FROM stream_runs WHERE kind = 'enforcer' AND span_start > 0 AND NOT expired;

INSERT INTO redis_absences
SELECT region, stream, span_start, enforcer, last_time, span_end
FROM stream_runs WHERE kind = 'enforcer' AND span_start > 0 AND NOT expired;

-- An absence whose enforcer never told of its end, as when it was killed, lasts until something else speaks for the
-- region: an enforcer that is heard over 5 seconds later, or a proof or a timed-out stream, which both need Redis.
-- The region's retirement ends it too. With none of those it is ongoing.
CREATE VIEW IF NOT EXISTS redis_absence_spans AS
WITH absences AS (
    SELECT region, stream, lost_at, max(enforcer) AS name, max(heard_at) AS heard, max(regained_at) AS regained
    FROM redis_absences GROUP BY region, stream, lost_at)
SELECT region, name, lost_at, regained AS until, false AS ongoing FROM absences WHERE regained >= lost_at
UNION ALL
SELECT a.region, a.name, a.lost_at, greatest(a.lost_at, a.heard, minIf(w.since, w.upto > a.heard + INTERVAL 5 SECOND)),
    toBool(countIf(w.upto > a.heard + INTERVAL 5 SECOND) = 0)
FROM (SELECT * FROM absences WHERE regained < lost_at) AS a
LEFT JOIN (
    SELECT max(region) AS place, min(first_time) AS since, max(last_time) AS upto FROM stream_states WHERE kind = 'enforcer' GROUP BY stream
    UNION ALL SELECT region, time, time + INTERVAL 5 SECOND FROM proof_records
    UNION ALL SELECT region, time, time + INTERVAL 5 SECOND FROM abandonment_records WHERE actor = ''
    UNION ALL SELECT region, time, time + INTERVAL 5 SECOND FROM retirement_records
) AS w ON a.region = w.place
GROUP BY a.region, a.stream, a.name, a.lost_at, a.heard;

-- An outage joins a region's absences and its degraded and unavailable decisions, where no pause between them is over
-- 30 seconds. The first release's enforcers left only the decisions. last_sign is the latest of those decisions and of
-- the losses: an enforcer may regain Redis just after the proof that repairs the outage.
CREATE OR REPLACE VIEW outages AS
WITH
    spans AS (
        SELECT toLowCardinality(place) AS region, min(first) AS started_at, max(last) AS ended_at, max(sign) AS last_sign, max(lasts) AS ongoing,
            sum(degraded_calls) AS degraded_decisions, sum(admitted) AS admitted, sum(refused) AS refused,
            arraySort(groupUniqArrayArray(enforcers)) AS enforcers, arraySort(groupUniqArrayArray(tenants)) AS tenants
        FROM (
            SELECT *, sum(first > before + INTERVAL 30 SECOND) OVER (PARTITION BY place ORDER BY first) AS outage
            FROM (
                SELECT *, max(last) OVER (PARTITION BY place ORDER BY first ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
                FROM (
                    SELECT CAST(region, 'String') AS place, min(time) AS first, max(time) AS last, max(time) AS sign, false AS lasts,
                        sumIf(calls, degraded) AS degraded_calls, sumIf(calls, allowed) AS admitted,
                        sumIf(calls, reason = 'unavailable') AS refused,
                        groupUniqArray(toString(enforcer)) AS enforcers, groupUniqArrayIf(tenant, tenant != '') AS tenants
                    FROM entries FINAL WHERE (degraded OR reason = 'unavailable')
                    GROUP BY place, toStartOfInterval(time, INTERVAL 10 SECOND)
                    UNION ALL
                    SELECT region, lost_at, until, lost_at, ongoing, toUInt64(0), toUInt64(0), toUInt64(0), [toString(name)], emptyArrayString()
                    FROM redis_absence_spans)))
        GROUP BY place, outage),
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
    multiIf(s.ongoing, NULL,
        p.time > 0 AND (NOT c.all_repaired OR p.started_at <= greatest(s.ended_at, c.last_repair))
            AND (c.counted OR p.started_at <= s.ended_at + INTERVAL 30 SECOND), greatest(s.ended_at, p.time),
        c.all_repaired, greatest(s.ended_at, c.last_repair),
        NOT c.counted AND s.ended_at + INTERVAL 30 SECOND < w.mark, s.ended_at,
        NULL) AS repaired_at,
    c.excess_amounts AS excess_amounts, toBool(s.ongoing) AS ongoing
FROM spans AS s
ASOF LEFT JOIN (SELECT region, started_at, time FROM proof_records) AS p ON s.region = p.region AND s.last_sign <= p.time
LEFT JOIN (SELECT region, max(time) AS mark FROM watermarks GROUP BY region) AS w ON s.region = w.region
LEFT JOIN costs AS c ON s.region = c.region AND s.started_at = c.started_at;
