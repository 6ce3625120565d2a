# yaml-language-server: $schema=../../schemas/policy.schema.json
#
# Text messages, priced by country. sms.md works out a bill. The prices are made up.
# Each check sends the attribute `country`, and the message's `segments`.

meters:
  postage:
    currency: EUR
    sum:
      - {meter: segments, match: {country: [US, CA]}, price: 0.0075}
      - {meter: segments, match: {country: GB}, price: 0.04}
      - {meter: segments, match: {country: DE}, price: 0.085}
      - {meter: segments, match: {country: {not: [US, CA, GB, DE]}}, price: 0.12}

plans:
  messaging:
    currency: EUR
    fee: 25.00
    limits:
      # The fee includes €20 of messages. Up to €15 of what a month leaves can be used in the next.
      messages:
        quota: 20.00/month
        meter: postage
        rollover: {max: 15.00, windows: 1}
        overage: {max: 2000.00}
