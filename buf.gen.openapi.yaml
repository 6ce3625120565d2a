# The Makefile finishes this into internal/api/openapi/openapi.json.
version: v2
inputs:
  - directory: schemas
    paths: [schemas/quotaledger/v1]
plugins:
  - local: protoc-gen-openapi
    out: bin
    strategy: all
    opt: [naming=proto, default_response=false]
