# yaml-language-server: $schema=../../schemas/policy.schema.json
#
# An LLM API, sold pay-as-you-go and prepaid. llm.md works out a bill for each. The models and prices are made up.
# Each check sends the attribute `model`, reserves an estimate of its tokens, and settles with the real counts.

endpoints:
  chat: {route: POST /v1/chat}

meters:
  tokens:
    sum: [{meter: input_tokens}, {meter: output_tokens}]
  # input_tokens includes cached_tokens. A check for any other model is refused.
  cost:
    currency: USD
    sum:
      - {meter: input_tokens, less: [cached_tokens], match: {model: wren}, price: {amount: 0.40, per: 1_000_000}}
      - {meter: cached_tokens, match: {model: wren}, price: {amount: 0.04, per: 1_000_000}}
      - {meter: output_tokens, match: {model: wren}, price: {amount: 1.60, per: 1_000_000}}
      - {meter: input_tokens, less: [cached_tokens], match: {model: heron}, when: {input_tokens: {up_to: 200_000}}, price: {amount: 10.00, per: 1_000_000}}
      - {meter: input_tokens, less: [cached_tokens], match: {model: heron}, when: {input_tokens: {above: 200_000}}, price: {amount: 20.00, per: 1_000_000}}
      - {meter: cached_tokens, match: {model: heron}, price: {amount: 1.00, per: 1_000_000}}
      - {meter: output_tokens, match: {model: heron}, price: {amount: 40.00, per: 1_000_000}}

plans:
  pay-as-you-go:
    currency: USD
    limits:
      requests: {rate: 500/minute, per: [model]}
      tokens: {rate: 4_000_000/minute, meter: tokens, per: [model]}
      heron-tokens: {rate: 1_000_000/minute, meter: tokens, match: {model: heron}, replaces: [tokens]}
      # $5 a month is free. The rest is billed at face value, up to $1,000 in all.
      spend: {quota: 5.00/month, meter: cost, overage: {max: 995.00}}
  prepaid:
    extends: pay-as-you-go
    limits:
      # Nothing but the credit that the tenant has bought, which outlives the month. The quota has the same name and
      # window in both plans, so a change of plan applies at once. What gets past the balance is billed.
      spend: {quota: 0/month, overage: null, excess: bill, alerts_below: [10.00]}
