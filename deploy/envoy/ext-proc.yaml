# Envoy in front of any API on port 9000. The enforcer on port 8081 checks each call when it arrives, and
# settles it when it ends: its slots return, and its usage is read from the response.
#
#   envoy -c ext-proc.yaml
#   curl -i -H 'X-API-Key: example-acme-key' http://127.0.0.1:10000/invoices
#
# docs/gateways.md says what to change.
static_resources:
  listeners:
    - name: api
      address:
        socket_address: {address: 127.0.0.1, port_value: 10000}
      # A chunk of a response must fit in a gRPC message of 1 MiB. This does not limit a body's size.
      per_connection_buffer_limit_bytes: 65536
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: api
                # For a client that speaks HTTP/2, this takes the place of the buffer limit.
                http2_protocol_options: {initial_stream_window_size: 262144}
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
                  - name: envoy.filters.http.ext_proc
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
                      grpc_service:
                        envoy_grpc: {cluster_name: quotaledger}
                        initial_metadata:
                          - {key: quotaledger-tenant, value: "%REQ(X-TENANT)%"}
                          - {key: quotaledger-trace-id, value: "%REQ(X-REQUEST-ID)%"}
                          # Your meters, and where the response reports each. Without this, only requests are counted.
                          # The access log below names them too.
                          - {key: quotaledger-usage, value: "tokens=header:x-tokens, bytes=bytes"}
                          # What a call reserves until then. The default is 0.
                          # - {key: quotaledger-estimate, value: tokens=400}
                          # - {key: authorization, value: Bearer TOKEN}
                      processing_mode: {response_body_mode: STREAMED, response_trailer_mode: SEND}
                      # The enforcer changes no body here.
                      allow_content_length_header: true
                      # For the check, and for each chunk of a response. Keep it above the longest queue wait in the policy.
                      message_timeout: 2s
                      # With no enforcer, calls pass, and `quotaledger import` bills them from the log.
                      failure_mode_allow: true
                      status_on_error: {code: ServiceUnavailable}
                      metadata_options: {receiving_namespaces: {untyped: [quotaledger]}}
                      forward_rules:
                        disallowed_headers: {patterns: [{exact: authorization}, {exact: cookie}, {exact: set-cookie}]}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      routes:
                        # A whole response must end within enforcer.ticket_life, or its reservation is not refunded.
                        - match: {prefix: /}
                          route: {cluster: backend, timeout: 3300s}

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
                          decision_id: "%DYNAMIC_METADATA(quotaledger:decision_id)%"
                          # With these, `quotaledger import` bills a call as the enforcer would have.
                          quotaledger:
                            # The meters of quotaledger-usage and quotaledger-estimate. Change them together.
                            usage: "tokens=%RESP(X-TOKENS)%, tokens=%TRAILER(X-TOKENS)%, bytes=%BYTES_SENT%"
                            # estimate: tokens=400
                            upstream: "%UPSTREAM_HOST%"

                # A client chooses neither its tenant, even in the log, nor its request id.
                early_header_mutation_extensions:
                  - name: envoy.http.early_header_mutation.header_mutation
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
                      mutations: [{remove: x-tenant}, {remove: x-request-id}]

  clusters:
    - name: quotaledger
      connect_timeout: 1s
      # Each open call is a request to this cluster and to its upstream, and the default allows 1,024.
      circuit_breakers: &many_calls
        thresholds: [{max_connections: 100000, max_pending_requests: 100000, max_requests: 100000}]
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
      circuit_breakers: *many_calls
      # A chunk of a response must fit in a gRPC message of 1 MiB.
      per_connection_buffer_limit_bytes: 65536
      # To speak HTTP/2 to an upstream, keep this window, for the sake of that gRPC message.
      # typed_extension_protocol_options:
      #   envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
      #     "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
      #     explicit_http_config: {http2_protocol_options: {initial_stream_window_size: 262144}}
      load_assignment:
        cluster_name: backend
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 9000}
