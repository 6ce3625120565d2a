# yaml-language-server: $schema=../../schemas/policy.schema.json
#
# A document API, sold against a yearly commitment. commitment.md works out a year's bills. The prices are made up.

meters:
  list-price:
    currency: USD
    sum:
      - {meter: pages, price: 0.03}

plans:
  enterprise:
    currency: USD
    period: quarter
    negotiable: {discount: 15%}
    limits:
      # Usage draws on the commitment, which is a lasting grant. What that does not cover is overage.
      usage: {quota: 0/quarter, meter: list-price, overage: {}}
