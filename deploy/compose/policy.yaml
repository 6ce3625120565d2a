plans:
  trial:
    limits:
      rps: {rate: 10/second, adjustable: {max: 100}}
      daily: {quota: 20/day, adjustable: {max: 1000}}
  pro:
    currency: USD
    fee: 49.00
    limits:
      rps: {rate: 200/second, burst: 400}
      daily: {quota: 50000/day, overage: {max: 100000, price: 0.002}}

tenants:
  acme: {plan: trial}
  globex: {plan: pro}
