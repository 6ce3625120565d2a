-- A budget is replaced by the next for its limit and subject, as an override is.
CREATE OR REPLACE VIEW control_states AS
SELECT tenant, kind, id, limit_name, subject, units, if(currency = '', NULL, toDecimal128(units, 9) / 1000000000) AS amount, currency,
    mapFromArrays(match_keys, match_values) AS match, starts_at,
    nullIf(expiry, toDateTime64('2200-01-01', 6, 'UTC')) AS expires_at,
    least(expiry, ifNull(ended_at, expiry), ifNull(replaced_at, expiry)) AS until,
    multiIf(ifNull(ended_at = until, false), 'ended', until < expiry, 'replaced', expiry <= now64(6), 'expired', 'in_force') AS status,
    signed_by, actor, reason, ended_at, ended_by, end_reason, if(until < expiry AND replaced_at = until, replaced_at, NULL) AS replaced_on
FROM (
    SELECT *, if(kind IN ('override', 'budget'), min(toNullable(starts_at)) OVER (
        PARTITION BY tenant, kind, limit_name, subject ORDER BY first_offset DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), NULL) AS replaced_at
    FROM (
        SELECT tenant, kind, id, first_offset, made.1 AS limit_name, made.2 AS subject, made.3 AS units, made.4 AS currency,
            made.5 AS match_keys, made.6 AS match_values, made.7 AS starts_at, made.8 AS expiry, made.9 AS signed_by, made.10 AS actor, made.11 AS reason,
            ending.1 AS ended_at, ending.2 AS ended_by, ending.3 AS end_reason
        FROM (
            SELECT tenant, toString(r.kind) AS kind, id, min(log_offset) AS first_offset,
                argMin((toString(limit_name), subject, units, toString(currency), match_keys, match_values, starts_at, expires_at,
                    toString(signed_by), toString(actor), reason), log_offset) AS made,
                argMinIf((ended_at, toString(ended_by), end_reason), log_offset, ended_at IS NOT NULL) AS ending
            FROM control_records AS r GROUP BY tenant, r.kind, id
        )
    )
);

CREATE VIEW IF NOT EXISTS budgets AS
SELECT tenant, id, limit_name, subject, units AS value, amount, currency, starts_at, expires_at, status, signed_by, actor, reason,
    replaced_on AS replaced_at, ended_at, ended_by, end_reason
FROM control_states WHERE kind = 'budget';
