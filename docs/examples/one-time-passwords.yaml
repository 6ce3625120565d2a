# yaml-language-server: $schema=../../schemas/policy.schema.json
#
# One-time passwords by text message. Checks carry no tenant, only the attributes `phone`, `ip`
# and `country`. Each message costs money and each guess is an attack, so the counts are exact,
# and an enforcer without Redis refuses.

endpoints:
  send: {route: POST /otp/send, risk: high}
  verify: {route: POST /otp/verify, risk: high}

x-per-phone: &per-phone {per: [phone], precision: exact, scope: home}

shared:
  resend: {<<: *per-phone, rate: 1/30s, match: {endpoint: send}}
  sends: {<<: *per-phone, rate: 3/10m, algorithm: sliding, match: {endpoint: send}}
  daily-sends: {<<: *per-phone, quota: 10/day, match: {endpoint: send}}
  guesses: {<<: *per-phone, rate: 5/10m, algorithm: sliding, match: {endpoint: verify}}
  # One address cannot walk through many numbers, nor many addresses run up one country's bill.
  sends-by-address: {rate: 20/hour, per: [ip], match: {endpoint: send}}
  sends-by-country: {quota: 50000/day, per: [country], match: {endpoint: send}, alerts: [50, 90]}

private: [phone, ip]
