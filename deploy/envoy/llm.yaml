# Envoy in front of OpenAI's and Anthropic's APIs, or servers that speak them. The enforcer on port 8081
# reserves each call's tokens, and settles with the provider's count.
#
#   OPENAI_API_KEY=... ANTHROPIC_API_KEY=... envoy -c llm.yaml
#   curl -i -H 'Authorization: Bearer example-acme-key' http://127.0.0.1:10000/v1/chat/completions \
#     -H 'Content-Type: application/json' -d '{"model": "large", "messages": [{"role": "user", "content": "Hello"}]}'
#
# Change the keys under `credentials`, and the addresses of the clusters `openai` and `anthropic`.
# docs/llm.md is the guide, and docs/gateways.md the reference.
static_resources:
  listeners:
    - name: api
      address:
        socket_address: {address: 127.0.0.1, port_value: 10000}
      # A chunk of a body must fit in a gRPC message of 1 MiB. This does not limit a request's size.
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
                skip_xff_append: true
                # The path that is checked must be the path that is served.
                normalize_path: true
                merge_slashes: true
                path_with_escaped_slashes_action: REJECT_REQUEST
                # For the client to send its request, and for the check, a wait in a queue included.
                request_timeout: 120s
                # A model may think for minutes before its first byte.
                stream_idle_timeout: 600s

                http_filters:
                  # Replace this with your own authentication. A client is TENANT or TENANT/PROJECT.
                  - name: envoy.filters.http.api_key_auth
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.api_key_auth.v3.ApiKeyAuth
                      key_sources: [{header: x-api-key}, {header: authorization}]
                      credentials:
                        - {key: example-acme-key, client: acme}
                        - {key: example-acme-research-key, client: acme/research}
                        - {key: example-globex-key, client: globex}
                      forwarding: {header: x-client, hide_credentials: true}
                  - name: envoy.filters.http.header_to_metadata
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_to_metadata.v3.Config
                      request_rules:
                        - header: x-client
                          on_header_present:
                            {metadata_namespace: client, key: tenant, regex_value_rewrite: {pattern: {regex: "/.*"}, substitution: ""}}
                        - header: x-client
                          on_header_present:
                            {metadata_namespace: client, key: project, regex_value_rewrite: {pattern: {regex: "^[^/]*/?"}, substitution: ""}}
                          remove: true
                  - name: envoy.filters.http.ext_proc
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
                      grpc_service:
                        envoy_grpc: {cluster_name: quotaledger}
                        initial_metadata:
                          - {key: quotaledger-usage, value: llm}
                          - {key: quotaledger-tenant, value: "%DYNAMIC_METADATA(client:tenant)%"}
                          - {key: quotaledger-app, value: "%DYNAMIC_METADATA(client:project)%"}
                          - {key: quotaledger-trace-id, value: "%REQ(X-REQUEST-ID)%"}
                          # - {key: authorization, value: Bearer TOKEN}
                      processing_mode:
                        request_body_mode: FULL_DUPLEX_STREAMED
                        request_trailer_mode: SEND
                        response_body_mode: STREAMED
                        response_trailer_mode: SEND
                      send_body_without_waiting_for_header_response: true
                      # The enforcer corrects Content-Length wherever it changes a body.
                      allow_content_length_header: true
                      # For each chunk of an answer, not for the whole.
                      message_timeout: 10s
                      # Only the enforcer counts tokens, so a call that passed without one would be free.
                      failure_mode_allow: false
                      status_on_error: {code: ServiceUnavailable}
                      metadata_options: {receiving_namespaces: {untyped: [quotaledger]}}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                      suppress_envoy_headers: true

                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      # A client does not choose the account that the provider bills.
                      request_headers_to_remove: [openai-organization, openai-project, x-envoy-external-address]
                      # These describe your account with the provider.
                      response_headers_to_remove: [openai-organization, openai-project, anthropic-organization-id, set-cookie]
                      # The enforcer refuses any other method on these paths. A whole answer must end within
                      # enforcer.ticket_life, or its reservation is not refunded.
                      routes:
                        - match: {safe_regex: {regex: "/v1/messages(/count_tokens)?"}}
                          route: &anthropic {cluster: anthropic, auto_host_rewrite: true, timeout: 3300s}
                          request_headers_to_add: &anthropic_key
                            - header: {key: x-api-key, value: "%ENVIRONMENT(ANTHROPIC_API_KEY)%"}
                        - match: {safe_regex: {regex: "/v1/models(/[^/]+)?"}, headers: [{name: anthropic-version, present_match: true}]}
                          route: *anthropic
                          request_headers_to_add: *anthropic_key
                        - match: {safe_regex: {regex: "/v1/(chat/completions|embeddings|responses(/input_tokens)?|models(/[^/]+)?)"}}
                          route: {cluster: openai, auto_host_rewrite: true, timeout: 3300s}
                          request_headers_to_add:
                            - header: {key: authorization, value: "Bearer %ENVIRONMENT(OPENAI_API_KEY)%"}
                        # Images, audio, batches and the rest cost money that nothing here counts.
                        - match: {prefix: /}
                          direct_response: {status: 404, body: {inline_string: The gateway does not serve this path.}}
                          typed_per_filter_config:
                            envoy.filters.http.ext_proc:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExtProcPerRoute
                              disabled: true

                # Envoy's own refusals, in a form that both providers' clients read.
                local_reply_config:
                  mappers:
                    - filter: {status_code_filter: {comparison: {op: EQ, value: {default_value: 401, runtime_key: unauthenticated}}}}
                      body_format_override:
                        json_format: {type: error, error: {type: authentication_error, code: invalid_api_key, message: The API key is missing or unknown.}}
                    - filter: {status_code_filter: {comparison: {op: EQ, value: {default_value: 404, runtime_key: not_found}}}}
                      body_format_override:
                        json_format: {type: error, error: {type: not_found_error, message: "%LOCAL_REPLY_BODY%"}}
                    - filter:
                        extension_filter:
                          name: envoy.access_loggers.extension_filters.cel
                          typed_config:
                            "@type": type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                            expression: response.code >= 500 && response.code_details != 'quotaledger_refused'
                      headers_to_add:
                        - {header: {key: quotaledger-decision-id, value: "%DYNAMIC_METADATA(quotaledger:decision_id)%"}, append_action: ADD_IF_ABSENT}
                      body_format_override:
                        json_format: {type: error, error: {type: api_error, message: The gateway got no answer from the provider or from its enforcer.}}

                access_log:
                  - name: envoy.access_loggers.stdout
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
                      log_format:
                        json_format:
                          time: "%START_TIME%"
                          tenant: "%DYNAMIC_METADATA(client:tenant)%"
                          app: "%DYNAMIC_METADATA(client:project)%"
                          method: "%REQ(:METHOD)%"
                          path: "%PATH(NQ:PATH)%"
                          status: "%RESPONSE_CODE%"
                          details: "%RESPONSE_CODE_DETAILS%"
                          request_id: "%REQ(X-REQUEST-ID)%"
                          decision_id: "%DYNAMIC_METADATA(quotaledger:decision_id)%"

                # A client chooses neither its tenant, even in the log, nor its request id.
                early_header_mutation_extensions:
                  - name: envoy.http.early_header_mutation.header_mutation
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
                      mutations: [{remove: x-client}, {remove: x-request-id}]

  clusters:
    - name: quotaledger
      connect_timeout: 1s
      # Each open call is a request to this cluster and to its upstream, and the default allows 1,024.
      circuit_breakers: &many_calls
        thresholds: [{max_connections: 100000, max_pending_requests: 100000, max_requests: 100000}]
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            # Pings find an enforcer that hangs, since message_timeout does not cover the check.
            http2_protocol_options: {connection_keepalive: {interval: 5s, timeout: 10s}}
      load_assignment:
        cluster_name: quotaledger
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8081}
    # For OpenAI itself, write api.openai.com and 443, and uncomment transport_socket.
    - name: openai
      type: LOGICAL_DNS
      dns_lookup_family: V4_PREFERRED
      circuit_breakers: *many_calls
      per_connection_buffer_limit_bytes: 65536
      # To speak HTTP/2 to an upstream, keep this window, so that a chunk fits in a gRPC message.
      # typed_extension_protocol_options:
      #   envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
      #     "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
      #     explicit_http_config: {http2_protocol_options: {initial_stream_window_size: 262144}}
      load_assignment:
        cluster_name: openai
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 9000}
      # transport_socket:
      #   name: envoy.transport_sockets.tls
      #   typed_config:
      #     "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
      #     auto_host_sni: true
      #     auto_sni_san_validation: true
      #     common_tls_context: {validation_context: {trusted_ca: {filename: /etc/ssl/certs/ca-certificates.crt}}}
    # For Anthropic itself, write api.anthropic.com and 443, and add the same transport_socket.
    - name: anthropic
      type: LOGICAL_DNS
      dns_lookup_family: V4_PREFERRED
      circuit_breakers: *many_calls
      per_connection_buffer_limit_bytes: 65536
      load_assignment:
        cluster_name: anthropic
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 9000}
