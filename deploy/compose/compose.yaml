# Every role on real Redis, Kafka and ClickHouse, behind Envoy, on one machine. It signs with
# throwaway keys and has one copy of each store, so it is for trying things out.
#
#   docker compose up --build --wait
#   curl -i -H 'X-API-Key: example-acme-key' http://127.0.0.1:10000/invoices
#   docker compose exec quotaledger quotaledger sql 'SELECT time, tenant, reason FROM decisions'
#
#   curl http://localhost:8080/v1/tenants -d '{"tenant": "initech", "plan": "pro"}'
#
# The console is at http://localhost:8080/console/, and the backend API is on the same port. Saving policy.yaml
# publishes it. ENVOY=ext-proc puts Envoy's external processing in place of its rate limit filter.
name: quotaledger

services:
  quotaledger:
    build: ../..
    command: [dev, --data, /var/lib/quotaledger, --policy, /etc/quotaledger/policy.yaml]
    environment:
      QUOTALEDGER_CONFIG: /var/lib/quotaledger/config.yaml
      QUOTALEDGER_HTTP: 0.0.0.0:8080
      QUOTALEDGER_GRPC: 0.0.0.0:8081
      QUOTALEDGER_AUTH: none
      QUOTALEDGER_HOSTS: localhost
      QUOTALEDGER_REDIS: redis://redis:6379
      QUOTALEDGER_KAFKA: kafka:9092
      QUOTALEDGER_CLICKHOUSE: clickhouse://quotaledger:example-password@clickhouse:9000/quotaledger
    volumes:
      - quotaledger:/var/lib/quotaledger
      - .:/etc/quotaledger:ro
    # HTTP, gRPC, and the port of Envoy, which shares this container's network.
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:8081:8081", "127.0.0.1:10000:10000"]
    stop_grace_period: 50s
    healthcheck:
      test: [CMD, quotaledger, status]
      interval: 10s
      start_period: 2m
    depends_on:
      redis: {condition: service_healthy}
      kafka: {condition: service_healthy}
      clickhouse: {condition: service_healthy}

  envoy:
    image: envoyproxy/envoy:v1.40.0
    network_mode: service:quotaledger
    # The shipped config, with its listener opened to the published port.
    command:
      - sh
      - -c
      - >-
        sed 's/127.0.0.1, port_value: 10000/0.0.0.0, port_value: 10000/' /etc/envoy/envoy.yaml >/tmp/envoy.yaml
        && exec envoy -c /tmp/envoy.yaml
    volumes: ["../envoy/${ENVOY:-envoy}.yaml:/etc/envoy/envoy.yaml:ro"]
    depends_on:
      quotaledger: {condition: service_healthy}

  # Stands in for your API.
  upstream:
    image: traefik/whoami:v1.11
    network_mode: service:quotaledger
    command: [--port, "9000"]

  redis:
    image: redis:7.4
    command: [redis-server, --maxmemory-policy, noeviction]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  kafka:
    image: apache/kafka:4.3.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 10s
      start_period: 1m

  clickhouse:
    image: clickhouse/clickhouse-server:26.7
    environment:
      CLICKHOUSE_USER: quotaledger
      CLICKHOUSE_PASSWORD: example-password
    volumes: ["clickhouse:/var/lib/clickhouse"]
    healthcheck:
      test: [CMD, clickhouse-client, --host, clickhouse, --user, quotaledger, --password, example-password, --query, SELECT 1]
      interval: 5s
      start_period: 1m

volumes:
  quotaledger:
  kafka:
  clickhouse:
