# Encoding without reflection is slow to compile, so only the files with messages on a hot path have it.
version: v2
inputs:
  - directory: schemas
    paths:
      - schemas/quotaledger/ledger
      - schemas/quotaledger/v1/effects.proto # A Tenant holds an Outcome.
      - schemas/quotaledger/v1/enforcer.proto
      - schemas/quotaledger/v1/events.proto
      - schemas/quotaledger/v1/tenants.proto
plugins:
  - local: protoc-gen-go-vtproto
    out: schemas
    opt: [paths=source_relative, features=marshal+unmarshal+size]
