# While the demo serves, saving this file publishes it.
endpoints:
  search: {route: GET /search}
  create-invoice: {route: POST /invoices, risk: high}

plans:
  trial:
    limits:
      calls: {quota: 100/lifetime}
  free:
    limits:
      burst: {rate: 30/minute}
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

tenants:
  acme: {plan: pro, timezone: Europe/Paris}
  globex: {plan: free}
  initech: {plan: trial}
