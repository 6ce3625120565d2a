apiVersion: v2
name: quotaledger
description: A rate limiter and a usage ledger in one, on your own Redis, Kafka and ClickHouse
type: application
version: 0.2.0
# The preStop hook's sleep action is on by default from 1.30.
kubeVersion: ">=1.30.0-0"
