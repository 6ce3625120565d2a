-- An outage is a region's degraded and unavailable decisions, with no pause between them of more than
-- 30 seconds. It is repaired by the first proof after its last decision or, where Redis kept its data,
-- by the last of the first repairs of the accounts that it touched. Its excess is what it admitted
-- without Redis to accounts that passed their cap, and at most what they passed it by.
CREATE VIEW IF NOT EXISTS outages AS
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
        SELECT t.region AS region, t.started_at AS started_at, sum(t.units) AS approximate,
            sum(greatest(0, least(t.units, st.excess))) AS excess, min(r.time > 0) AS all_repaired, max(r.time) AS last_repair
        FROM touched AS t
        ASOF LEFT JOIN (
            SELECT toString(region) AS region, tenant, toString(limit_name) AS limit_name, subject, window_start, time FROM repair_records
            WHERE NOT shadow AND tenant IN (SELECT tenant FROM entry_charges WHERE approximate)) AS r
            ON t.region = r.region AND t.tenant = r.tenant AND t.limit_name = r.limit_name AND t.subject = r.subject
            AND t.window_start = r.window_start AND t.last_charge <= r.time
        LEFT JOIN (
            SELECT tenant, toString(limit_name) AS limit_name, subject, window_start, excess FROM statements
            WHERE tenant IN (SELECT tenant FROM entry_charges WHERE approximate)) AS st
            ON t.tenant = st.tenant AND t.limit_name = st.limit_name AND t.subject = st.subject AND t.window_start = st.window_start
        GROUP BY t.region, t.started_at)
SELECT s.started_at AS started_at, s.ended_at AS ended_at, s.region AS region, s.enforcers AS enforcers, s.tenants AS tenants,
    s.degraded_decisions AS degraded_decisions, s.admitted AS admitted, s.refused AS refused,
    c.approximate AS approximate, c.excess AS excess,
    multiIf(p.time > 0 AND (NOT c.all_repaired OR p.started_at <= greatest(s.ended_at, c.last_repair)) AND (c.approximate != 0 OR p.started_at <= s.ended_at), p.time,
        c.all_repaired, greatest(s.ended_at, c.last_repair),
        c.approximate = 0 AND s.ended_at + INTERVAL 30 SECOND < w.mark, s.ended_at,
        NULL) AS repaired_at
FROM spans AS s
ASOF LEFT JOIN (SELECT region, started_at, time FROM proof_records) AS p ON s.region = p.region AND s.ended_at <= p.time
LEFT JOIN (SELECT region, max(time) AS mark FROM watermarks GROUP BY region) AS w ON s.region = w.region
LEFT JOIN costs AS c ON s.region = c.region AND s.started_at = c.started_at;
