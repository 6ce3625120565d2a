# A policy to start from. `quotaledger policy check policy.yaml` checks your changes.
# It has no default_plan, so a tenant is refused until it has been signed up.
plans:
  free:
    limits:
      rps: {rate: 10/second, adjustable: {max: 100}}
      monthly: {quota: 10000/month, adjustable: {max: 100000}}
  pro:
    currency: USD
    fee: 49.00
    limits:
      rps: {rate: 200/second, burst: 400, adjustable: {max: 2000}}
      monthly: {quota: 1000000/month, overage: {max: 9000000, price: 0.0001}, alerts: [80, 100]}
