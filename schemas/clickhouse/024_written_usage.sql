-- `written` is the part of `used` that no enforcer charged: imports, events, corrections, voids and restatements.
-- It is for the repair of counters. Such tallies are folded only after their window has ended, and then it is 0.
CREATE OR REPLACE VIEW usage_totals AS
WITH (
    SELECT (maxIf(fold_day, folded > 0), groupArrayIf(fold_day, touched >= folded))
    FROM (SELECT fold_day, max(touched_at) AS touched, max(folded_at) AS folded FROM fold_days GROUP BY fold_day)
) AS folds
SELECT tenant, limit_name, subject, shadow, window_start, window_end, region, day, meter, epoch,
    spent - refunded AS used, if(t.approximate, used, 0) AS approximate, granted,
    terms_since, policy_version, plan, quota, borrow_max, repay, overage_max,
    if(epoch = 0 AND name != '' AND NOT startsWith(name, 'ticket:') AND NOT startsWith(name, 'key:'), used, 0) AS written
FROM tallies AS t FINAL
WHERE fold_day > folds.1 OR has(folds.2, fold_day)
UNION ALL
SELECT tenant, limit_name, subject, shadow, window_start, window_end, total.region, fold_day, total.meter, total.epoch,
    total.used, total.approximate, total.granted,
    total.terms_since, total.policy_version, total.plan, total.quota, total.borrow_max, total.repay, total.overage_max, toInt64(0)
FROM daily_totals FINAL
ARRAY JOIN totals AS total
WHERE several_days = false AND fold_day <= folds.1 AND NOT has(folds.2, fold_day)
UNION ALL
SELECT tenant, limit_name, subject, shadow, window_start, window_end, total.region, total.day, total.meter, total.epoch,
    total.used, total.approximate, total.granted,
    total.terms_since, total.policy_version, total.plan, total.quota, total.borrow_max, total.repay, total.overage_max, toInt64(0)
FROM daily_totals FINAL
ARRAY JOIN totals AS total
WHERE several_days = true AND fold_day <= folds.1 AND NOT has(folds.2, fold_day);
