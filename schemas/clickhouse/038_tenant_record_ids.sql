-- The id that a record's writer chose, or ''. Of a tenant's records with one id, only the first counts.
ALTER TABLE tenant_records ADD COLUMN IF NOT EXISTS id String CODEC(ZSTD(1));

-- A row for each record, with the tenant as that record leaves it. This repeats the rule of
-- policy.History, and a test holds the two equal.
CREATE OR REPLACE VIEW tenants AS
SELECT tenant, r.time AS time,
    if(maxIf(step, r.status = 'unlisted') OVER so_far > maxIf(step, r.plan != '') OVER so_far
        AND anyLastIf(policy_version, r.plan != '') OVER so_far > 0, '', anyLastIf(toString(r.plan), r.plan != '') OVER so_far) AS plan,
    coalesce(nullIf(anyLastIf(toString(r.status), r.status NOT IN ('', 'unlisted')) OVER so_far, ''), 'active') AS status,
    coalesce(nullIf(anyLastIf(toString(r.timezone), r.timezone != '') OVER so_far, ''), 'UTC') AS timezone,
    greatest(anyLastIf(r.billing_day, r.billing_day > 0) OVER so_far, 1) AS billing_day,
    coalesce(nullIf(anyLastIf(toString(r.home), r.home != '') OVER so_far, 'any'), '') AS home,
    step = max(step) OVER (PARTITION BY tenant) AS latest,
    step, policy_version, signed_by, signed_at, actor, reason,
    -- Its discount is the one in force at the record's time, whatever the plan allows.
    (anyLastIf((r.discount_id, r.discount_millionths, r.discount_expires_at), r.discount_id != '') OVER so_far AS given).2 > 0
        AND (given.3 = toDateTime64(0, 6, 'UTC') OR given.3 > r.time) AS discounted,
    toDecimal64(if(discounted, given.2, 0), 4) / 10000 AS discount_percent,
    if(discounted, given.1, '') AS discount_id,
    if(discounted, nullIf(given.3, toDateTime64(0, 6, 'UTC')), NULL) AS discount_expires_at,
    id
FROM (
    SELECT tenant, time, plan, timezone, billing_day, status, home, policy_version, signed_by, signed_at, actor, reason,
        discount_id, discount_millionths, discount_expires_at, id,
        row_number() OVER (PARTITION BY tenant
            ORDER BY multiIf(policy_version = 0, time, opening, toDateTime64(0, 6, 'UTC'), starts),
                policy_version = 0, policy_version, log_offset, place) AS step
    FROM (
        SELECT * FROM tenant_records FINAL ORDER BY log_offset, place
        LIMIT 1 BY tenant, id,
            if(id = '', toString((time, plan, timezone, billing_day, status, home, policy_version, repeats, discount_id, discount_millionths, discount_expires_at)), '')
    ) AS changes
    LEFT JOIN (
        SELECT version, version = min(version) OVER () AS opening, min(effective_at) OVER (ORDER BY version DESC) AS starts
        FROM release_records FINAL WHERE stage = 'live'
    ) AS live ON live.version = policy_version
    WHERE policy_version = 0 OR live.version > 0
) AS r
WINDOW so_far AS (PARTITION BY tenant ORDER BY step);
