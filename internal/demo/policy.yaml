# While the demo serves, saving this file publishes it.
endpoints:
  search: {route: GET /search}
  create-invoice: {route: POST /invoices, risk: high}

meters:
  cost:
    currency: USD
    sum:
      - {meter: requests, match: {endpoint: search}, price: 0.02}
      - {meter: requests, match: {endpoint: {not: search}}, price: 0.10}

plans:
  trial:
    limits:
      calls: {quota: 100/lifetime}
  free:
    limits:
      burst: {rate: 30/minute, adjustable: {max: 300}}
      daily: {quota: 500/day}
  pro:
    currency: USD
    fee: 49.00
    limits:
      rps: {rate: 2000/second}
      daily:
        quota: 1000/day
        borrow: {max: 200, settle: repay}
        overage: {max: 5000, price: 0.002}
        adjustable: {max: 20000}
  prepaid:
    currency: USD
    limits:
      balance: {quota: 0/lifetime, meter: cost}

tenants:
  acme: {plan: pro, timezone: Europe/Paris}
  globex: {plan: free}
  hooli: {plan: prepaid}
  initech: {plan: trial}
