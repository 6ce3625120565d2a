# yaml-language-server: $schema=../../schemas/policy.schema.json
#
# A code-hosting API. The gateway sends `tenant` (the organization) and the attribute `user` for a
# signed-in call, and only the attribute `ip` for any other.

endpoints:
  search: {route: "GET /search/{index}"}
  create-issue: {route: "POST /repos/{owner}/{repo}/issues", cost: 5}
  archive: {route: "GET /repos/{owner}/{repo}/archive/{ref...}"}

plans:
  free:
    limits:
      core: {rate: 5000/hour, algorithm: fixed, per: [user]}
      # Searches draw on their own limit, and leave the core one untouched.
      search: {rate: 30/minute, algorithm: fixed, per: [user], match: {endpoint: search}, replaces: [core]}
      downloads: {concurrency: 4, per: [user], match: {endpoint: archive}, hold: 5m}
  enterprise:
    extends: free
    currency: USD
    fee: 210.00
    limits:
      core: {rate: 15000/hour}
      downloads: {concurrency: 20}

tenants:
  acme: {plan: enterprise}

default_plan: free

shared:
  anonymous: {rate: 60/hour, algorithm: fixed, per: [ip], match: {user: {present: false}}}
  anonymous-search:
    rate: 10/minute
    algorithm: fixed
    per: [ip]
    match: {user: {present: false}, endpoint: search}
    replaces: [anonymous]
  # No organization takes more than a tenth of the search cluster.
  search-cluster: {concurrency: 200, max_share: 10%, match: {endpoint: search}, hold: 10s}

private: [ip]
