# yaml-language-server: $schema=../../schemas/policy.schema.json
#
# An LLM API. Each check sends the attribute `model`, reserves an estimate of `input_tokens` and
# `output_tokens`, and settles with the real counts.

endpoints:
  chat: {route: POST /v1/chat}

meters:
  tokens:
    sum: [{meter: input_tokens}, {meter: output_tokens}]
  # In millionths of a dollar, so `times` is the price in dollars of a million tokens.
  spend:
    sum:
      - {meter: input_tokens, match: {model: large-*}, times: 3}
      - {meter: output_tokens, match: {model: large-*}, times: 15}
      - {meter: input_tokens, match: {model: {not: large-*}}, times: 1}
      - {meter: output_tokens, match: {model: {not: large-*}}, times: 4}

plans:
  build:
    currency: USD
    limits:
      requests: {rate: 500/minute, per: [model]}
      tokens: {rate: 200000/minute, meter: tokens, per: [model]}
      large-tokens: {rate: 40000/minute, meter: tokens, per: [model], match: {model: large-*}, replaces: [tokens]}
      # $5 a month is free. The rest is billed, up to a cap of $100 in all.
      spend:
        quota: 5_000_000/month
        meter: spend
        overage: {max: 95_000_000, price: {amount: 1.00, per: 1_000_000}}
        alerts: [80, 100]
  scale:
    extends: build
    minimum: 500.00
    limits:
      requests: {rate: 5000/minute}
      tokens: {rate: 2000000/minute}
      large-tokens: {rate: 800000/minute}
      spend: {overage: {max: 4_995_000_000}}

tenants:
  acme: {plan: build, timezone: America/New_York}
  globex: {plan: scale, billing_day: 15}
