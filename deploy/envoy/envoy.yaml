# Envoy in front of an API on port 9000, checked by the enforcer on port 8081.
#
#   envoy -c envoy.yaml
#   curl -i -H 'X-API-Key: example-acme-key' http://127.0.0.1:10000/invoices
#
# docs/gateways.md says what to change.
static_resources:
  listeners:
    - name: api
      address:
        socket_address: {address: 127.0.0.1, port_value: 10000}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: api
                use_remote_address: true
                # The path that is checked must be the path that is served.
                normalize_path: true
                merge_slashes: true

                http_filters:
                  # Replace this with your own authentication. It must overwrite x-tenant.
                  - name: envoy.filters.http.api_key_auth
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.api_key_auth.v3.ApiKeyAuth
                      key_sources: [{header: x-api-key}]
                      credentials:
                        - {key: example-acme-key, client: acme}
                        - {key: example-globex-key, client: globex}
                      forwarding: {header: x-tenant, hide_credentials: true}
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: api
                      # The enforcer answers within this even if Redis does not. Keep it above the
                      # longest queue wait in the policy.
                      timeout: 1s
                      # With no enforcer, calls pass, and `quotaledger import` bills them from the log.
                      failure_mode_deny: false
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: {cluster_name: quotaledger}
                          # initial_metadata: [{key: authorization, value: Bearer TOKEN}]
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: backend}
                      rate_limits:
                        - actions:
                            - request_headers: {header_name: x-tenant, descriptor_key: tenant}
                            - request_headers: {header_name: ":method", descriptor_key: method}
                            - request_headers: {header_name: ":path", descriptor_key: path, skip_if_absent: true}
                            - request_headers: {header_name: x-request-id, descriptor_key: quotaledger.trace_id, skip_if_absent: true}

                # Envoy answers every refusal 429. These restore the status of the other reasons.
                local_reply_config:
                  mappers:
                    - status_code: 503
                      filter:
                        metadata_filter:
                          match_if_key_not_found: false
                          matcher:
                            filter: envoy.filters.http.ratelimit
                            path: [{key: reason}]
                            value: {string_match: {safe_regex: {regex: unavailable|no_policy}}}
                    - status_code: 403
                      filter:
                        metadata_filter:
                          match_if_key_not_found: false
                          matcher:
                            filter: envoy.filters.http.ratelimit
                            path: [{key: reason}]
                            value: {string_match: {safe_regex: {regex: suspended|blocked|unknown_tenant|unpriced}}}

                access_log:
                  - name: envoy.access_loggers.stdout
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
                      log_format:
                        json_format:
                          time: "%START_TIME%"
                          tenant: "%REQ(X-TENANT)%"
                          method: "%REQ(:METHOD)%"
                          path: "%PATH(NQ:PATH)%"
                          status: "%RESPONSE_CODE%"
                          request_id: "%REQ(X-REQUEST-ID)%"
                          decision_id: "%DYNAMIC_METADATA(envoy.filters.http.ratelimit:decision_id)%"

                # A client chooses neither its tenant, even in the log, nor its request id.
                early_header_mutation_extensions:
                  - name: envoy.http.early_header_mutation.header_mutation
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
                      mutations: [{remove: x-tenant}, {remove: x-request-id}]

  clusters:
    - name: quotaledger
      connect_timeout: 1s
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      load_assignment:
        cluster_name: quotaledger
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8081}
    - name: backend
      connect_timeout: 1s
      load_assignment:
        cluster_name: backend
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 9000}
