# Traefik in front of an API on port 9000, checked by the enforcer on port 8080.
#
#   traefik --configfile traefik.yaml
#   curl -i -u acme:example-acme-key http://127.0.0.1:10000/invoices
#
# The routes are in routes.yaml. docs/gateways.md says what to change.
global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  api:
    address: 127.0.0.1:10000
  # forwardAuth has no way to fail open, so it calls Traefik itself here, where a service has one.
  checks:
    address: 127.0.0.1:10001
    forwardedHeaders:
      trustedIPs: [127.0.0.1]
    observability:
      accessLogs: false

ping:
  manualRouting: true

providers:
  file:
    filename: routes.yaml

accessLog:
  format: json
  fields:
    defaultMode: drop
    names:
      StartUTC: keep
      ClientUsername: keep
      RequestMethod: keep
      RequestPath: keep
      DownstreamStatus: keep
    headers:
      defaultMode: drop
      names:
        Quotaledger-Decision-Id: keep
