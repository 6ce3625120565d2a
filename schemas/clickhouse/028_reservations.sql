-- What a settlement says of its call. A recorder of the first release leaves both false.
ALTER TABLE entries
    ADD COLUMN IF NOT EXISTS estimated Bool CODEC(ZSTD(1)),
    ADD COLUMN IF NOT EXISTS failed Bool CODEC(ZSTD(1));

-- Each reserved call with its earliest settlement, whichever of the call's repeats gave out that ticket.
-- `series` is the same for a call and its repeats. A key counts again in a new window.
-- The repeats that the first release stored have only their flag.
-- A settlement that corrects a call has the basis 1, and is dated before the call's others.
CREATE VIEW IF NOT EXISTS reservations AS
WITH reserving AS (
    SELECT time, stream, seq, concat(stream, '-', toString(seq)) AS decision_id, tenant, app, endpoint, method, plan, trace_id,
        attribute_keys, attribute_values, usage_meters, usage_units, name,
        if(name = '', decision_id, concat(name, ' ', toString(charged_until))) AS series
    FROM entries FINAL WHERE kind = 'decision' AND reserved AND NOT (repeat AND name = ''))
SELECT time, decision_id, tenant, app, endpoint, method, plan, trace_id,
    mapFromArrays(attribute_keys, attribute_values) AS attributes,
    if(ending = '', 'unsettled', ending) AS outcome,
    toBool(ending NOT IN ('settled', 'failed', 'corrected')) AS estimated,
    mapFromArrays(usage_meters, usage_units) AS estimate,
    mapFromArrays(if(ending = '', usage_meters, actual_meters), multiIf(ending = '', usage_units, ending != 'expired', actual_units,
        arrayMap((m, u) -> greatest(u, usage_units[indexOf(usage_meters, m)]), actual_meters, actual_units))) AS usage,
    if(ending = '', NULL, ended_at) AS settled_at
FROM (
    SELECT * FROM reserving WHERE name = ''
    UNION ALL
    SELECT * EXCEPT arrival FROM (
        SELECT *, row_number() OVER (PARTITION BY tenant, series ORDER BY time, stream, seq) AS arrival FROM reserving WHERE name != '')
    WHERE arrival = 1
) AS calls
LEFT JOIN (
    SELECT tenant, series, ending, ended_at, actual_meters, actual_units FROM (
        SELECT tenant, if(keyed_series = '', decision_id, keyed_series) AS series, ending, ended_at, actual_meters, actual_units,
            row_number() OVER (PARTITION BY tenant, series ORDER BY ended_at, stream, seq) AS arrival
        FROM (
            SELECT tenant, reference AS decision_id, time AS ended_at, stream, seq, usage_meters AS actual_meters, usage_units AS actual_units,
                multiIf(basis = 1, 'corrected', reason = 'expired', 'expired', failed, 'failed', estimated, 'estimated', 'settled') AS ending
            FROM entries FINAL WHERE kind = 'settlement'
        ) AS settling
        LEFT JOIN (SELECT tenant, decision_id, series AS keyed_series FROM reserving WHERE name != '') AS keyed USING (tenant, decision_id))
    WHERE arrival = 1
) AS settlements USING (tenant, series);
