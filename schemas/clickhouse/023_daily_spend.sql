-- Each tally of a money meter gives a row for each of its terms, and one with no term for what they leave over.
CREATE VIEW IF NOT EXISTS daily_spend AS
SELECT day, tenant, limit_name, subject, meter, part.1 AS term, toDecimal128(part.2, 9) / 1000000000 AS unit_price,
    sum(part.3) AS quantity, toDecimal128(sum(part.4), 9) / 1000000000 AS amount, currency
FROM (
    SELECT day, tenant, limit_name, subject, meter, currency,
        arrayMap((price, units) -> price * units, priced_prices, priced_quantities) AS costs,
        arrayPushBack(arrayZip(priced_terms, priced_prices, priced_quantities, costs), ('', toInt64(0), toInt64(0), spent - refunded - arraySum(costs))) AS parts
    FROM (SELECT * FROM tallies FINAL WHERE NOT shadow AND meter IN (SELECT meter FROM money_meters)) AS t
    JOIN money_meters AS m USING (policy_version, meter))
ARRAY JOIN parts AS part
GROUP BY day, tenant, limit_name, subject, meter, part.1, part.2, currency
HAVING quantity != 0 OR amount != 0;
