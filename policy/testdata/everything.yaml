format: 1
regions: {us: {weight: 2}, eu: {weight: 1}}
endpoints:
  créer: {route: POST /invoices, risk: high}
  search: {route: ["GET /search/{index}", GET /find], cost: 5}
plans:
  pro:
    currency: USD
    fee: 49.00
    minimum: 100
    period: quarter
    negotiable: {discount: 12.5%}
    headers: tiered
    limits:
      rps: {rate: 200/second, burst: 400, floor: 10%}
      invoices: {rate: 20/10s, algorithm: sliding, match: {endpoint: créer}, per: [app], mode: soft, precision: exact}
      inflight: {concurrency: 500, hold: 30s, queue: {length: 100, wait: 200ms}, scope: region}
      daily:
        quota: 50000/day
        borrow: {max: 5000, settle: bill, price: 0.001}
        overage: {max: 100000, price: {package: {size: 1000, amount: 1.5}}}
        excess: bill
        alerts: [100, 80]
      tokens:
        quota: 10000000/month
        meter: spend
        overage:
          price:
            graduated:
              - {up_to: 1000, unit: 0.1234567890123456, per: 10}
              - {unit: 0.05, flat: 3}
            basis: used
  plus:
    extends: pro
    limits:
      daily: {overage: {max: null}, borrow: null}
      rps: null
tenants:
  acme: {plan: pro, timezone: Europe/Paris, billing_day: 15, home: eu, limits: {rps: {unlimited: true}}}
default_plan: plus
unmatched: deny
shared:
  backend: {concurrency: 1000, max_share: 20%}
  otp: {rate: 3/7d, algorithm: fixed, per: [phone], scope: home, risk: high, quota_mode: true, metadata: {tier: [1, a]}}
private: [phone]
keep: [country]
meters:
  spend: {sum: [{meter: tokens, match: {model: {is: big*, not: big-1}}, times: 3}]}
