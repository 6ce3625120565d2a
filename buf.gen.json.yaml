# The JSON routes are kept out of schemas/, so that a client does not link them.
version: v2
inputs:
  - directory: schemas
    # enforcer/door serves these.
    exclude_paths:
      - schemas/quotaledger/shared
      - schemas/quotaledger/v1/enforcer.proto
      - schemas/quotaledger/v1/tenants.proto
plugins:
  - local: protoc-gen-grpc-gateway
    out: internal/api/gateway
    opt: [standalone=true, module=quotaledger/schemas/quotaledger/v1]
