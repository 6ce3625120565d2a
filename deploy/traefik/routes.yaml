http:
  routers:
    api:
      entryPoints: [api]
      rule: PathPrefix(`/`)
      middlewares: [authenticate, quotaledger]
      service: backend
    checks:
      entryPoints: [checks]
      rule: Path(`/v1/auth`)
      service: enforcer-or-pass
      # middlewares: [token]

  middlewares:
    # Replace this with your own authentication. It must overwrite Quotaledger-Tenant.
    authenticate:
      basicAuth:
        # The passwords are example-acme-key and example-globex-key.
        users:
          - "acme:{SHA}UGArbsFgW9OWP7rQQnQqItWzDOo="
          - "globex:{SHA}mKLmqb0FCeHtCMYXsAiT446bjxo="
        headerField: Quotaledger-Tenant
        removeHeader: true
    quotaledger:
      forwardAuth:
        address: http://127.0.0.1:10001/v1/auth
        # The enforcer believes its headers, so no other header of the client's may reach it.
        authRequestHeaders: [Quotaledger-Tenant]
        # Traefik gives these to the backend, which can copy them to its response.
        authResponseHeaders:
          [RateLimit, RateLimit-Policy, X-RateLimit-Tier, Quotaledger-Decision-Id,
           X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset]
        trustForwardHeader: false
        maxResponseBodySize: 65536
    # token:
    #   headers:
    #     customRequestHeaders: {Quotaledger-Token: TOKEN}

  services:
    backend:
      loadBalancer:
        servers: [{url: "http://127.0.0.1:9000"}]
    # With no enforcer, calls pass, and `quotaledger import` bills them from the log.
    enforcer-or-pass:
      failover:
        service: enforcer
        fallback: ping@internal
    enforcer:
      loadBalancer:
        servers: [{url: "http://127.0.0.1:8080"}]
        healthCheck: {path: /healthz, interval: 1s, timeout: 2s}
